"""Builds a day's auctions, episodes and transitions, unless its inputs are unchanged.

A day's folder is named after a fingerprint of its inputs, and never changes once it is whole. So
there is no state to keep in step: a day is up to date exactly when its folder is whole.
"""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa

from sorl_data import lake
from sorl_data.progress import track
from sorl_data.replay import dealing
from sorl_data.replay.flights import plan_day
from sorl_data.replay.shard_build import QUERIES, DayInputs, Shard, build_shard, run_queries
from sorl_data.replay.stored import CONTENTS, checksums_of, write_contents
from sorl_data.resources import sql_text
from sorl_data.shards import spread
from sorl_data.storage.files import discard, new_file
from sorl_data.storage.locks import build_lock
from sorl_data.workspace import Workspace
from sorl_data.zones import known_zone

logger = logging.getLogger(__name__)

INPUT_TABLES = ("impressions", "campaigns", "decisions", "flights")
Snapshots = Mapping[str, lake.Snapshot]

_MEGABYTES_PER_SHARD = 300
# A batch of episodes reads only the row groups of its own campaigns' steps.
_STEPS_PER_ROW_GROUP = 16_384


def input_snapshots(workspace: Workspace) -> dict[str, lake.Snapshot]:
    return {table: lake.snapshot(workspace, table) for table in INPUT_TABLES}


def lake_days(workspace: Workspace) -> list[date]:
    """The days that have impressions, oldest first."""
    return sorted(day for day in lake.snapshot(workspace, "impressions").files_by_day if day)


def day_folder(workspace: Workspace, snapshots: Snapshots, day: date) -> Path:
    settings = workspace.settings
    inputs = [
        settings.steps_per_day,
        settings.timezone,
        [sql_text(f"build/{name}") for name in QUERIES],
        [snapshots[table].inputs(day) for table in INPUT_TABLES],
        plan_day(workspace, snapshots, day).rows(),
    ]
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return workspace.derived_days / f"{day}_{digest}"


def build(
    workspace: Workspace, days: Iterable[date] | None = None, snapshots: Snapshots | None = None
) -> dict[date, Path]:
    """Brings `days`, by default all, up to date, and returns the folder of each."""
    snapshots = snapshots or input_snapshots(workspace)
    logged = {day for day in snapshots["impressions"].files_by_day if day}
    wanted = sorted(logged if days is None else logged.intersection(days))
    folders = {}
    for day in track(wanted, "Building days"):
        try:
            folders[day] = build_day(workspace, day, snapshots)
        except dealing.DamagedLakeError:
            if day not in workspace.settings.health.skip_days:
                raise
            logger.warning(f"{day} is left out: it is in skip_days, and its logs are damaged.")
    return folders


def build_day(workspace: Workspace, day: date, snapshots: Snapshots) -> Path:
    folder = day_folder(workspace, snapshots, day)
    if (folder / CONTENTS).exists():
        return folder
    with workspace.lock(build_lock(day)):
        if not (folder / CONTENTS).exists():
            for table in ("campaigns", "decisions"):
                dealing.require_intact(snapshots[table], day)
            inputs = _inputs(workspace, day, snapshots, folder)
            build_shards = _build_at_once if inputs.shards == 1 else _deal_and_build
            _finish(folder, build_shards(workspace, inputs))
    return folder


def prune(workspace: Workspace) -> None:
    """Deletes builds whose inputs have since changed. Nothing may be reading them."""
    snapshots = input_snapshots(workspace)
    current = {day_folder(workspace, snapshots, day) for day in lake_days(workspace)}
    for folder in set(workspace.derived_days.glob("[0-9]*")) - current:
        discard(folder)


def empty_tables(workspace: Workspace) -> dict[str, pa.Table]:
    """The derived tables of a day without logs, which is their columns and types."""
    day, nothing = date(2000, 1, 1), {name: lake.Snapshot(name, None, {}) for name in INPUT_TABLES}
    with dealing.connected(workspace, day) as connection:
        rows = dealing.logged_rows(connection, nothing["impressions"], day).to_arrow_table()
        inputs = _inputs(workspace, day, nothing, Path())
        tables, auctions = run_queries(connection, inputs, 0, rows)
    return {name: table.to_arrow() for name, table in tables.items()} | auctions


def day_bounds(workspace: Workspace, day: date) -> tuple[int, int]:
    """The Unix times at which the day starts and ends, in the workspace's time zone."""
    zone = known_zone(workspace.settings.timezone)
    start, end = (
        int(datetime.combine(midnight, time(), zone).timestamp())
        for midnight in (day, day + timedelta(days=1))
    )
    return start, end


def _inputs(workspace: Workspace, day: date, snapshots: Snapshots, folder: Path) -> DayInputs:
    # They are sent to every shard, so they name no other day's files.
    of_the_day = {
        table: replace(whole, files_by_day={day: whole.files_by_day.get(day, [])}, rows={})
        for table, whole in snapshots.items()
    }
    return DayInputs(
        day,
        day_bounds(workspace, day),
        workspace.settings.steps_per_day,
        of_the_day,
        plan_day(workspace, snapshots, day),
        folder,
        dealing.count_shards(workspace, snapshots["impressions"], day),
    )


def _build_at_once(workspace: Workspace, inputs: DayInputs) -> list[Shard]:
    with dealing.connected(workspace, inputs.day) as connection:
        logged = dealing.logged_rows(connection, inputs.snapshots["impressions"], inputs.day)
        rows = dealing.without_empty_columns(logged.to_arrow_table())
        return [build_shard(connection, inputs, 0, rows)]


def _deal_and_build(workspace: Workspace, inputs: DayInputs) -> list[Shard]:
    day, in_transit = inputs.day, inputs.folder / "dealt"
    room = workspace.settings.memory_limit_mb // _MEGABYTES_PER_SHARD
    threads = min(room, len(os.sched_getaffinity(0)))
    parts = dealing.parts_of_day(inputs.snapshots["impressions"], day)
    named = [(in_transit / f"part-{number}", part) for number, part in enumerate(parts)]
    by_shard = defaultdict(list)
    try:
        deal = partial(dealing.deal, workspace, day, inputs.shards)
        for files in spread(deal, named, f"Splitting {day} by campaign", threads):
            for shard, file in files.items():
                by_shard[shard].append(file)
        work = partial(_build_dealt, workspace, inputs)
        shards = list(spread(work, sorted(by_shard.items()), f"Building {day}", threads))
        workspace.refresh()
    finally:
        discard(in_transit)
    return shards


def _build_dealt(
    workspace: Workspace, inputs: DayInputs, shard: tuple[int, list[dealing.Dealt]]
) -> Shard:
    number, files = shard
    with (
        workspace.lock(build_lock(inputs.day, f"shard-{number}")),
        dealing.connected(workspace, inputs.day) as connection,
    ):
        built = build_shard(connection, inputs, number, dealing.read_dealt(files))
    workspace.evict(file.path for file in files)
    return built


def _finish(folder: Path, shards: list[Shard]) -> None:
    files = {name: checksums for shard in shards for name, checksums in shard.files.items()}
    for table in shards[0].tables:
        rows = pl.concat(shard.tables[table] for shard in shards)
        path = folder / f"{table}.parquet"
        with new_file(path) as staged:
            in_order = rows.sort("campaign_id", maintain_order=True)
            in_order.write_parquet(staged, compression="lz4", row_group_size=_STEPS_PER_ROW_GROUP)
        files[path.name] = checksums_of(path)
    write_contents(folder, files)
