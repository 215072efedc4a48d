"""Copies policies out of the registry, for serving."""

import shutil
from pathlib import Path
from typing import Any

from sorl_data.registry.catalog import Catalog
from sorl_data.registry.export_folders import check_export_folder
from sorl_data.serving.artifact import read_artifact, write_artifact
from sorl_data.serving.caps import Caps
from sorl_data.serving.errors import ArtifactError
from sorl_data.serving.model import KIND, Model
from sorl_data.serving.policy import Policy, load
from sorl_data.serving.routing import CANARY_PREFIX
from sorl_data.storage.locations import local_path
from sorl_data.workspace import Workspace


def export(workspace: Workspace, to: str | Path, reference: str = "champion") -> str:
    """Writes a self-contained artifact into the folder `to`, and returns the policy's id."""
    target = local_path(to, "The export's folder").absolute()
    policy_id = Catalog(workspace).resolve(reference)
    publish_to(workspace, target, policy_id)
    return policy_id


def publish_to(
    workspace: Workspace,
    folder: str | Path,
    champion_id: str,
    canary_id: str | None = None,
    canary_share: float = 0.0,
) -> None:
    """Switches a serving folder to these policies, in one step for its readers.

    A relative `folder` starts at the workspace.
    """
    target = (workspace.root / Path(folder).expanduser()).resolve()
    check_export_folder(workspace, target, KIND)
    registry = Catalog(workspace)
    caps = Caps(**workspace.settings.serving.caps).to_manifest()
    with workspace.lock("export"):
        routing, canary_folder = {}, None
        if canary_id is not None:
            canary_folder = target / f"{CANARY_PREFIX}{canary_id}"
            _copy(registry.folder(canary_id), canary_folder, caps)
            canary = {"policy_id": canary_id, "share": canary_share, "path": canary_folder.name}
            routing = {"canary": canary}
        _copy(registry.folder(champion_id), target, routing | caps)
        for earlier in target.glob(f"{CANARY_PREFIX}*"):
            if earlier != canary_folder and _is_canary_folder(earlier):
                shutil.rmtree(earlier)


def _copy(source: Path, target: Path, additions: dict[str, Any]) -> None:
    # Imported here, so that reading the registry does not load onnx.
    from sorl_data.onnx_export import files_for_ports

    artifact = read_artifact(source)
    manifest = {key: value for key, value in artifact.manifest.items() if key != "sha256"}
    for_ports = files_for_ports(Policy(Model.from_artifact(artifact), manifest | additions))
    write_artifact(target, manifest | additions, artifact.files | for_ports, fixed_names=for_ports)


def _is_canary_folder(folder: Path) -> bool:
    """Tells what an earlier publication wrote from a folder of the user's with a like name."""
    try:
        return folder.name == f"{CANARY_PREFIX}{load(folder).policy_id}"
    except ArtifactError:
        return False
