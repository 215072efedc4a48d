"""Frees what nothing points at any more."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.lake.layout import journal_path
from sorl_data.lake.snapshots import PARTS
from sorl_data.nightly.plan import PLAN
from sorl_data.records.nights import RECORD
from sorl_data.registry import Registry
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.serving.artifact import read_manifest
from sorl_data.storage.files import STAGING_PREFIX
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

_DAY_SECONDS = 86_400
_POLICY = "unused policy"


@dataclass(frozen=True)
class Garbage:
    kind: str
    path: Path
    bytes: int


def collect_garbage(
    workspace: Workspace, keep_days: float = 7, dry_run: bool = False
) -> list[Garbage]:
    """Deletes what has been of no use for `keep_days`, and returns it."""
    if not keep_days >= 0:
        raise SorlError(f"The days to keep cannot be {keep_days:g}.")
    cutoff, registry = time.time() - keep_days * _DAY_SECONDS, Registry(workspace)
    with ExitStack() as locks:
        for name in (Lock.NIGHTLY, "lake", Lock.IMPACT):
            locks.enter_context(workspace.lock(name, wait_seconds=1))
        # Not held while files are deleted, so that a rollback need not wait for that.
        with workspace.lock("registry"):
            try:
                paths = _find(workspace, cutoff)
            except (SorlError, ValueError, KeyError) as error:
                raise SorlError(f"Nothing was deleted. {error} Run `sorl doctor`.") from None
            found = [Garbage(kind, path, _size(path)) for kind in paths for path in paths[kind]]
            if dry_run:
                return found
            for folder in paths[_POLICY]:
                registry.remove(folder.name, "it never served, and nothing points at it")
        for garbage in found:
            if garbage.path.is_dir():
                shutil.rmtree(garbage.path)
            else:
                garbage.path.unlink(missing_ok=True)
    return found


def _find(workspace: Workspace, cutoff: float) -> dict[str, list[Path]]:
    registry = Registry(workspace)
    if not registry.history() and any(workspace.registry.glob("policies/[!.]*")):
        raise SorlError("The registry holds policies, but its history is missing.")
    kept = _kept_policies(registry, cutoff)
    models = [
        read_manifest(ImpactModels(workspace).folder(model_id))
        for model_id in ImpactModels(workspace).statuses()
    ]
    plans = {
        path.parent: json.loads(path.read_bytes())
        for path in sorted(workspace.nights.glob(f"*/{PLAN}"))
    }
    unfinished = [plan for night, plan in plans.items() if not (night / RECORD).exists()]
    pointers = [*kept.values(), *models, *unfinished]
    latest = max((plan["day"] for plan in plans.values()), default=None)
    in_use = [plan for plan in plans.values() if plan["day"] == latest]
    built = {workspace.derived / name for plan in in_use for name in plan["builds"].values()}
    trials = [night / "trials" for night in plans if (night / RECORD).exists()]
    return {
        _POLICY: [registry.folder(id_) for id_ in registry.statuses() if id_ not in kept],
        "replaced lake file": list(_replaced_files(workspace, pointers, cutoff)),
        "derived day": _older(set(workspace.derived.glob("days/[0-9]*")) - built, cutoff),
        "training run": _older(set(trials), cutoff),
        # A query or a build holds none of our locks, so its files get a day at least.
        "leftover": _older(_leftovers(workspace), min(cutoff, time.time() - _DAY_SECONDS)),
    }


def _kept_policies(registry: Registry, cutoff: float) -> dict[str, dict[str, Any]]:
    """The manifests of those that served, of the recent ones, and of all their ancestors."""
    recent = {e["policy_id"] for e in registry.history() if _seconds(e["at"]) > cutoff}
    wanted = (registry.standing().served | recent) & registry.statuses().keys()
    kept: dict[str, dict[str, Any]] = {}
    while wanted:
        kept |= {policy_id: read_manifest(registry.folder(policy_id)) for policy_id in wanted}
        wanted = {manifest["parent"] for manifest in kept.values()} - kept.keys() - {None}
    return kept


def _replaced_files(
    workspace: Workspace, pointers: list[dict[str, Any]], cutoff: float
) -> Iterator[Path]:
    """Delta's vacuum is not used: it takes any file that the log omits, even a damaged log."""
    if journal_path(workspace).exists():
        return
    for table in lake.TABLES:
        folder = workspace.lake / table
        replaced = {folder / name for name in _removed_before(folder, cutoff)}
        replaced = {path for path in replaced if path.exists()}
        # A policy knows the event streams by the version of impressions, which joins them.
        named = "impressions" if table in PARTS else table
        pinned = {(named, pointer["lake_versions"].get(named)) for pointer in pointers}
        for name, version in {(table, None), *pinned} if replaced else ():
            files = lake.snapshot(workspace, name, version).files_by_day.values()
            replaced.difference_update(*files)
        yield from sorted(replaced)


def _removed_before(table: Path, cutoff: float) -> Iterator[str]:
    for commit in table.glob("_delta_log/*.json"):
        for line in commit.read_bytes().splitlines():
            removal = json.loads(line).get("remove")
            if removal and removal["deletionTimestamp"] / 1000 <= cutoff:
                yield removal["path"]


def _leftovers(workspace: Workspace) -> set[Path]:
    """What killed processes were writing, and policies whose removal was cut short."""
    registry = Registry(workspace)
    areas = (workspace.derived, workspace.registry, workspace.nights, workspace.reports)
    staged = {path for area in areas for path in area.rglob(f"{STAGING_PREFIX}*")}
    removed = {registry.folder(policy_id) for policy_id in registry.standing().removed}
    return staged | removed | set(workspace.scratch.glob("spill-*"))


def _older(paths: set[Path], cutoff: float) -> list[Path]:
    return sorted(path for path in paths if path.exists() and path.stat().st_mtime <= cutoff)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
