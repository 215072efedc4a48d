"""Frees what nothing points at any more."""

import errno
import json
import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.nightly.plan import PLAN
from sorl_data.records.nights import RECORD
from sorl_data.registry import Registry
from sorl_data.registry.impact_models import ImpactModels
from sorl_data.registry.integrity import require_whole_history
from sorl_data.serving.artifact import read_manifest
from sorl_data.storage import objects
from sorl_data.storage.files import delete
from sorl_data.storage.leftovers import find_leftovers
from sorl_data.storage.locks import Lock
from sorl_data.storage.reserve import spare_room
from sorl_data.upkeep.bucket_checks import take_inventory
from sorl_data.upkeep.data_checks import logged_actions
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
_POLICY = "unused policy"

Manifests = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Garbage:
    """A file or folder that `collect_garbage` deletes, with its size."""

    kind: str
    path: Path
    bytes: int


def collect_garbage(
    workspace: Workspace, keep_days: float = 7, dry_run: bool = False
) -> list[Garbage]:
    """Deletes what is of no further use. It needs no free space to begin.

    Args:
        workspace: The workspace to clear.
        keep_days: Whatever is more recent than this stays, but for what killed runs left.
        dry_run: Delete nothing.

    Returns:
        What was deleted, or would be.

    Raises:
        RetryableError: A night or an ingest is running.
        SorlError: Damage makes it unclear what is still needed. Nothing has been deleted.
    """
    if not keep_days >= 0:
        raise SorlError(f"The days to keep cannot be {keep_days:g}.")
    cutoff = time.time() - keep_days * _DAY_SECONDS
    with ExitStack() as locks:
        for name in (Lock.NIGHTLY, Lock.LAKE, Lock.IMPACT):
            locks.enter_context(workspace.lock(name, wait_seconds=1))
        try:
            lineage, remakeable = _unused_lineage(workspace, cutoff), _remakeable(workspace, cutoff)
        except (SorlError, ValueError, KeyError) as error:
            raise SorlError(f"Nothing was deleted. {error} Run `sorl doctor`.") from None
        if dry_run:
            return lineage + remakeable + _clear_bucket(workspace, dry_run)
        # These go first, which makes room for the history to record the policies' removal.
        for garbage in remakeable:
            delete(garbage.path)
        lineage = _remove_policies(workspace, cutoff)
        for garbage in lineage:
            delete(garbage.path)
        return lineage + remakeable + _clear_bucket(workspace, dry_run)


def _clear_bucket(workspace: Workspace, dry_run: bool) -> list[Garbage]:
    """Deletes the objects that no commit names, and the derived data whose objects are lost."""
    if (bucket := workspace.bucket) is None:
        return []
    workspace.commit()
    inventory = take_inventory(bucket)
    if inventory.unknown_commits:
        raise SorlError("The commit log lacks some of the lake's commits. Run `sorl doctor`.")
    orphans = inventory.orphans
    lost = [name.split("/") for name in inventory.lost]
    broken = {workspace.root.joinpath(*parts[:3]) for parts in lost if parts[0] == "derived"}
    found = _sized("damaged derived data", sorted(broken)) + [
        Garbage("leftover", workspace.root / orphan.url.relative_to(bucket.url), orphan.size)
        for orphan in orphans
    ]
    if not dry_run:
        for path in broken:
            delete(path)
        workspace.commit()  # It stops us if the lake has another writer by now.
        objects.in_parallel(objects.delete, [orphan.url for orphan in orphans])
        bucket.replica.copy_out(inventory.uncopied)
    return found


def _remove_policies(workspace: Workspace, cutoff: float) -> list[Garbage]:
    """Removes the unused policies, and returns them with the lake files that can now go."""
    registry = Registry(workspace)
    # Found again under the lock, since one may have been promoted by hand meanwhile. It is not
    # held while other files are deleted, so that a rollback need not wait for that.
    with workspace.lock(Lock.REGISTRY), spare_room(workspace):
        found = _unused_lineage(workspace, cutoff)
        try:
            for garbage in found:
                if garbage.kind == _POLICY:
                    registry.remove(garbage.path.name, "nothing needs it any more")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            logger.warning(f"Unused policies stay, since the history cannot be written: {error}")
            gone = [garbage for garbage in found if not garbage.path.exists()]
            return gone + _unused_lineage(workspace, cutoff, keep_policies=True)
    return found


