"""Lists, promotes and exports the impact models that the registry holds."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.registry.bucket_exports import write_to_bucket
from sorl_data.registry.export import check_export_folder, export_folder
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.serving.artifact import Artifact, read_artifact, write_artifact
from sorl_data.serving.impact import KIND
from sorl_data.storage.locations import Url
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


def outcome(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """What is told of a model: the gate's verdict, then the fit's curves."""
    told = ("model_id", "verdict", "reason", "evidence", "parent", "last_day", "created_at")
    return {name: manifest[name] for name in told} | dict(manifest["fit"])


def current(workspace: Workspace) -> dict[str, Any] | None:
    """The current model's verdict and curves, or None if no model has been promoted."""
    registry = ImpactModels(workspace)
    model_id = registry.champion()
    return outcome(registry.manifest(model_id)) if model_id else None


def models(workspace: Workspace) -> list[dict[str, Any]]:
    """Oldest first. A status is champion, retired or rejected."""
    registry, listed = ImpactModels(workspace), []
    for model_id, status in registry.statuses().items():
        told = outcome(registry.manifest(model_id))
        listed.append(
            {"model_id": model_id, "status": status}
            | {name: told[name] for name in ("created_at", "last_day", "customers", "reason")}
        )
    return listed


def promote(workspace: Workspace, model_id: str) -> None:
    """Makes a registered model current by hand, which also undoes a later promotion."""
    ImpactModels(workspace).promote(model_id)


def export(workspace: Workspace, to: str | Path, model_id: str | None = None) -> str:
    """Writes a model, by default the current one, for `serving.load_impact`. Returns its id."""
    target = export_folder(to)
    registry = ImpactModels(workspace)
    model_id = model_id or registry.champion()
    if model_id is None:
        raise SorlError("No impact model has been promoted yet. Run `sorl impact refresh`.")
    manifest, files = read_artifact(registry.registered_folder(model_id))
    check_export_folder(workspace, target, KIND)
    for name in ("conversion_value", "max_bid"):
        if manifest["settings"][name] != getattr(workspace.settings.impact, name):
            logger.warning(
                f"{model_id} keeps its {name} of {manifest[name]:g}; sorl.toml has changed."
            )
    del manifest["sha256"]
    if isinstance(target, Url):
        write_to_bucket(target, Artifact(manifest, files), workspace.commit)
    else:
        write_artifact(target, manifest, files)
    return model_id
