"""The bundled sample, through the nightly flow."""

from typing import Any

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.flows import run_flow
from sorl_data.resources import resource
from sorl_data.storage.files import write_atomically
from sorl_data.workspace import Workspace

__all__ = ["run_demo"]


def run_demo(workspace: Workspace) -> dict[str, Any]:
    """Returns the night's record. Refuses a workspace that holds other logs."""
    inbox = workspace.sample_inbox
    has_logs = lake.snapshot(workspace, "impressions").files_by_day or any(
        workspace.inbox.iterdir()
    )
    if has_logs and not inbox.exists():
        raise SorlError(
            f"{workspace.root} already holds logs, and the sample must not be mixed with "
            "them. Give the demo a folder of its own with --workspace."
        )
    for file in resource("data/sample").glob("*.csv*"):
        if not (inbox / file.name).exists():
            write_atomically(inbox / file.name, file.read_bytes())
    night: dict[str, Any] = run_flow("nightly", workspace)
    return night
