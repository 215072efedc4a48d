from sorl_data.server.standalone import main

main()
