"""The impact model of a workspace. The numerical code loads only once there are journeys."""

import hashlib
import json
from collections.abc import Collection, Mapping
from datetime import date
from importlib.metadata import version
from typing import Any

from sorl_data import lake
from sorl_data.errors import NotEnoughDataError
from sorl_data.impact import versions
from sorl_data.impact.views import source_snapshots
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.serving.artifact import read_manifest
from sorl_data.storage.locks import Lock
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace


def fit(
    workspace: Workspace, through: date | None = None, campaign: str | None = None
) -> dict[str, Any]:
    """Fits the model to every customer, and stores nothing.

    Args:
        workspace: Holds the journeys, or the impressions that they are built from.
        through: The last day to learn from. Default: all.
        campaign: One campaign's journeys alone. Default: all, pooled.

    Returns:
        The carry-over, lift and fatigue with 95% intervals, the prices and any warnings.

    Raises:
        NotEnoughDataError: There are no journeys.
    """
    from sorl_data.impact.fitting import FittedModel
    from sorl_data.impact.reading import read_journeys

    snapshots = source_snapshots(workspace, through)
    journeys = read_journeys(workspace, snapshots, through, campaign)
    if journeys is None:
        raise no_journeys(workspace, through, campaign)
    return FittedModel(journeys).summary


def refresh(
    workspace: Workspace, through: date | None = None, broken_days: Collection[date] = ()
) -> dict[str, Any] | None:
    """Refits the model, gates it on held-out customers and registers it.

    Args:
        workspace: Holds the journeys and the registry.
        through: The last day to learn from. Default: all.
        broken_days: Days whose impressions are left out.

    Returns:
        The fit with its `verdict`: promoted, rejected or, if these inputs were fitted before,
        unchanged. None if there are no journeys to learn from.
    """
    snapshots = source_snapshots(workspace, through, broken_days)
    if not snapshots[workspace.settings.impact.source].files_by_day:
        return None
    lineage = _lineage(workspace, snapshots, through)
    with workspace.lock(Lock.IMPACT):
        if lineage["model_id"] in ImpactModels(workspace).statuses():
            earlier = read_manifest(ImpactModels(workspace).folder(lineage["model_id"]))
            reason = f"Nothing has changed since this model was {earlier['verdict']}."
            result = versions.outcome(earlier) | {"verdict": "unchanged", "reason": reason}
        else:
            from sorl_data.impact.refit import refit

            manifest = refit(workspace, snapshots, through, lineage)
            if manifest is None:
                return None
            result = versions.outcome(manifest)
        return result | {"current_id": ImpactModels(workspace).champion()}


def no_journeys(
    workspace: Workspace, through: date | None = None, campaign: str | None = None
) -> NotEnoughDataError:
    which = (f" of campaign {campaign!r}" if campaign else "") + (
        f" through {through}" if through else ""
    )
    if workspace.settings.impact.source == "impressions":
        advice = "They are built from impressions that have a user_id, in rounds that have ended."
    else:
        advice = (
            "Add some with `sorl ingest FILE --table journeys`, or build them from impressions "
            'that have a user_id: source = "impressions" under [impact] in sorl.toml.'
        )
    return NotEnoughDataError(f"There are no journeys{which} to learn from. {advice}")


def _lineage(
    workspace: Workspace, snapshots: Mapping[str, lake.Snapshot], through: date | None
) -> dict[str, Any]:
    """A model is named after its inputs, so a name that is registered needs no second fit."""
    source = workspace.settings.impact.source
    with lake.connect(workspace) as connection:
        lake.create_view(connection, snapshots[source])
        bound = {"table": source, "through": through}
        (last_day,) = connection.execute(sql_text("impact/last_day"), bound).fetchall()[0]
    inputs = {
        "last_day": last_day and last_day.isoformat(),
        "settings": workspace.settings.impact.model_dump(),
        "package_version": version("sorl-data"),
    }
    files = sorted(
        path.name
        for snapshot in snapshots.values()
        for paths in snapshot.files_by_day.values()
        for path in paths
    )
    digest = hashlib.sha256(json.dumps([inputs, files], sort_keys=True).encode()).hexdigest()
    written = {table: each.version for table, each in snapshots.items() if each.version is not None}
    return {"model_id": f"impact-{digest[:10]}", "lake_versions": written} | inputs
