import shlex

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app
from sorl_data.cli.commands.nightly import print_night


@app.command()
def demo(output: OutputOption = Output.table, workspace: WorkspaceOption = None) -> None:
    """Run the nightly job on the bundled sample logs."""
    from sorl_data.demo import run_demo
    from sorl_data.workspace import Workspace

    opened = Workspace.open(workspace)
    print_night(run_demo(opened), output)
    if output is Output.table:
        sorl = "sorl" if workspace is None else f"sorl -w {shlex.quote(str(workspace))}"
        print(f"\nThe workspace is {opened.location}. Try next:")
        for command in (
            "policies list",
            'sql "FROM by_campaign"',
            "replay --policy champion",
            "export --to exported",
        ):
            print(f"  {sorl} {command}")
