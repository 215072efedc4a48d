"""Keeps the serving folder in step with the registry."""

import hashlib
from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.registry.catalog import Catalog
from sorl_data.registry.export import ONNX_FILE, publish_to
from sorl_data.serving.artifact import read_manifest
from sorl_data.serving.routing import load_rollout
from sorl_data.storage.locations import local_path
from sorl_data.storage.locks import Lock
from sorl_data.storage.reserve import spare_room
from sorl_data.workspace import Workspace


def serving_folder(workspace: Workspace) -> Path | None:
    """The `[serving] folder`, if one is set."""
    folder = workspace.settings.serving.folder
    return workspace.root / local_path(folder, "The serving folder") if folder else None


def publish(workspace: Workspace) -> Path | None:
    """Puts the champion, the canary and the shadow in the `[serving] folder`.

    Args:
        workspace: The workspace whose registry says who serves.

    Returns:
        The folder, or None if none is set or no policy has ever served.

    Raises:
        SorlError: A live policy is damaged, or the folder holds something else.
    """
    folder, catalog = serving_folder(workspace), Catalog(workspace)
    if folder is None:
        return None
    # Under the lock, so that a slow publisher cannot put back what a rollback just withdrew.
    with workspace.lock(Lock.REGISTRY), spare_room(workspace):
        if not catalog.standing().served:
            return None
        publish_to(workspace, folder, *catalog.live(), catalog.shadow())
    return folder


def serving_fault(workspace: Workspace) -> str | None:
    """Says how the serving folder differs from the registry, if it does. `publish` mends that."""
    folder, catalog = serving_folder(workspace), Catalog(workspace)
    if folder is None or not catalog.standing().served:
        return None
    try:
        found = load_rollout(folder)
    except SorlError as error:
        return f"The serving folder cannot be loaded: {error}"
    champion, canary, shadow = (
        each.policy_id if each else None for each in (found.champion, found.canary, found.shadow)
    )
    served = _told(champion, canary, found.canary_share, shadow)
    if served != (wanted := _told(*catalog.live(), catalog.shadow())):
        return f"{folder} serves {served}, but the registry has {wanted}."
    if stale := _stale_file(folder):
        return f"{stale} is not that of {served}: a publication was cut short."
    return None


def still_serves(workspace: Workspace, policy_id: str) -> bool:
    """Whether a bidder could get a withdrawn policy from the serving folder."""
    folder = serving_folder(workspace)
    try:
        return folder is not None and (
            policy_id in (policy.policy_id for policy in load_rollout(folder).policies)
            or _stale_file(folder) is not None
        )
    except SorlError:
        return False


def _stale_file(folder: Path) -> Path | None:
    """A file that a bidder opens by name, such as policy.onnx, and that the manifest disowns.

    Our own reader finds the right content under its staging name, and so does not notice.
    """
    listed = read_manifest(folder)["files"]
    if not listed and (folder / ONNX_FILE).exists():
        return folder / ONNX_FILE
    for entry in listed.values():
        path = folder / Path(entry["path"]).name
        if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != entry["sha256"]:
            return path
    return None


def _told(champion: str | None, canary: str | None, share: float, shadow: str | None) -> str:
    return (
        (champion or "the incumbent")
        + (f" with the canary {canary} on {share * 100:g}% of campaigns" if canary else "")
        + (f" with {shadow} in shadow" if shadow else "")
    )
