from pathlib import Path
from typing import Annotated

import typer

from sorl_data.cli.app import (
    FromOption,
    Output,
    OutputOption,
    ToOption,
    WorkspaceOption,
    app,
    day_of,
)
from sorl_data.cli.printing import print_object


@app.command()
def dataset(
    file: Annotated[Path, typer.Argument(help="The .npz file to write.")],
    first_day: FromOption = None,
    last_day: ToOption = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Write the logged transitions as arrays that d3rlpy loads."""
    from sorl_data.replay import export_transitions
    from sorl_data.workspace import Workspace

    opened = Workspace.open(workspace, create=False)
    print_object(export_transitions(opened, file, day_of(first_day), day_of(last_day)), output)
