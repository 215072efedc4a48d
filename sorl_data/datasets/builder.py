"""Builds a day's auctions, episodes and transitions, unless its inputs are unchanged.

A day's folder is named after a fingerprint of its inputs, and never changes once it is whole. So
there is no state to keep in step: a day is up to date exactly when its folder is whole.
"""

import hashlib
import logging
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from itertools import filterfalse
from pathlib import Path

import polars as pl
import pyarrow as pa

from sorl_data import lake
from sorl_data.datasets import sharding
from sorl_data.datasets.flights import plan_day
from sorl_data.datasets.large_days import build_in_shards
from sorl_data.datasets.ordering import in_order
from sorl_data.datasets.own_days import OwnDays
from sorl_data.datasets.schedules import schedules_of
from sorl_data.datasets.shard_build import (
    QUERIES,
    Inputs,
    build_shard,
    finish_day,
    run_queries,
    with_places,
)
from sorl_data.datasets.stored import is_built
from sorl_data.datasets.transitions import TRANSITIONS, transitions_of
from sorl_data.storage.files import discard, discard_staged
from sorl_data.storage.locks import build_lock
from sorl_data.support.allocators import reusing_memory
from sorl_data.support.progress import track
from sorl_data.support.resources import sql_text
from sorl_data.support.shards import spread
from sorl_data.support.zones import known_zone
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

INPUT_TABLES = ("impressions", "campaigns", "decisions", "flights")
Snapshots = Mapping[str, lake.Snapshot]

# They are the same in every workspace, and every query needs them.
_EMPTY_TABLES: dict[str, pa.Table] = {}


def input_snapshots(workspace: Workspace) -> dict[str, lake.Snapshot]:
    return {table: lake.snapshot(workspace, table) for table in INPUT_TABLES}


def lake_days(workspace: Workspace, whole: bool = False) -> list[date]:
    """The campaigns' own days that have impressions, oldest first. See `OwnDays.logged`."""
    return OwnDays.of(workspace, lake.snapshot(workspace, "impressions")).logged(whole)


def real_days(workspace: Workspace, logged: list[date] | None = None) -> list[date]:
    """The `logged` days, by default the whole ones, less those that a wrong clock put far ahead."""
    logged = lake_days(workspace, whole=True) if logged is None else logged
    past = bisect_right(logged, datetime.now(known_zone(workspace.settings.timezone)).date())
    if past in (0, len(logged)) or (logged[past] - logged[past - 1]).days == 1:
        return logged
    return logged[:past]


def day_folder(workspace: Workspace, snapshots: Snapshots, day: date) -> Path:
    settings, own = workspace.settings, OwnDays.at(workspace, snapshots)
    inputs = [
        settings.steps_per_day,
        settings.timezone,
        [sql_text(f"build/{name}") for name in QUERIES],
        [snapshots[table].inputs(day) for table in INPUT_TABLES],
        [snapshots["impressions"].inputs(source) for source in own.sources(day)],
        schedules_of(own, snapshots["flights"], day).rows(),
        plan_day(workspace, snapshots, day).rows(),
    ]
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return workspace.derived_days / f"{day}_{digest}"


def build(
    workspace: Workspace, days: Iterable[date] | None = None, snapshots: Snapshots | None = None
) -> dict[date, Path]:
    """Brings `days`, by default all, up to date, and returns the folder of each."""
    snapshots = snapshots or input_snapshots(workspace)
    logged = set(OwnDays.at(workspace, snapshots).logged())
    wanted = sorted(logged if days is None else logged.intersection(days))
    for day in set(wanted) & set(workspace.settings.health.skip_days):
        if not is_built(day_folder(workspace, snapshots, day)) and (
            error := sharding.lake_damage(snapshots.values(), [day])
        ):
            logger.warning(f"{day} is in skip_days, and is left out. {error}")
            wanted.remove(day)
    folders = {day: day_folder(workspace, snapshots, day) for day in wanted}
    missing = {day: folder for day, folder in folders.items() if not is_built(folder)}
    if missing:
        jobs = list(_jobs(workspace, missing, snapshots))
        small, large = ([job for job in jobs if (job.shards > 1) == big] for big in (False, True))
        list(spread(partial(_build_at_once, workspace), small, "Building days"))
        with reusing_memory():
            for job in track(large, "Building large days"):
                build_in_shards(workspace, job)
        workspace.refresh()
    return folders


