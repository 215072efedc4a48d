import logging
from pathlib import Path
from typing import Annotated

import typer

from sorl_data.cli.app import WorkspaceOption, app

logger = logging.getLogger(__name__)

_DEFAULT_RECORDS = Path("sorl-decisions")


@app.command()
def serve(
    folder: Annotated[
        str | None,
        typer.Option(help="Follow this serving folder, export or URL, and not the registry."),
    ] = None,
    host: Annotated[str, typer.Option(help="Beyond loopback, it needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(envvar="SORL_TOKEN", help="What clients send as a bearer token.")
    ] = None,
    records: Annotated[
        str | None,
        typer.Option(
            help="The folder or URL for decision records. Default: the workspace's inbox."
        ),
    ] = None,
    workers: Annotated[int, typer.Option(min=1, help="Processes: one for each core.")] = 1,
    workspace: WorkspaceOption = None,
) -> None:
    """Answer decisions over HTTP, following promotions and rollbacks."""
    from sorl_data import server
    from sorl_data.workspace import Workspace

    if folder and not workspace:
        opened = Workspace.find()
    else:  # With a folder to follow, the workspace is only written to.
        opened = Workspace.open(workspace, create=bool(folder))
    if opened is None and records is None:
        records = str(_DEFAULT_RECORDS.absolute())
        logger.warning(
            f"There is no workspace here, so decisions are recorded in {records}, and no night "
            "learns from them until you ingest them. --records chooses another folder."
        )
    server.serve(opened, folder, host, port, token, records=records, workers=workers)
