"""Copies policies out of the registry, for serving."""

import logging
import uuid
from pathlib import Path
from typing import Any

from sorl_data.bidding.caps import Caps
from sorl_data.errors import SorlError
from sorl_data.registry.bucket_exports import write_to_bucket
from sorl_data.registry.catalog import Catalog
from sorl_data.serving.artifact import Artifact, read_artifact, read_manifest, write_artifact
from sorl_data.serving.errors import ArtifactError
from sorl_data.serving.model import KIND, Model
from sorl_data.serving.policy import INCUMBENT_KIND, Policy, load
from sorl_data.serving.routing import CANARY_PREFIX, SHADOW_PREFIX, incumbent_manifest
from sorl_data.storage.commit_log import STORE
from sorl_data.storage.files import STAGING_PREFIX, delete, rename
from sorl_data.storage.locations import Url, locate
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

ONNX_FILE = "policy.onnx"
PORT_FILES = (ONNX_FILE, "bids.onnx", "test_vectors.json", "example.mjs")
"""The files that a bidder in another language opens by name."""


def export(workspace: Workspace, to: str | Path, reference: str = "champion") -> str:
    """Writes a policy as a self-contained artifact, with an ONNX file and test vectors.

    Args:
        workspace: The workspace whose registry holds it.
        to: The folder or URL to write. An earlier export in it is replaced.
        reference: An id or its start, `champion`, `canary`, `shadow` or `latest`. While a first
            canary is on trial, `champion` gives that canary beside the incumbent.

    Returns:
        The policy's id.

    Raises:
        SorlError: The reference fits no policy, or the folder holds something else.
    """
    target = export_folder(to)
    catalog = Catalog(workspace)
    champion, canary, share = catalog.live()
    if reference == "champion" and canary and not champion:
        publish_to(workspace, target, None, canary, share)
        logger.warning(
            f"{canary} is on trial for {share:.0%} of campaigns, and your bidder keeps the rest. "
            "Open this export with `Bidder`, `load_rollout` or `sorl serve`."
        )
        return canary
    policy_id = catalog.resolve(reference)
    publish_to(workspace, target, policy_id)
    return policy_id


def publish_to(
    workspace: Workspace,
    folder: str | Path | Url,
    champion_id: str | None,
    canary_id: str | None = None,
    canary_share: float = 0.0,
    shadow_id: str | None = None,
) -> None:
    """Switches a serving folder to these policies, in one step for its readers.

    With no `champion_id`, the folder says that the incumbent bids. A relative `folder` starts at
    the workspace.
    """
    target = in_workspace(workspace, folder)
    check_export_folder(workspace, target, KIND, INCUMBENT_KIND)
    catalog = Catalog(workspace)
    caps = Caps(**workspace.settings.serving.caps).to_manifest()
    routing: dict[str, dict[str, Any]] = {}
    if canary_id:
        path = f"{CANARY_PREFIX}{canary_id}"
        routing["canary"] = {"policy_id": canary_id, "share": canary_share, "path": path}
    if shadow_id:
        routing["shadow"] = {"policy_id": shadow_id, "path": f"{SHADOW_PREFIX}{shadow_id}"}
    beside = {role: _exported(catalog, each["policy_id"], caps) for role, each in routing.items()}
    top = Artifact(incumbent_manifest() | routing, {})
    if champion_id:
        top = _exported(catalog, champion_id, routing | caps)
    with workspace.lock(Lock.EXPORT):
        if isinstance(target, Url):
            write_to_bucket(target, top, workspace.commit, beside, PORT_FILES)
        else:
            workspace.commit()
            _write_to_disk(target, top, beside)


def in_workspace(workspace: Workspace, folder: str | Path | Url) -> Path | Url:
    """Where a serving folder is. A relative path starts at the workspace."""
    place = locate(folder, "The serving folder")
    if isinstance(place, Url) or place.is_absolute():
        return place
    if workspace.bucket and ".." in place.parts:
        raise SorlError(
            f"The serving folder {folder} is outside {workspace.location}. Give its URL."
        )
    return workspace.place_of(workspace.root / place)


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


def _exported(catalog: Catalog, policy_id: str, additions: dict[str, Any]) -> Artifact:
    # Imported here, so that reading the registry does not load onnx.
    from sorl_data.registry.onnx import files_for_ports

    artifact = read_artifact(catalog.folder(policy_id))
    manifest = {key: value for key, value in artifact.manifest.items() if key != "sha256"}
    if "caps" in additions:  # A reader of format 1 would ignore them, so it must refuse the export.
        manifest["format_version"] = max(manifest["format_version"], 2)
    for_ports = files_for_ports(Policy(Model.from_artifact(artifact), manifest | additions))
    return Artifact(manifest | additions, artifact.files | for_ports)


def _write_to_disk(target: Path, top: Artifact, beside: dict[str, Artifact]) -> None:
    current = {top.manifest[role]["path"]: other for role, other in beside.items()}
    for path, other in current.items():
        write_artifact(target / path, *other, fixed_names=PORT_FILES)
    write_artifact(target, *top, fixed_names=PORT_FILES)
    for name in set(PORT_FILES) - top.files.keys():
        delete(target / name)  # In case an earlier attempt was killed just here.
    for prefix in (CANARY_PREFIX, SHADOW_PREFIX):
        for earlier in target.glob(f"{prefix}*"):
            if earlier.name not in current and _was_published(earlier, prefix):
                # Half deleted, it would no longer be known for ours.
                rename(earlier, target / f"{STAGING_PREFIX}{prefix}{uuid.uuid4().hex}")
        for withdrawn in target.glob(f"{STAGING_PREFIX}{prefix}*"):
            delete(withdrawn)


def _was_published(folder: Path, prefix: str) -> bool:
    """Tells what an earlier publication wrote from a folder of the user's with a like name."""
    try:
        return folder.name == f"{prefix}{load(folder).policy_id}"
    except ArtifactError:
        return False
