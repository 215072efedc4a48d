"""Where a model may be exported."""

from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.serving.artifact import read_manifest
from sorl_data.serving.errors import ArtifactError
from sorl_data.storage.commit_log import STORE
from sorl_data.storage.locations import Url, locate
from sorl_data.workspace import Workspace


def export_folder(to: str | Path) -> Path | Url:
    target = locate(to, "The export's folder")
    return target if isinstance(target, Url) else target.absolute()


def check_export_folder(workspace: Workspace, target: Path | Url, *kinds: str) -> None:
    """Refuses a `target` inside the workspace's data, or with another kind of model."""
    place = target.resolve() if isinstance(target, Path) else target
    for own in (workspace.registry, workspace.inbox, workspace.lake, workspace.root / STORE):
        if f"{place}/".startswith(f"{workspace.place_of(own.resolve())}/"):
            raise SorlError(f"{target} is inside the workspace's {own.name}. Use another folder.")
    if isinstance(target, Path) and target.is_file():
        raise SorlError(f"{target} is a file, not a folder.")
    try:
        found = read_manifest(target).get("kind")
    except ArtifactError:
        return  # Nothing is there, or a damaged export that this one mends.
    if found not in kinds:
        raise SorlError(f"{target} holds a model of another kind. Use another folder.")
