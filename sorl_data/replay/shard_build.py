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
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sorl_data import lake
from sorl_data.core.arrays import Ints
from sorl_data.lake.connection import identifier
from sorl_data.replay.auctions import OUTCOME_COLUMNS, auctions_of
from sorl_data.replay.catalog import located
from sorl_data.replay.optimum import optima_of
from sorl_data.replay.sampling import in_sample, stored_sample_rate
from sorl_data.replay.stored import Checksums, checksums_of, shard_file
from sorl_data.resources import sql_text
from sorl_data.storage.files import new_file

_BEFORE_AUCTIONS = ("step_spend", "terms", "paid_wins", "auction_types", "short_of_money")
_AFTER_AUCTIONS = ("steps", "tags", "acted", "episodes")
_RESULTS = ("transitions", "conversion_counts")
QUERIES = ("logged", *_BEFORE_AUCTIONS, "auctions", *_AFTER_AUCTIONS, *_RESULTS)

_STORED = (
    *("day", "campaign_id", "step", "arrival", "first_price", "floor", "value", "exposure", "bid"),
    *("won", "priced", "lost_downstream", "market_price", "other_cost", "conversions"),
)
_STAGE1_PROBE = 0.8
# The least that is read for one episode. Smaller groups make a file slower to read whole.
_ROW_GROUP = 32_768


@dataclass(frozen=True)
class Inputs:
    """What a build reads, and where it writes."""

    folders: Mapping[date, Path]
    days: pl.DataFrame
    """`day`, its `start_us` and `length_us`, and its `steps`."""
    snapshots: Mapping[str, lake.Snapshot]
    planned: pl.DataFrame
    shards: int

    @property
    def steps(self) -> int:
        return int(self.days["steps"][0])


class Built(NamedTuple):
    """What a shard has of one day."""

    tables: dict[str, pl.DataFrame]
    """Its rows of the tables that do not grow with the auctions."""
    files: dict[str, Checksums]
    """The files of auctions that it has stored."""


def build_shard(
    connection: duckdb.DuckDBPyConnection, inputs: Inputs, number: int, rows: pa.Table
) -> dict[date, Built]:
    """Builds `rows`, which are from sql/build/logged.sql and hold whole episodes."""
    tables, auctions = run_queries(connection, inputs, rows)
    built, done = {}, 0
    for day, folder in inputs.folders.items():
        own = {name: table.filter(day=day) for name, table in tables.items()}
        count = int(own["episodes"]["auctions"].sum())
        stored = {"auctions": auctions.slice(done, count)}
        done += count
        own["episodes"] = with_places(own["episodes"], number, inputs.shards, stored)
        paths = {shard_file(folder, table, number): stored[table] for table in stored}
        built[day] = Built(own, {path.name: _write(path, paths[path]) for path in paths})
    return built


def run_queries(
    connection: duckdb.DuckDBPyConnection, inputs: Inputs, rows: pa.Table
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
    numbers, rows = _in_order(rows, inputs.days["day"])
    connection.register("planned", inputs.planned.to_arrow())
    connection.register("episode_numbers", numbers)
    logged = inputs.snapshots["impressions"]
    _create_view(connection, "impressions", rows, logged)
    for name in _BEFORE_AUCTIONS:
        run(name)
    rows = _beside(rows, run("auctions").to_arrow_table())
    _create_view(connection, "auctions", rows, logged)
    for name in _AFTER_AUCTIONS:
        run(name)
    tables = {name: run(name).pl() for name in _RESULTS}
    episodes: pl.DataFrame = connection.sql("SELECT * EXCLUDE (episode) FROM episodes").pl()
    auctions = _to_store(rows, episodes["auctions"].to_numpy(), logged)
    catalog, outcomes = located(episodes, Path()), pl.DataFrame(auctions.select(OUTCOME_COLUMNS))
    optima = optima_of(catalog, auctions_of(catalog, outcomes, inputs.steps))
    return tables | {"episodes": episodes.hstack(optima)}, auctions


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


def _in_order(rows: pa.Table, days: pl.Series) -> tuple[pa.Table, pa.Table]:
    """Numbers the episodes by day and campaign, and puts the rows in order of episode and time.

    The rows gain their `episode` and `position`. Logs come nearly in order of time, which makes
    numpy's stable sorts several times quicker here than DuckDB's ORDER BY.
    """
    names = rows["campaign_id"].unique().sort()
    day = days.to_physical().to_numpy().searchsorted(rows["day"].cast(pa.int32()).to_numpy())
    key = day * len(names) + pc.index_in(rows["campaign_id"], names).to_numpy()
    has_rows = np.bincount(key) > 0
    keys, episode = np.flatnonzero(has_rows), (has_rows.cumsum(dtype=np.int32) - 1)[key]
    times = (rows[name].cast(pa.int64()).to_numpy() for name in ("line", "ingest_id", "ts"))
    order = np.lexsort((*times, episode.astype(np.min_scalar_type(len(keys)))))
    day, campaigns = np.divmod(keys, max(len(names), 1))
    numbers = {
        "episode": np.arange(len(keys), dtype=np.int32),
        "day": days.to_arrow().take(day),
        "campaign_id": names.take(campaigns),
    }
    episode = episode[order]
    ordered = rows.drop_columns(["line", "ingest_id", "day", "campaign_id"]).take(order)
    added = {
        "episode": episode,
        "day": numbers["day"].take(episode),
        "campaign_id": pa.DictionaryArray.from_arrays(campaigns.astype(np.int32)[episode], names),
        "position": np.arange(len(order)),
    }
    return pa.table(numbers), _joined(ordered, pa.table(added))


def _joined(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])


def _beside(rows: pa.Table, columns: pa.Table) -> pa.Table:
    """`rows` with more columns, which a join may have put out of the order of `position`."""
    order = np.argsort(columns["position"].to_numpy(), kind="stable")
    return _joined(rows, columns.drop_columns("position").take(order))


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
        pq.write_table(
            auctions,
            staged,
            row_group_size=_ROW_GROUP,
            compression="zstd",
            use_dictionary=texts,
            column_encoding=dict.fromkeys(("day", "step", "arrival"), "DELTA_BINARY_PACKED"),
            write_statistics=["day", "campaign_id"],
            store_schema=False,
        )
    return checksums_of(path)
