"""Copies policies out of the registry, for serving."""

from pathlib import Path
from typing import Any

from sorl_data.registry.catalog import Catalog
from sorl_data.registry.export_folders import check_export_folder
from sorl_data.serving.artifact import read_artifact, write_artifact
from sorl_data.serving.caps import Caps
from sorl_data.serving.errors import ArtifactError
from sorl_data.serving.model import KIND, Model
from sorl_data.serving.policy import INCUMBENT_KIND, Policy, load
from sorl_data.serving.routing import CANARY_PREFIX, SHADOW_PREFIX, incumbent_manifest
from sorl_data.storage.files import delete
from sorl_data.storage.locations import local_path
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

ONNX_FILE = "policy.onnx"


def export(workspace: Workspace, to: str | Path, reference: str = "champion") -> str:
    """Writes a policy as a self-contained artifact, with an ONNX file and test vectors.

    Args:
        workspace: The workspace whose registry holds it.
        to: The folder to write. An earlier export in it is replaced.
        reference: An id or its start, `champion`, `canary`, `shadow` or `latest`.

    Returns:
        The policy's id.

    Raises:
        SorlError: The reference fits no policy, or the folder holds something else.
    """
    target = local_path(to, "The export's folder").absolute()
    policy_id = Catalog(workspace).resolve(reference)
    publish_to(workspace, target, policy_id)
    return policy_id


def publish_to(
    workspace: Workspace,
    folder: str | Path,
    champion_id: str | None,
    canary_id: str | None = None,
    canary_share: float = 0.0,
    shadow_id: str | None = None,
) -> None:
    """Switches a serving folder to these policies, in one step for its readers.

    With no `champion_id`, the folder says that the incumbent bids. A relative `folder` starts at
    the workspace.
    """
    target = (workspace.root / local_path(folder, "The serving folder")).resolve()
    check_export_folder(workspace, target, KIND, INCUMBENT_KIND)
    catalog = Catalog(workspace)
    caps = Caps(**workspace.settings.serving.caps).to_manifest()
    routing: dict[str, dict[str, Any]] = {}
    if canary_id:
        path = f"{CANARY_PREFIX}{canary_id}"
        routing["canary"] = {"policy_id": canary_id, "share": canary_share, "path": path}
    if shadow_id:
        routing["shadow"] = {"policy_id": shadow_id, "path": f"{SHADOW_PREFIX}{shadow_id}"}
    with workspace.lock(Lock.EXPORT):
        for role in routing.values():
            _copy(catalog.folder(role["policy_id"]), target / role["path"], caps)
        if champion_id:
            _copy(catalog.folder(champion_id), target, routing | caps)
        else:
            write_artifact(target, incumbent_manifest() | routing, {})
            delete(target / ONNX_FILE)  # In case an earlier attempt was killed just here.
        current = {role["path"] for role in routing.values()}
        for prefix in (CANARY_PREFIX, SHADOW_PREFIX):
            for earlier in target.glob(f"{prefix}*"):
                if earlier.name not in current and _was_published(earlier, prefix):
                    delete(earlier)


def _copy(source: Path, target: Path, additions: dict[str, Any]) -> None:
    # Imported here, so that reading the registry does not load onnx.
    from sorl_data.onnx_export import files_for_ports

    artifact = read_artifact(source)
    manifest = {key: value for key, value in artifact.manifest.items() if key != "sha256"}
    for_ports = files_for_ports(Policy(Model.from_artifact(artifact), manifest | additions))
    write_artifact(target, manifest | additions, artifact.files | for_ports, fixed_names=for_ports)


def _was_published(folder: Path, prefix: str) -> bool:
    """Tells what an earlier publication wrote from a folder of the user's with a like name."""
    try:
        return folder.name == f"{prefix}{load(folder).policy_id}"
    except ArtifactError:
        return False