def _unused_lineage(
    workspace: Workspace, cutoff: float, keep_policies: bool = False
) -> list[Garbage]:
    """The policies that nothing needs, and the replaced lake files that only they have read."""
    registry, impact = Registry(workspace), ImpactModels(workspace)
    require_whole_history(workspace)
    models = [impact.manifest(model_id) for model_id in impact.statuses()]
    unfinished = [
        plan for night, plan in _plans(workspace).items() if not (night / RECORD).exists()
    ]
    # A rerun of an unfinished night trains from the parent that its plan names.
    parents = {plan["parent"] for plan in unfinished}
    kept = _kept_policies(registry, 0 if keep_policies else cutoff, parents)
    pinned = [reader["lake_versions"] for reader in (*kept.values(), *models, *unfinished)]
    return [
        *_sized(_POLICY, [registry.folder(id_) for id_ in registry.statuses() if id_ not in kept]),
        *_sized("replaced lake file", _replaced_files(workspace, pinned, cutoff)),
    ]


def _remakeable(workspace: Workspace, cutoff: float) -> list[Garbage]:
    """What can be deleted without a record, because no lineage points at it."""
    registry, plans = Registry(workspace), _plans(workspace)
    latest = max((plan["day"] for plan in plans.values()), default=None)
    in_use = [plan for plan in plans.values() if plan["day"] == latest]
    built = {workspace.derived / name for plan in in_use for name in plan["builds"].values()}
    days = _older(set(workspace.derived_days.glob("[0-9]*")) - built, cutoff)
    trials = _older({night / "trials" for night in plans if (night / RECORD).exists()}, cutoff)
    half_removed = _older({registry.folder(id_) for id_ in registry.standing().removed}, cutoff)
    staged = [path for path in find_leftovers(workspace) if path.parent not in {*days, *trials}]
    return [
        *_sized("derived day", days),
        *_sized("training run", trials),
        *_sized("leftover", staged + half_removed),
    ]


def _plans(workspace: Workspace) -> dict[Path, dict[str, Any]]:
    paths = sorted(workspace.nights.glob(f"*/{PLAN}"))
    return {path.parent: json.loads(path.read_bytes()) for path in paths}


def _kept_policies(registry: Registry, cutoff: float, in_use: set[str]) -> Manifests:
    """The manifests of the trained ones that served, of the recent ones, and of their ancestors.

    A refresh has no networks of its own, so it goes once it has been out of service for long.
    """
    standing, events = registry.standing(), registry.history()
    latest = [event for event in events if _seconds(event["at"]) > cutoff]
    recent = {event.get(role) or "" for event in latest for role in ("policy_id", "previous")}
    recent |= in_use
    spent = standing.spent_refreshes - recent
    wanted = ((standing.served | recent) - spent) & registry.statuses().keys()
    kept: Manifests = {}
    while wanted:
        kept |= {policy_id: read_manifest(registry.folder(policy_id)) for policy_id in wanted}
        parents = {manifest["parent"] for manifest in kept.values()}
        gone = spent | standing.removed
        needed = {standing.networks_of(each) if each in gone else each for each in parents}
        wanted = set(filter(None, needed)) - kept.keys()
    return kept


def _replaced_files(
    workspace: Workspace, pinned: list[dict[str, int | None]], cutoff: float
) -> list[Path]:
    """The files that later deliveries rewrote, and that no version in `pinned` holds.

    Delta's vacuum is not used: it takes any file that the log omits, even a damaged log.
    """
    if workspace.lake_journal.exists():
        return []
    replaced = {
        path
        for folder in map(workspace.lake_table, lake.TABLES)
        for removal in logged_actions(folder, "remove")
        if removal["deletionTimestamp"] / 1000 <= cutoff
        and (path := folder / removal["path"]).exists()
    }
    # Taken across tables, because a version of `impressions` also holds its event streams' files.
    versions = {(table, each.get(table)) for table in lake.TABLES for each in ({}, *pinned)}
    for table, version in versions if replaced else ():
        replaced.difference_update(*lake.snapshot(workspace, table, version).files_by_day.values())
    return sorted(replaced)


def _older(paths: set[Path], cutoff: float) -> list[Path]:
    return sorted(path for path in paths if path.exists() and path.stat().st_mtime <= cutoff)


def _sized(kind: str, paths: list[Path]) -> list[Garbage]:
    return [Garbage(kind, path, _size(path)) for path in paths]


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