def prune(workspace: Workspace) -> None:
    """Deletes builds whose inputs have since changed. Nothing may be reading them."""
    snapshots = input_snapshots(workspace)
    current = {day_folder(workspace, snapshots, day) for day in lake_days(workspace)}
    for folder in set(workspace.derived_days.glob("[0-9]*")) - current:
        discard(folder)


def empty_tables(workspace: Workspace) -> dict[str, pa.Table]:
    """The derived tables of a day without logs, which is their columns and types."""
    if _EMPTY_TABLES:
        return _EMPTY_TABLES
    day, nothing = date(2000, 1, 1), {name: lake.Snapshot(name, None, {}) for name in INPUT_TABLES}
    inputs = _inputs(workspace, {day: Path()}, nothing, shards=1)
    with sharding.connected(workspace, [day]) as connection:
        rows = sharding.logged_rows(lambda: connection, nothing["impressions"], inputs.days)
        tables, auctions = run_queries(connection, inputs, in_order(rows.read_all(), [day]))
        steps = transitions_of(connection, range(0))
    stored = {"auctions": auctions}
    tables["episodes"] = with_places(tables["episodes"], 0, 1, stored)
    small = {name: table.to_arrow() for name, table in tables.items()}
    _EMPTY_TABLES.update(small | stored | {TRANSITIONS: steps})
    return _EMPTY_TABLES


def _jobs(
    workspace: Workspace, folders: Mapping[date, Path], snapshots: Snapshots
) -> Iterator[Inputs]:
    """Each large day alone, and small days together, since a query has a fixed cost."""
    in_lake, own = (
        sharding.rows_by_day(workspace, snapshots["impressions"]),
        OwnDays.at(workspace, snapshots),
    )
    rows = {day: max(in_lake[source] for source in own.sources(day)) for day in folders}
    groups: list[list[date]] = []
    for day in folders:
        if not groups or sum(rows[each] for each in (*groups[-1], day)) > sharding.SHARD_ROWS // 4:
            groups.append([])
        groups[-1].append(day)
    for days in groups:
        shards = max(math.ceil(rows[days[0]] / sharding.SHARD_ROWS), 1)
        yield _inputs(workspace, {day: folders[day] for day in days}, snapshots, shards)


def _inputs(
    workspace: Workspace, folders: Mapping[date, Path], snapshots: Snapshots, shards: int
) -> Inputs:
    own = OwnDays.at(workspace, snapshots)
    sources = sorted({source for day in folders for source in own.sources(day)})
    schedules = pl.concat(schedules_of(own, snapshots["flights"], day) for day in folders)
    planned = (plan_day(workspace, snapshots, day).with_columns(day=day) for day in folders)
    # They are sent to every shard, so they name no other day's files.
    needed = {table: list(folders) for table in snapshots} | {"impressions": sources}
    cut = {
        table: replace(
            whole,
            files_by_day={day: whole.files_by_day.get(day, []) for day in needed[table]},
            rows={},
        )
        for table, whole in snapshots.items()
    }
    days = sharding.Days(list(folders), sources, pl.concat(map(own.bounds, folders)))
    steps = workspace.settings.steps_per_day
    return Inputs(folders, days, schedules, steps, cut, pl.concat(planned), shards)


def _build_at_once(workspace: Workspace, inputs: Inputs) -> None:
    with ExitStack() as stack:
        for day in inputs.folders:
            stack.enter_context(workspace.lock(build_lock(day)))
        if all(map(is_built, inputs.folders.values())):
            return
        for folder in filterfalse(is_built, inputs.folders.values()):
            discard_staged(folder)
        if error := sharding.lake_damage(
            inputs.snapshots.values(), {*inputs.folders, *inputs.days.sources}
        ):
            raise error
        connection = stack.enter_context(sharding.connected(workspace, inputs.folders))
        logged = sharding.logged_rows(
            lambda: connection, inputs.snapshots["impressions"], inputs.days
        )
        rows = in_order(logged.read_all(), list(inputs.folders))
        for day, built in build_shard(connection, inputs, 0, rows).items():
            if not is_built(inputs.folders[day]):
                finish_day(
                    inputs.folders[day], [built], 1, inputs.steps, lambda: nullcontext(connection)
                )
