"""Where a model may be exported."""

from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.serving.artifact import read_manifest
from sorl_data.serving.errors import ArtifactError
from sorl_data.workspace import Workspace


def check_export_folder(workspace: Workspace, target: Path, *kinds: str) -> None:
    """Refuses a resolved `target` inside the workspace's data, or with another kind of model."""
    for own in (workspace.registry, workspace.inbox, workspace.lake):
        if target.is_relative_to(own.resolve()):
            raise SorlError(f"{target} is inside the workspace's {own.name}. Use another folder.")
    try:
        found = read_manifest(target).get("kind")
    except ArtifactError:
        return  # Nothing is there, or a damaged export that this one mends.
    if found not in kinds:
        raise SorlError(f"{target} holds a model of another kind. Use another folder.")
