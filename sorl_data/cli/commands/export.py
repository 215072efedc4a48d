from typing import Annotated

import typer

from sorl_data.cli.app import Output, OutputOption, PolicyArgument, WorkspaceOption, app
from sorl_data.cli.printing import print_object


@app.command()
def export(
    to: Annotated[str, typer.Option(help="The folder or URL to write.")],
    reference: PolicyArgument = "champion",
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a policy as a self-contained artifact, with an ONNX file and test vectors."""
    from sorl_data.registry import export
    from sorl_data.workspace import Workspace

    policy_id = export(Workspace.open(workspace, create=False), to, reference)
    print_object({"policy_id": policy_id, "folder": to}, output)
