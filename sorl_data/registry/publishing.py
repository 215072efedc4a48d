"""Keeps the serving folder in step with the registry."""

import hashlib
from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.registry.catalog import Catalog
from sorl_data.registry.export import PORT_FILES, in_workspace, publish_to
from sorl_data.serving.artifact import read_bytes, read_manifest
from sorl_data.serving.errors import ArtifactError
from sorl_data.serving.routing import load_rollout
from sorl_data.storage.locations import Url
from sorl_data.storage.locks import Lock
from sorl_data.storage.reserve import spare_room
from sorl_data.workspace import Workspace


def serving_folder(workspace: Workspace) -> Path | Url | None:
    """The `[serving] folder`, if one is set."""
    folder = workspace.settings.serving.folder
    return in_workspace(workspace, folder) if folder else None


def publish(workspace: Workspace) -> Path | Url | None:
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
    except ArtifactError:
        return False


def _stale_file(folder: Path | Url) -> Path | Url | None:
    """A file that a bidder opens by name, such as policy.onnx, and that the manifest disowns.

    Our own reader finds the right content under another name, and so does not notice.
    """
    listed = read_manifest(folder)["files"]
    for name in PORT_FILES:
        try:
            found = hashlib.sha256(read_bytes(folder / name)).hexdigest()
        except FileNotFoundError:
            found = None
        if found != listed.get(name, {}).get("sha256"):
            return folder / name
    return None


def _told(champion: str | None, canary: str | None, share: float, shadow: str | None) -> str:
    return (
        (champion or "the incumbent")
        + (f" with the canary {canary} on {share * 100:g}% of campaigns" if canary else "")
        + (f" with {shadow} in shadow" if shadow else "")
    )
