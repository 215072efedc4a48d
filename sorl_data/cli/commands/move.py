from typing import Annotated

import typer

from sorl_data.cli.app import WorkspaceOption, app


@app.command()
def move(
    to: Annotated[
        str,
        typer.Argument(help="A URL such as s3://bucket/prefix, or a new folder to come back to."),
    ],
    workspace: WorkspaceOption = None,
) -> None:
    """Move the workspace to a bucket, or back. The original is closed, and not deleted."""
    from sorl_data import upkeep
    from sorl_data.workspace import Workspace

    opened = Workspace.open(workspace, create=False)
    location = upkeep.move(opened, to).location
    print(f"Moved to {location}. Set SORL_WORKSPACE to that, and restart any `sorl serve`.")
    print(f"{opened.location} is closed. Delete it once `sorl doctor` finds the new one sound.")
