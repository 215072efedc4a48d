from datetime import datetime
from typing import Annotated

import typer

from sorl_data.cli.app import DAY_FORMATS, WorkspaceOption, app, day_of


@app.command()
def report(
    day: Annotated[
        datetime | None,
        typer.Option(formats=DAY_FORMATS, help="The night's day. Default: the last night run."),
    ] = None,
    show: Annotated[bool, typer.Option("--open", help="Also open it in a browser.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Draw a night as one HTML file that works offline, and print its path."""
    import webbrowser

    from sorl_data.report import write_report
    from sorl_data.workspace import Workspace

    opened = Workspace.open(workspace, create=False)
    if show:
        opened.require_folder("--open")
    path = write_report(opened, day_of(day))
    print(opened.place_of(path))
    if show:
        webbrowser.open(path.as_uri())
