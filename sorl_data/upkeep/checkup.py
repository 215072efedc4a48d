"""Reads everything that a workspace stores, and says what is wrong and what to do about it."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.lake.layout import fingerprint, is_intact, journal_path
from sorl_data.lake.snapshots import open_delta
from sorl_data.nightly.plan import PLAN, NightPlan
from sorl_data.progress import track
from sorl_data.records.nights import RECORD, Night
from sorl_data.registry import Registry
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.registry.lineage import days_used
from sorl_data.registry.publishing import serving_folder
from sorl_data.replay.builder import CHECKSUMS
from sorl_data.rollout import last_review
from sorl_data.serving.artifact import read_artifact
from sorl_data.serving.routing import load_rollout
from sorl_data.workspace import Workspace

State = Literal["ok", "warning", "problem"]
Remark = tuple[State, str, str]

_RESTORE = "Restore it from a backup."
_LAKE_ADVICE = (
    f"{_RESTORE} Without one, add its day to skip_days under [health] in sorl.toml, or ingest the "
    "source files into a new workspace."
)
_MIN_FREE_BYTES = 10**9
_FAULTS = (SorlError, OSError, ValueError, pa.ArrowException)


@dataclass(frozen=True)
class Finding:
    area: str
    state: State
    finding: str
    advice: str


def examine(workspace: Workspace) -> list[Finding]:
    """At least one finding for each area. It changes nothing."""
    areas: dict[str, tuple[Callable[[Workspace], Iterator[Remark]], str]] = {
        "lake": (_lake, "every data file matches its checksum"),
        "derived": (_derived, "every derived file is intact"),
        "registry": (_registry, "every policy loads, and the data that it was built from is there"),
        "impact": (_impact, "every impact model matches its checksums"),
        "serving": (_serving, "the serving folder, if one is set, holds what the registry says"),
        "nights": (_nights, "every plan, training run and record can be read"),
        "disk": (_disk, "there is room"),
    }
    findings = []
    for area, (check, all_well) in areas.items():
        remarks: list[Remark] = []
        try:
            remarks.extend(check(workspace))
        except _FAULTS as error:
            remarks.append(("problem", str(error), "Mend this, and run `sorl doctor` again."))
        findings += [Finding(area, *remark) for remark in remarks or [("ok", all_well, "")]]
    return findings


def _lake(workspace: Workspace) -> Iterator[Remark]:
    if journal_path(workspace).exists():
        advice = "If none is running, the next `sorl ingest` or `sorl nightly` finishes it."
        yield "warning", "An ingest has not finished its write.", advice
    for table in lake.TABLES:
        if fault := _fault(lake.snapshot, workspace, table):
            advice = "If the table's _delta_log is damaged, restore it from a backup."
            yield "problem", fault, advice if _fault(open_delta, workspace.lake / table) else ""
            continue
        current = lake.snapshot(workspace, table)
        files = [path for paths in current.files_by_day.values() for path in paths]
        unwritten = current.version is None and not journal_path(workspace).exists()
        if unwritten and any((workspace.lake / table).rglob("*.parquet")):
            yield "problem", f"The table {table} has data files but no _delta_log.", _RESTORE
        for path in track(files, f"Checking {table}"):
            if not is_intact(path):
                fate = "fails its checksum" if path.exists() else "is missing"
                yield "problem", f"{path} {fate}.", _LAKE_ADVICE


def _derived(workspace: Workspace) -> Iterator[Remark]:
    files = [*workspace.derived.glob("days/[0-9]*/*.parquet")]
    files += workspace.derived.glob("replayed/*.parquet")
    for path in track(sorted(files), "Checking derived data"):
        if _fault(_verify_parquet, path):
            yield "problem", f"{path} is damaged.", "Delete its folder, which is rebuilt."


def _registry(workspace: Workspace) -> Iterator[Remark]:
    registry = Registry(workspace)
    standing = registry.standing()
    for folder in sorted(workspace.registry.glob("policies/[!.]*")):
        if folder.name not in standing.statuses:
            state: State = "warning" if standing.statuses else "problem"
            advice = "Rerun the night that built it, or restore registry/history.jsonl."
            yield state, f"{folder.name} is stored, but the history does not know it.", advice
    for policy_id, status in track(list(registry.statuses().items()), "Checking policies"):
        if fault := _fault(registry.policy, policy_id):
            serving = status in ("champion", "canary")
            advice = _RESTORE + " Until then, run `sorl policies rollback`." * serving
            if policy_id not in standing.served:
                advice = "It never served. Restore it from a backup, or leave it to `sorl gc`."
            yield "problem", f"{policy_id} ({status}): {fault}", advice
            continue
        manifest = registry.manifest(policy_id)
        if fault := _fault(_require_inputs, workspace, manifest):
            advice = "It can still serve. For its lineage, restore the lake from a backup."
            yield "warning", f"{policy_id} was built from data that is gone: {fault}", advice
        if fault := _fault(last_review, workspace, policy_id):
            yield "problem", fault, "The next night writes it again if the trial is running."


def _impact(workspace: Workspace) -> Iterator[Remark]:
    for model_id in ImpactModels(workspace).statuses():
        if fault := _fault(read_artifact, ImpactModels(workspace).folder(model_id)):
            yield "problem", f"{model_id}: {fault}", _RESTORE


def _serving(workspace: Workspace) -> Iterator[Remark]:
    folder, advice = serving_folder(workspace), "Run `sorl policies publish`."
    if folder is None or (live := Registry(workspace).live())[0] is None:
        return
    if fault := _fault(load_rollout, folder):
        yield "problem", fault, advice
        return
    found = load_rollout(folder)
    canary = found.canary.policy_id if found.canary else None
    served = found.champion.policy_id, canary, found.canary_share
    if served != live:
        finding = f"{folder} serves {_told(*served)}, but the registry has {_told(*live)}."
        yield "problem", finding, advice


def _nights(workspace: Workspace) -> Iterator[Remark]:
    for record in sorted(workspace.nights.glob(f"*/{RECORD}")):
        if fault := _fault(Night.read, record.parent):
            yield "problem", fault, "Delete it. Only that night's record is lost."
    folders = sorted(path.parent for path in workspace.nights.glob(f"*/{PLAN}"))
    for folder in folders:
        if fault := _fault(NightPlan.read, folder):
            yield "problem", fault, ""
        for trial in sorted(folder.glob("trials/[!.]*")):
            if fault := _fault(read_artifact, trial):
                yield "problem", fault, f"Delete {trial}. A rerun of that night trains it again."
    newest = max(folders, key=lambda folder: (folder / PLAN).stat().st_mtime, default=None)
    if newest and not (newest / RECORD).exists():
        advice = "If it is not running, see `sorl status`. `sorl nightly` resumes it."
        yield "warning", f"The night {newest.name} has not finished.", advice


def _disk(workspace: Workspace) -> Iterator[Remark]:
    if (free := shutil.disk_usage(workspace.root).free) < _MIN_FREE_BYTES:
        yield "warning", f"Only {free / 1e6:,.0f} MB are free.", "Run `sorl gc`."


def _fault(read: Callable[..., object], *arguments: Any) -> str | None:
    try:
        read(*arguments)
    except _FAULTS as error:
        return str(error)
    return None


def _verify_parquet(path: Path) -> None:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        file.scan_contents()
    # A changed number still reads well, but a build records its checksums.
    checksums = path.with_name(CHECKSUMS)
    if checksums.exists() and fingerprint(path) not in checksums.read_text(encoding="utf-8"):
        raise SorlError(f"{path} fails its checksum.")


def _require_inputs(workspace: Workspace, manifest: dict[str, Any]) -> None:
    for table, version in manifest["lake_versions"].items():
        if version is not None:
            files = lake.snapshot(workspace, table, version).files_by_day
            for day in days_used(manifest):
                for path in files.get(day, ()):
                    path.stat()


def _told(champion: str | None, canary: str | None, share: float) -> str:
    return f"{champion} with the canary {canary} on {share:.0%}" if canary else f"{champion}"
