"""The checks of `sorl doctor` on the registry and the serving folder."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sorl_data import lake
from sorl_data.progress import track
from sorl_data.records.nights import last_recorded
from sorl_data.registry import Registry
from sorl_data.registry.history import Standing
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.registry.lineage import days_used
from sorl_data.registry.publishing import serving_folder
from sorl_data.rollout import last_review
from sorl_data.serving.artifact import MANIFEST, read_artifact, read_manifest
from sorl_data.serving.routing import load_rollout
from sorl_data.storage.files import STAGING_PREFIX
from sorl_data.upkeep.remarks import RESTORE, Remark, fault_of
from sorl_data.workspace import Workspace

_PUBLISH = "Run `sorl policies publish`."


def check_registry(workspace: Workspace) -> Iterator[Remark]:
    registry = Registry(workspace)
    standing = registry.standing()
    if loss := lost_history(workspace):
        yield "problem", loss, f"{RESTORE} Until then, do not publish or export."
    else:
        for name in sorted(_stored(workspace.policies) - standing.statuses.keys()):
            advice = "A night was cut short as it stored this policy. Run that night again."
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


def lost_history(workspace: Workspace) -> str | None:
    """Says how the registry's history is seen to be missing, or to lack its last lines."""
    path, events = workspace.registry_history, Registry(workspace).history()
    if not events and _stored(workspace.policies):
        return f"The registry holds policies, but {path} is missing or empty."
    night = last_recorded(workspace)
    if night is None:
        return None
    # Events are timed to the second, so those of the night's last second may lie on either side.
    earlier = sum(event["at"][:19] < night.finished_at[:19] for event in events)
    since = {Standing.after(events[:count]).champion for count in range(earlier, len(events) + 1)}
    if night.champion not in since:
        who = night.champion or "no policy"
        return f"{path} has lost lines: the night of {night.day} ended with {who} as the champion."
    if night.candidate and night.candidate not in Standing.after(events).statuses:
        return f"{path} has lost lines: the night of {night.day} registered {night.candidate}."
    return None


def check_impact(workspace: Workspace) -> Iterator[Remark]:
    models = ImpactModels(workspace)
    if _stored(workspace.impact_models) and not models.history():
        finding = f"The registry holds impact models, but {workspace.impact_ledger} is missing."
        yield "problem", finding, RESTORE
    for model_id in models.statuses():
        if fault := fault_of(read_artifact, models.folder(model_id)):
            yield "problem", f"{model_id}: {fault}", RESTORE


def check_serving(workspace: Workspace) -> Iterator[Remark]:
    if (folder := serving_folder(workspace)) is None:
        return
    live = Registry(workspace).live()
    if not (any(live) or (folder / MANIFEST).exists()):
        return
    if fault := fault_of(load_rollout, folder):
        yield "problem", fault, _PUBLISH
        return
    found = load_rollout(folder)
    champion, canary = (policy and policy.policy_id for policy in (found.champion, found.canary))
    if (served := (champion, canary, found.canary_share)) != live:
        finding = f"{folder} serves {_told(*served)}, but the registry has {_told(*live)}."
        yield "problem", finding, f"If the registry is sound: {_PUBLISH}"
    manifest = read_manifest(folder)
    others = [folder / manifest[role]["path"] for role in ("canary", "shadow") if role in manifest]
    for each in (folder, *others):
        yield from _check_file_names(each)


def _check_file_names(folder: Path) -> Iterator[Remark]:
    """Reads each file under its own name, as a bidder in another language does.

    Our loader also finds a file that waits to be renamed, so it misses a publication cut short.
    """
    manifest = read_manifest(folder)
    listed = {folder / entry["path"]: entry["sha256"] for entry in manifest["files"].values()}
    who = manifest.get("policy_id", "the incumbent")
    stale = [
        path
        for path, checksum in listed.items()
        if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != checksum
    ]
    for path in stale:
        yield "problem", f"{path} is not that of {who}: a publication was cut short.", _PUBLISH
    if (graph := folder / "policy.onnx").exists() and graph not in listed:
        yield "problem", f"{graph} is a withdrawn policy's, and {who} bids.", "Delete it."
    if not stale and any(folder.glob(f"{STAGING_PREFIX}*")):
        yield "warning", f"{folder} holds the staging files of a publication.", _PUBLISH


def _stored(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("[!.]*") if path.is_dir()}


def _require_inputs(workspace: Workspace, manifest: dict[str, Any]) -> None:
    for table, version in manifest["lake_versions"].items():
        if version is not None:
            files = lake.snapshot(workspace, table, version).files_by_day
            for day in days_used(manifest):
                for path in files.get(day, ()):
                    path.stat()


def _told(champion: str | None, canary: str | None, share: float) -> str:
    who = champion or "the incumbent"
    return f"{who} with the canary {canary} on {share:.0%}" if canary else who
