"""One refit: learn from four customers in five, judge on the fifth, and register the result."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any

from sorl_data.impact.acceptance import Candidate, Contender, Verdict, judge
from sorl_data.impact.reading import read_journeys
from sorl_data.lake import Snapshot
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.serving.artifact import pack_arrays
from sorl_data.serving.impact import KIND, WEIGHTS, read_parameters
from sorl_data.workspace import Workspace


def refit(
    workspace: Workspace,
    snapshots: Mapping[str, Snapshot],
    through: date | None,
    lineage: Mapping[str, Any],
) -> dict[str, Any] | None:
    """Returns the manifest that it registered, or None if there was nothing to learn from."""
    training = read_journeys(workspace, snapshots, through, held_out=False)
    if training is None:
        return None
    candidate = Candidate.of(training)
    del training

    parent, current, parent_last_day = ImpactModels(workspace).champion(), None, None
    if parent:
        parameters, stored = read_parameters(ImpactModels(workspace).folder(parent))
        current = Contender(parameters, tuple(stored["context_columns"]))
        parent_last_day = stored["last_day"]
    if through and parent_last_day and through.isoformat() < parent_last_day:
        verdict = Verdict(
            False, f"The current model has learned from days up to {parent_last_day}."
        )
    else:
        held_out = read_journeys(workspace, snapshots, through, held_out=True)
        verdict = judge(candidate, current, held_out)

    settings = workspace.settings.impact
    manifest = {
        "kind": KIND,
        **lineage,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "parent": parent,
        "verdict": "promoted" if verdict.promote else "rejected",
        "reason": verdict.reason,
        "evidence": verdict.evidence,
        "context_columns": candidate.model.columns,
        "conversion_value": settings.conversion_value,
        "max_bid": settings.max_bid or candidate.highest_bid,
        "fit": candidate.summary,
    }
    ImpactModels(workspace).register(
        manifest, {WEIGHTS: pack_arrays(candidate.model.parameters.to_arrays())}
    )
    return manifest
