"""The bundled sample, through the nightly flow."""

from pathlib import Path
from typing import Any

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.flows import run_flow
from sorl_data.storage.locations import Url
from sorl_data.storage.objects import list_objects
from sorl_data.support.resources import resource
from sorl_data.workspace import Workspace

__all__ = ["run_demo"]


def run_demo(workspace: Workspace) -> dict[str, Any]:
    """Returns the night's record. Refuses a workspace that holds other logs."""
    inbox = workspace.sample_inbox
    has_logs = lake.snapshot(workspace, "impressions").files_by_day or _holds_files(
        workspace, workspace.inbox
    )
    if has_logs and not _holds_files(workspace, inbox):
        raise SorlError(
            f"{workspace.root} already holds logs, and the sample must not be mixed with "
            "them. Give the demo a folder of its own with --workspace."
        )
    for file in resource("data/sample").glob("*.csv*"):
        if not (inbox / file.name).exists():
            workspace.write_own_file(inbox / file.name, file.read_bytes())
    night: dict[str, Any] = run_flow("nightly", workspace)
    return night


def _holds_files(workspace: Workspace, folder: Path) -> bool:
    place = workspace.place_of(folder)
    return bool(list_objects(place)) if isinstance(place, Url) else any(place.glob("*"))
