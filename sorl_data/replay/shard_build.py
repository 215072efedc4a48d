"""Runs the queries of sql/build on the auctions of some campaigns, and stores the auctions."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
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

_BEFORE_AUCTIONS = (
    "impressions",
    "step_spend",
    "terms",
    "paid_wins",
    "auction_types",
    "short_of_money",
)
_AFTER_AUCTIONS = ("steps", "tags", "acted", "episodes")
_RESULTS = ("time_order", "transitions", "conversion_counts")
QUERIES = ("logged", *_BEFORE_AUCTIONS, "auctions", *_AFTER_AUCTIONS, *_RESULTS)

_STORED = (
    *("step", "first_price", "floor", "value", "exposure", "bid", "won", "priced"),
    *("lost_downstream", "market_price", "other_cost", "conversions"),
)
_STAGE1_PROBE = 0.8
# The least that is read for one episode. Smaller groups make a file slower to read whole.
_ROW_GROUP = 32_768


@dataclass(frozen=True)
class DayInputs:
    """What every shard of a day needs besides its auctions."""

    day: date
    bounds: tuple[int, int]
    """The Unix times of its start and end."""
    steps: int
    snapshots: Mapping[str, lake.Snapshot]
    planned: pl.DataFrame
    folder: Path
    shards: int


class Shard(NamedTuple):
    tables: dict[str, pl.DataFrame]
    """Its rows of the tables that do not grow with the auctions."""
    files: dict[str, Checksums]


def build_shard(
    connection: duckdb.DuckDBPyConnection, inputs: DayInputs, number: int, rows: pa.Table
) -> Shard:
    """Builds `rows`, which are from sql/build/logged.sql and hold whole campaigns."""
    tables, auctions = run_queries(connection, inputs, number, rows)
    files = {}
    for table, stored in auctions.items():
        path = shard_file(inputs.folder, table, number)
        _write(stored, path)
        files[path.name] = checksums_of(path)
    return Shard(tables, files)


def run_queries(
    connection: duckdb.DuckDBPyConnection, inputs: DayInputs, number: int, rows: pa.Table
) -> tuple[dict[str, pl.DataFrame], dict[str, pa.Table]]:
    """By name: the small tables, and those of auctions, which are in order of campaign and time."""
    start, end = (seconds * 10**6 for seconds in inputs.bounds)
    variables = {"day": inputs.day, "day_start_us": start, "day_length_us": end - start}
    for name, value in (variables | {"steps": inputs.steps, "probe": _STAGE1_PROBE}).items():
        connection.execute(f"SET VARIABLE {name} = $1", [value])
    for table in ("campaigns", "decisions"):
        lake.create_view(connection, inputs.snapshots[table], days=[inputs.day])
    # DuckDB takes an Arrow table for a single row, and would index the auctions to look up the
    # campaigns. So each query names its large table first, and is joined as it is written.
    connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    connection.register("planned", inputs.planned.to_arrow())
    _create_logged_view(connection, inputs.snapshots["impressions"], rows)

    def run(name: str) -> duckdb.DuckDBPyRelation:
        return connection.sql(sql_text(f"build/{name}"))

    for name in _BEFORE_AUCTIONS:
        run(name)
    unordered = run("auctions").to_arrow_table()
    connection.register("auctions", unordered)
    for name in _AFTER_AUCTIONS:
        run(name)
    tables = {name: run(name).pl() for name in ("transitions", "conversion_counts")}
    episodes: pl.DataFrame = connection.sql("FROM episodes ORDER BY campaign_id").pl()
    order = run("time_order").to_arrow_table()["position"].to_numpy()
    auctions = _in_order(unordered, order, episodes, inputs.day)
    connection.unregister("auctions")
    del unordered
    catalog = located(episodes, inputs.folder)
    outcomes = pl.DataFrame(auctions.select(OUTCOME_COLUMNS))
    optima = optima_of(catalog, auctions_of(catalog, outcomes, inputs.steps))
    places, sample = _sampled(auctions, episodes["auctions"].to_numpy(), inputs)
    episodes = episodes.hstack(optima).with_columns(shard=number, **places)
    return tables | {"episodes": episodes}, {"auctions": auctions} | sample


def _sampled(
    auctions: pa.Table, sizes: Ints, inputs: DayInputs
) -> tuple[dict[str, Any], dict[str, pa.Table]]:
    """The columns that say where each episode's rows are, and the table `sample` if it is due."""
    rate = stored_sample_rate(sizes, campaigns=len(sizes) * inputs.shards)
    day = np.array((inputs.day - date(1970, 1, 1)).days)
    kept = in_sample(day, auctions["arrival"].to_numpy(), rate.repeat(sizes))
    offset = sizes.cumsum() - sizes
    sampled = np.add.reduceat(kept, offset, dtype=np.int64)
    places = {"offset": offset, "sample_rate": rate, "sampled": sampled}
    places["sample_offset"] = sampled.cumsum() - sampled
    return places, {"sample": auctions.filter(kept)} if rate.any() else {}


def _create_logged_view(
    connection: duckdb.DuckDBPyConnection, impressions: lake.Snapshot, rows: pa.Table
) -> None:
    """The rows with their `position`, the columns that they lack, and the list `context`."""
    contract = impressions.contract
    positions = pa.array(np.arange(len(rows)))
    connection.register("given", rows.append_column("position", positions))
    types = {name: column.sql_type for name, column in contract.columns.items()}
    lacking = "".join(
        f", NULL::{kind} AS {identifier(name)}"
        for name, kind in (types | dict.fromkeys(contract.context, "VARCHAR")).items()
        if name not in ("day", *rows.column_names)
    )
    context = f"[{', '.join(map(identifier, contract.context))}]::VARCHAR[]"
    connection.execute(
        f"CREATE VIEW logged AS SELECT *, {context} AS context FROM (SELECT *{lacking} FROM given)"
    )


def _in_order(auctions: pa.Table, order: Ints, episodes: pl.DataFrame, day: date) -> pa.Table:
    row_of = np.empty(len(order), np.int64)
    row_of[auctions["position"].to_numpy()] = np.arange(len(order))
    context = [name for name in auctions.column_names if name.startswith("x_")]
    ordered = auctions.select([*context, *_STORED]).take(row_of[order])
    sizes = episodes["auctions"].to_numpy()
    campaign = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
    names = episodes["campaign_id"].to_arrow().cast(pa.string())
    added = {
        "day": pa.repeat(day, len(order)),
        "campaign_id": pa.DictionaryArray.from_arrays(campaign, names),
        "arrival": np.arange(1, len(order) + 1) - (sizes.cumsum() - sizes)[campaign],
    }
    return pa.table(added | dict(zip(ordered.column_names, ordered.columns, strict=True)))


def _write(auctions: pa.Table, path: Path) -> None:
    counters = ("day", "step", "arrival")
    with new_file(path) as staged:
        pq.write_table(
            auctions,
            staged,
            row_group_size=_ROW_GROUP,
            compression="zstd",
            use_dictionary=[
                name for name in auctions.column_names if name.startswith(("campaign_id", "x_"))
            ],
            column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
            write_statistics=["day", "campaign_id"],
            store_schema=False,
        )
