"""Finds the auctions in which our own campaigns met, and stores them for a joint replay.

An entry is one campaign's bid in one auction. A large day keeps a sample of whole auctions.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from sorl_data.support.arrays import Ints
from sorl_data.support.resources import sql_text

ENTRIES, LOTS = "shared_entries", "shared_lots"
ALONE = {
    "shared": False,
    "slots": 1,
    "met_share": 0.0,
    "own_price_share": 0.0,
    "shared_rate": 1.0,
    "steps_behind": 0,
}
"""The columns of `episodes` for a campaign that meets no other.

`steps_behind` says how much later its day begins than that of the first campaign that meets any.
"""
KEY = "auction_key"

Connect = Callable[[], AbstractContextManager[duckdb.DuckDBPyConnection]]

# The logs of several campaigns may time one auction this far apart.
_SAME_TIME_US = 5_000_000
_FEW_MEETINGS = 20


class Meetings(NamedTuple):
    entries: pl.DataFrame
    """Rows as in `auctions`, in order of `lot` and rank, with their campaign's `member` number."""
    lots: pl.DataFrame
    """The auctions, in order of time. Their `step` counts on from the first day's start."""
    campaigns: pl.DataFrame
    """By `campaign_id`, in order of `member`: the columns of `ALONE`."""


def with_key(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Has a hash in place of `impression_id`. A row without an id is an auction of its own."""
    names = pl.DataFrame(rows.select(["impression_id", "ingest_id", "line"]))
    unnamed = (pl.col("ingest_id") * 2**40 + pl.col("line")).hash()
    key = pl.when(pl.col("impression_id").is_null()).then(unnamed)
    keys = names.select(key.otherwise(pl.col("impression_id").hash())).to_series().to_numpy()
    return rows.drop_columns("impression_id").append_column(KEY, pa.array(keys))


def sampled_entries(rows: pa.Table, auctions: pa.Table, one_in: int) -> pa.Table | None:
    """The stored `auctions` of every `one_in` ids, with what else `rows` say of them."""
    if KEY not in rows.column_names:
        return None
    slot = rows["slot"] if "slot" in rows.column_names else pa.nulls(len(rows), pa.int64())
    for name, column in {
        KEY: rows[KEY],
        "ts": rows["ts"],
        "cost": rows["cost"],
        "slot": slot,
    }.items():
        auctions = auctions.append_column(name, column)
    return (
        auctions.filter(rows[KEY].to_numpy() % np.uint64(one_in) == 0) if one_in > 1 else auctions
    )


def find_meetings(
    connect: Connect, parts: list[pa.Table], one_in: int, episodes: pl.DataFrame, steps: int
) -> Meetings | None:
    """From the `sampled_entries` of all a day's shards. None if no campaigns met.

    A campaign that was in another of its days at the time is left to count as an outside bid.
    """
    if not parts:
        return None
    table = pa.concat_tables(parts)
    lot = _lots(table[KEY].to_numpy(), table["ts"].cast(pa.int64()).to_numpy())
    if len(lot) - lot.max(initial=0) <= _FEW_MEETINGS:
        return None
    entries = pl.DataFrame(table).with_columns(pl.col("campaign_id").cast(pl.String), lot=lot)
    entries = _numbered(entries).with_row_index("position")
    checked = ("position", "lot", "member", "bid", "won", "slot", "market_price")
    with connect() as connection:
        connection.register("entries", entries.select(checked).to_arrow())
        found = connection.sql(sql_text("build/meetings")).pl()
    alone = -1 - pl.col("position").cast(pl.Int64)
    entries = entries[found["position"]].with_columns(
        lot=pl.when(found["agrees"]).then("lot").otherwise(alone)
    )
    if entries["campaign_id"].n_unique() < 2:
        return None
    start = pl.col("day_start").dt.epoch("s")
    behind = episodes.join(entries, on="campaign_id", how="semi").select(
        "campaign_id", steps_behind=((start - start.min()) * steps / 86_400).round().cast(pl.Int32)
    )
    entries = entries.join(behind, on="campaign_id", maintain_order="left")
    return _described(_in_order(_numbered(entries)), 1 / one_in, steps)


def _lots(key: Ints, time: Ints) -> Ints:
    """Numbers the rows that have one key and about one time."""
    order = np.argsort(key)
    if (key[order[1:]] == key[order[:-1]]).any():
        order = np.lexsort([time, key])
    key, time = key[order], time[order]
    lot = np.zeros(len(key), np.int64)
    lot[order[1:]] = ((key[1:] != key[:-1]) | (np.diff(time) > _SAME_TIME_US)).cumsum()
    return lot


def _numbered(entries: pl.DataFrame) -> pl.DataFrame:
    names = entries["campaign_id"].unique().sort()
    return entries.with_columns(member=pl.col("campaign_id").cast(pl.Enum(names)).to_physical())


def _in_order(entries: pl.DataFrame) -> pl.DataFrame:
    """By time and then rank, with lots numbered in that order, and a `slot` for every win."""
    slot = pl.when("won").then("slot")
    entries = entries.with_columns(pl.col("step") + pl.col("steps_behind"), slot=slot)
    entries = entries.with_columns(pl.col("ts", "step").min().over("lot")).sort(
        ["step", "ts", "lot", "won", "slot", "bid", "member"],
        descending=[False, False, False, True, False, True, False],
        nulls_last=True,
    )
    place, opens = pl.int_range(pl.len()), pl.col("lot").ne_missing(pl.col("lot").shift())
    rank = place - (place * opens).cum_max() + 1
    return entries.with_columns(
        lot=pl.col("lot").rle_id(),
        slot=pl.when("won").then(pl.coalesce("slot", rank).clip(1, 8)).otherwise(0),
    )


def _described(entries: pl.DataFrame, rate: float, steps: int) -> Meetings:
    from sorl_data.datasets.outside_bids import lots_of  # Scipy is slow to import.

    step = pl.col("step")
    lots, own_price = lots_of(entries.with_columns(step % steps))
    lots = lots.with_columns(entries.filter(pl.col("lot").is_first_distinct())["step"])
    entries = entries.with_columns((step - pl.col("steps_behind")).clip(0, steps - 1))
    met = pl.Series(lots["entries"].to_numpy()[entries["lot"].to_numpy()] > 1)
    campaigns = (
        entries.with_columns(met=met, own_price=own_price)
        .group_by("campaign_id")
        .agg(
            pl.first("steps_behind"),
            met_share=pl.mean("met"),
            own_price_share=pl.col("own_price").filter("won").mean(),
        )
        .sort("campaign_id")
        .with_columns(
            pl.col("own_price_share").fill_null(0),
            shared=True,
            slots=lots["slots"].max(),
            shared_rate=rate,
        )
    )
    unused = (
        "day",
        "campaign_id",
        KEY,
        "ts",
        "position",
        "arrival",
        "slot",
        "cost",
        "steps_behind",
    )
    return Meetings(entries.drop(unused), lots, campaigns)
