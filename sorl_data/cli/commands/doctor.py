from dataclasses import asdict

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app
from sorl_data.cli.printing import print_rows, readable


@app.command()
def doctor(output: OutputOption = Output.table, workspace: WorkspaceOption = None) -> None:
    """Verify the lake, derived data, registry and nights. Exits with 1 if there is a problem."""
    from sorl_data.upkeep import examine
    from sorl_data.workspace import Workspace

    findings = examine(Workspace.open(workspace, create=False))
    if output is Output.table:
        for each in findings:
            print(f"{each.state:<7}  {each.area:<8}  {readable(each.finding)}")
            if each.advice:
                print(f"{'':<19}{readable(each.advice)}")
    else:
        print_rows(map(asdict, findings), output)
    if any(each.state == "problem" for each in findings):
        raise typer.Exit(1)
