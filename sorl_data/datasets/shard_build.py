"""Runs the queries of sql/build on some campaigns of a large day, or on several small days."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from sorl_data import lake
from sorl_data.datasets.auctions import OUTCOME_COLUMNS, auctions_of
from sorl_data.datasets.catalog import located
from sorl_data.datasets.meetings import (
    ALONE,
    ENTRIES,
    LOTS,
    Connect,
    find_meetings,
    sampled_entries,
)
from sorl_data.datasets.optimum import optima_of
from sorl_data.datasets.ordering import Ordered
from sorl_data.datasets.sampling import in_sample, stored_sample_rate
from sorl_data.datasets.schedules import by_episode
from sorl_data.datasets.sharding import Days
from sorl_data.datasets.stored import Checksums, checksums_of, shard_file, write_contents
from sorl_data.datasets.transitions import TRANSITIONS, write_transitions
from sorl_data.lake.connection import identifier
from sorl_data.storage.files import new_file
from sorl_data.storage.frames import write_frame
from sorl_data.storage.parquet import write_parquet
from sorl_data.support.arrays import Ints
from sorl_data.support.resources import sql_text

_BEFORE_AUCTIONS = ("step_spend", "terms", "paid_wins", "auction_types", "short_of_money")
_AFTER_AUCTIONS = ("steps", "tags", "acted", "episodes")
_LAST = ("conversion_counts", "transitions", "meetings")
QUERIES = ("logged", *_BEFORE_AUCTIONS, "auctions", *_AFTER_AUCTIONS, *_LAST)

_STORED = (
    *("day", "campaign_id", "step", "arrival", "first_price", "floor", "value", "exposure", "bid"),
    *("won", "priced", "lost_downstream", "market_price", "other_cost", "conversions"),
)
_STAGE1_PROBE = 0.8
# The least that is read for one episode. Smaller groups make a file slower to read whole.
_ROW_GROUP = 32_768
# R* is found for about this many auctions at a time, so that its arrays stay in the CPU's cache.
_ROWS_IN_CACHE = 100_000


@dataclass(frozen=True)
class Inputs:
    """What a build reads, and where it writes."""

    folders: Mapping[date, Path]
    days: Days
    schedules: pl.DataFrame
    """The `schedules_of` those days."""
    steps: int
    snapshots: Mapping[str, lake.Snapshot]
    planned: pl.DataFrame
    shards: int


class Built(NamedTuple):
    """What a shard has of one day."""

    tables: dict[str, pl.DataFrame]
    """Its rows of the tables that have one or a few for each campaign."""
    files: dict[str, Checksums]
    """The files of auctions and steps that it has stored."""
    entries: pa.Table | None
    """Its part of the sample in which `meetings` are looked for. None if the logs have no ids."""


def build_shard(
    connection: duckdb.DuckDBPyConnection, inputs: Inputs, number: int, ordered: Ordered
) -> dict[date, Built]:
    """Builds some whole episodes."""
    tables, auctions = run_queries(connection, inputs, ordered)
    paths = {day: shard_file(each, TRANSITIONS, number) for day, each in inputs.folders.items()}
    write_transitions(connection, len(ordered.episodes), inputs.steps, paths)
    built, done = {}, 0
    for day, folder in inputs.folders.items():
        own = {name: table.filter(day=day) for name, table in tables.items()}
        count = int(own["episodes"]["auctions"].sum())
        stored = {"auctions": auctions.slice(done, count)}
        entries = sampled_entries(
            ordered.rows.slice(done, count), stored["auctions"], inputs.shards
        )
        done += count
        own["episodes"] = with_places(own["episodes"], number, inputs.shards, stored)
        files = {paths[day].name: checksums_of(paths[day])}
        for table, rows in stored.items():
            path = shard_file(folder, table, number)
            files[path.name] = _write(path, rows)
        built[day] = Built(own, files, entries)
    return built


def finish_day(
    folder: Path, shards: list[Built], one_in: int, steps: int, connect: Connect
) -> None:
    """Stores the small tables of all its shards, and then the list that makes the day whole."""
    files = {name: checksums for shard in shards for name, checksums in shard.files.items()}
    tables = {name: pl.concat(shard.tables[name] for shard in shards) for name in shards[0].tables}
    samples = [shard.entries for shard in shards if shard.entries is not None]
    if met := find_meetings(connect, samples, one_in, tables["episodes"], steps):
        tables["episodes"] = tables["episodes"].update(met.campaigns, on="campaign_id")
        for table, rows in {ENTRIES: met.entries, LOTS: met.lots}.items():
            write_frame(path := folder / f"{table}.parquet", rows, compression="lz4")
            files[path.name] = checksums_of(path)
    for table, rows in tables.items():
        path = folder / f"{table}.parquet"
        by_campaign = rows.sort("campaign_id", maintain_order=True)
        write_frame(path, by_campaign, compression="lz4")
        files[path.name] = checksums_of(path)
    write_contents(folder, files)


def run_queries(
    connection: duckdb.DuckDBPyConnection, inputs: Inputs, ordered: Ordered
) -> tuple[dict[str, pl.DataFrame], pa.Table]:
    """The small tables by name, and the auctions as they are stored, in order of episode."""

    def run(name: str) -> duckdb.DuckDBPyRelation:
        return connection.sql(sql_text(f"build/{name}"))

    # DuckDB takes an Arrow table for a single row, and would index the auctions to look up the
    # episodes. So each query names its large table first, and is joined as it is written.
    connection.execute(
        "SET disabled_optimizers = 'join_order,build_side_probe_side'; "
        f"SET VARIABLE steps = {inputs.steps}; SET VARIABLE probe = {_STAGE1_PROBE}::DOUBLE"
    )
    for table in ("campaigns", "decisions"):
        lake.create_view(connection, inputs.snapshots[table], days=inputs.folders)
    schedules = by_episode(pl.DataFrame(ordered.episodes), inputs.schedules, inputs.steps)
    connection.register("schedules", schedules.to_arrow())
    connection.register("planned", inputs.planned.to_arrow())
    connection.register("policy_numbers", ordered.policies)
    connection.register("logged", ordered.rows)
    logged = inputs.snapshots["impressions"]
    context = [name for name in logged.contract.context if name in ordered.rows.column_names]
    placed = run("logged").select(", ".join(["position", "step", *map(_as_text, context)]))
    rows = _beside(ordered.rows.drop_columns(context), placed)
    _create_view(connection, "impressions", rows, logged)
    for name in _BEFORE_AUCTIONS:
        run(name)
    rows = _beside(rows, run("auctions"))
    _create_view(connection, "auctions", rows, logged)
    for name in _AFTER_AUCTIONS:
        run(name)
    tables = {"conversion_counts": run("conversion_counts").pl()}
    episodes: pl.DataFrame = connection.sql("SELECT * EXCLUDE (episode) FROM episodes").pl()
    auctions = _to_store(rows, episodes["auctions"].to_numpy(), logged)
    optima = _optima(located(episodes, Path()), auctions)
    return tables | {"episodes": episodes.hstack(optima).with_columns(**ALONE)}, auctions


def with_places(
    episodes: pl.DataFrame, shard: int, shards: int, stored: dict[str, pa.Table]
) -> pl.DataFrame:
    """Adds where each episode's rows are in `stored`, which gains a sample if one is due."""
    sizes, auctions = episodes["auctions"].to_numpy(), stored["auctions"]
    rate, sampled = stored_sample_rate(sizes, len(sizes) * shards), np.zeros_like(sizes)
    if rate.any():
        day = episodes["day"].to_physical().to_numpy()[:1]
        kept = in_sample(day, auctions["arrival"].to_numpy(), rate.repeat(sizes))
        stored["sample"] = auctions.filter(kept)
        sampled = np.add.reduceat(kept, _starts(sizes), dtype=np.int64)
    return episodes.with_columns(
        shard=shard,
        offset=_starts(sizes),
        sample_rate=rate,
        sampled=sampled,
        sample_offset=_starts(sampled),
    )


