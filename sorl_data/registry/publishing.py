"""Keeps the serving folder in step with the registry."""

from pathlib import Path

from sorl_data.registry.catalog import Catalog
from sorl_data.registry.export import publish_to
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace


def serving_folder(workspace: Workspace) -> Path | None:
    folder = workspace.settings.serving.folder
    return workspace.root / Path(folder).expanduser() if folder else None


def publish(workspace: Workspace) -> Path | None:
    """Puts the champion and the canary in the `[serving] folder`, if one is set, and returns it."""
    folder = serving_folder(workspace)
    if folder is None:
        return None
    # Under the lock, so that a slow publisher cannot put back what a rollback just withdrew.
    with workspace.lock(Lock.REGISTRY):
        champion, canary, share = Catalog(workspace).live()
        if champion is None:
            return None
        publish_to(workspace, folder, champion, canary, share)
    return folder
