"""The registered impact models: immutable artifacts, and a ledger of which one is current."""

import json
import logging
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.registry.export_folders import check_export_folder
from sorl_data.serving.artifact import read_artifact, read_manifest, write_artifact
from sorl_data.serving.impact import KIND
from sorl_data.storage.files import new_folder, write_json
from sorl_data.storage.locations import local_path
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

LOCK = "impact"
_FORMAT_VERSION = 1


def folder_of(workspace: Workspace, model_id: str) -> Path:
    return workspace.registry / "impact" / model_id


def current_id(workspace: Workspace) -> str | None:
    promoted = [event["model_id"] for event in _events(workspace) if event["action"] == "promoted"]
    return promoted[-1] if promoted else None


def registered_ids(workspace: Workspace) -> list[str]:
    return list(dict.fromkeys(event["model_id"] for event in _events(workspace)))


def register(workspace: Workspace, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """The caller holds the lock. A model counts as registered once the ledger names it."""
    folder = folder_of(workspace, manifest["model_id"])
    shutil.rmtree(folder, ignore_errors=True)  # Left by a run that died before the ledger.
    with new_folder(folder) as staged:
        write_artifact(staged, manifest, files)
    _record(workspace, manifest["model_id"], manifest["verdict"], "gate")


def outcome(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """What is told of a model: the gate's verdict, then the fit's curves."""
    told = ("model_id", "verdict", "reason", "evidence", "parent", "last_day", "created_at")
    return {name: manifest[name] for name in told} | dict(manifest["fit"])


def current(workspace: Workspace) -> dict[str, Any] | None:
    """The current model's verdict and curves, or None if no model has been promoted."""
    model_id = current_id(workspace)
    return outcome(read_manifest(folder_of(workspace, model_id))) if model_id else None


def models(workspace: Workspace) -> list[dict[str, Any]]:
    """Oldest first. A status is champion, retired or rejected."""
    events = _events(workspace)
    statuses = {event["model_id"]: "retired" for event in events if event["action"] == "promoted"}
    statuses[current_id(workspace)] = "champion"
    listed = []
    for model_id in registered_ids(workspace):
        told = outcome(read_manifest(folder_of(workspace, model_id)))
        listed.append(
            {"model_id": model_id, "status": statuses.get(model_id, "rejected")}
            | {name: told[name] for name in ("created_at", "last_day", "customers", "reason")}
        )
    return listed


def promote(workspace: Workspace, model_id: str) -> None:
    """Makes a registered model current by hand, which also undoes a later promotion."""
    with workspace.lock(LOCK):
        read_artifact(_registered_folder(workspace, model_id))
        _record(workspace, model_id, "promoted", "hand")


def export(workspace: Workspace, to: str | Path, model_id: str | None = None) -> str:
    """Writes a model, by default the current one, for `serving.load_impact`. Returns its id."""
    target = local_path(to, "The export's folder").resolve()
    model_id = model_id or current_id(workspace)
    if model_id is None:
        raise SorlError("No impact model has been promoted yet. Run `sorl impact refresh`.")
    manifest, files = read_artifact(_registered_folder(workspace, model_id))
    check_export_folder(workspace, target, KIND)
    for name in ("conversion_value", "max_bid"):
        if manifest["settings"][name] != getattr(workspace.settings.impact, name):
            logger.warning(
                f"{model_id} keeps its {name} of {manifest[name]:g}; sorl.toml has changed."
            )
    del manifest["sha256"]
    write_artifact(target, manifest, files)
    return model_id


def _registered_folder(workspace: Workspace, model_id: str) -> Path:
    if model_id not in registered_ids(workspace):
        raise SorlError(f"There is no impact model {model_id!r}. See `sorl impact list`.")
    return folder_of(workspace, model_id)


def _ledger(workspace: Workspace) -> Path:
    return workspace.registry / "impact" / "ledger.json"


def _events(workspace: Workspace) -> list[dict[str, Any]]:
    path = _ledger(workspace)
    try:
        ledger = json.loads(path.read_bytes())
        if ledger["format_version"] > _FORMAT_VERSION:
            raise SorlError(f"{path} was written by a later release. Upgrade sorl-data.")
        return list(ledger["events"])
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError):
        raise SorlError(f"{path} is damaged. Restore it from a backup.") from None


def _record(workspace: Workspace, model_id: str, action: str, by: str) -> None:
    at = datetime.now(UTC).isoformat(timespec="seconds")
    events = [*_events(workspace), {"model_id": model_id, "action": action, "by": by, "at": at}]
    write_json(_ledger(workspace), {"format_version": _FORMAT_VERSION, "events": events})
