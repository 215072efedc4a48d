"""The checks of `sorl doctor` on the registry and the serving folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sorl_data import lake
from sorl_data.registry import Registry
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.registry.integrity import require_whole_history
from sorl_data.registry.lineage import days_used
from sorl_data.registry.publishing import serving_fault, serving_folder
from sorl_data.rollout import last_review
from sorl_data.serving.artifact import read_artifact
from sorl_data.storage.files import STAGING_PREFIX
from sorl_data.support.progress import track
from sorl_data.upkeep.remarks import RESTORE, Remark, fault_of
from sorl_data.workspace import Workspace


def check_registry(workspace: Workspace) -> Iterator[Remark]:
    registry = Registry(workspace)
    standing = registry.standing()
    if loss := fault_of(require_whole_history, workspace):
        yield "problem", loss, "Until then, do not publish or export."
    else:
        stored = {folder.name for folder in workspace.policies.glob("[!.]*")}
        for name in sorted(stored - standing.statuses.keys()):
            advice = "Rerun the night that built it, or restore registry/history.jsonl."
            yield "warning", f"{name} is stored, but the history does not know it.", advice
    for policy_id, status in track(list(registry.statuses().items()), "Checking policies"):
        if fault := fault_of(registry.policy, policy_id):
            serving = status in ("champion", "canary")
            advice = RESTORE + " Until then, run `sorl policies rollback`." * serving
            if policy_id not in standing.served:
                advice = "It never served. Restore it from a backup, or leave it to `sorl gc`."
            yield "problem", f"{policy_id} ({status}): {fault}", advice
            continue
        if fault := fault_of(_require_inputs, workspace, registry.manifest(policy_id)):
            advice = "It can still serve. For its lineage, restore the lake from a backup."
            yield "warning", f"{policy_id} was built from data that is gone: {fault}", advice
        if fault := fault_of(last_review, workspace, policy_id):
            yield "problem", fault, "The next night writes it again if the trial is running."


def check_impact(workspace: Workspace) -> Iterator[Remark]:
    models = ImpactModels(workspace)
    for model_id in models.statuses():
        if fault := fault_of(read_artifact, models.folder(model_id)):
            yield "problem", f"{model_id}: {fault}", RESTORE


def check_serving(workspace: Workspace) -> Iterator[Remark]:
    folder, advice = serving_folder(workspace), "Run `sorl policies publish`."
    if fault := serving_fault(workspace):
        yield "problem", fault, advice
    elif isinstance(folder, Path) and any(folder.glob(f"{STAGING_PREFIX}*")):
        yield "warning", f"{folder} holds the staging files of a publication.", advice


def _require_inputs(workspace: Workspace, manifest: dict[str, Any]) -> None:
    for table, version in manifest["lake_versions"].items():
        if version is not None:
            files = lake.snapshot(workspace, table, version).files_by_day
            for day in days_used(manifest):
                for path in files.get(day, ()):
                    path.stat()