def _optima(catalog: pl.DataFrame, auctions: pa.Table) -> pl.DataFrame:
    outcomes, found, done = pl.DataFrame(auctions.select(OUTCOME_COLUMNS)), [], 0
    parts = catalog.with_columns(part=pl.col("auctions").cum_sum() // _ROWS_IN_CACHE)
    for part in parts.partition_by("part") or [catalog]:
        rows = outcomes.slice(done, int(part["auctions"].sum()))
        found.append(optima_of(part, auctions_of(part, rows)))
        done += len(rows)
    return pl.concat(found)


def _beside(rows: pa.Table, query: duckdb.DuckDBPyRelation) -> pa.Table:
    """`rows` with a query's columns, which a join may have put out of the order of `position`."""
    columns = query.to_arrow_table(len(rows) + 1)  # In one batch.
    position, columns = columns["position"].to_numpy(), columns.drop_columns("position")
    if (position[1:] < position[:-1]).any():
        columns = columns.take(np.argsort(position, kind="stable"))
    return pa.table([*rows.columns, *columns.columns], [*rows.column_names, *columns.column_names])


def _as_text(name: str) -> str:
    """A whole number is "7" and not "7.0", as a bidder would give it."""
    text = f"{identifier(name)}::VARCHAR"
    whole = rf"regexp_replace({text}, '^(-?\d+)\.0$', '\1')"
    return f"CASE WHEN ends_with({text}, '.0') THEN {whole} ELSE {text} END AS {identifier(name)}"


def _create_view(
    connection: duckdb.DuckDBPyConnection, name: str, rows: pa.Table, logged: lake.Snapshot
) -> None:
    """The rows with nulls for the columns that they lack, and their `x_…` in the list `context`."""
    contract = logged.contract
    types = {name: column.sql_type for name, column in contract.columns.items()}
    lacking = "".join(
        f", NULL::{kind} AS {identifier(column)}"
        for column, kind in (types | dict.fromkeys(contract.context, "VARCHAR")).items()
        if column not in rows.column_names
    )
    connection.register(f"given_{name}", rows)
    connection.execute(
        f"CREATE OR REPLACE VIEW {name} AS "
        f"SELECT *, [{', '.join(map(identifier, contract.context))}]::VARCHAR[] AS context "
        f"FROM (SELECT *{lacking} FROM given_{name})"
    )


def _to_store(rows: pa.Table, sizes: Ints, logged: lake.Snapshot) -> pa.Table:
    episode, count = rows["episode"].to_numpy(), len(rows)
    columns = {
        **dict.fromkeys(logged.contract.context, pa.nulls(count, pa.string())),
        **dict.fromkeys(("floor", "exposure", "conversions"), pa.nulls(count, pa.float64())),
        **dict(zip(rows.column_names, rows.columns, strict=True)),
        "market_price": rows["price"],
        "arrival": np.arange(1, count + 1) - _starts(sizes)[episode],
    }
    return pa.table({name: columns[name] for name in (*_STORED, *logged.contract.context)})


def _starts(sizes: Ints) -> Ints:
    return np.asarray(sizes.cumsum() - sizes)


def _write(path: Path, auctions: pa.Table) -> Checksums:
    texts = [name for name in auctions.column_names if name.startswith(("campaign_id", "x_"))]
    with new_file(path) as staged:
        write_parquet(
            staged,
            auctions,
            coded=texts,
            rising=["arrival"],
            row_group_size=_ROW_GROUP,
            compression="lz4",
            write_statistics=["day", "campaign_id"],
        )
    return checksums_of(path)
