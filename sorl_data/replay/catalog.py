"""Reads built days: their `episodes` rows, and those episodes' steps and auctions."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import polars as pl

# A batch of this size takes a few hundred megabytes to replay.
_BATCH_AUCTIONS = 1_000_000
_BATCH_EPISODES = 300


def read_catalog(folders: Mapping[date, Path]) -> pl.DataFrame:
    """The `episodes` rows of built days, with where each one's auctions are stored."""
    return pl.concat(
        located(pl.read_parquet(folder / "episodes.parquet", glob=False), folder)
        for _, folder in sorted(folders.items())
    )


def located(episodes: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """A whole day's episodes as a catalog."""
    size = pl.col("auctions")
    # A sum in another order may come out a bit higher, and must still afford the day's last win.
    budget = pl.col("budget") * (1 + 1e-11 * pl.col("budget_is_logged_spend"))
    return episodes.with_columns(budget, folder=pl.lit(str(folder)), offset=size.cum_sum() - size)


def batch_tables(catalog: pl.DataFrame) -> list[pl.DataFrame]:
    """Cuts a catalog, or any selection of its rows, into parts that fit in memory."""
    size = pl.col("auctions")
    numbered = catalog.with_columns(
        by_auctions=(size.cum_sum() - size) // _BATCH_AUCTIONS
    ).with_columns(by_count=pl.int_range(pl.len()).over("by_auctions") // _BATCH_EPISODES)
    return numbered.partition_by("by_auctions", "by_count", include_key=False)


def read_steps(table: pl.DataFrame, columns: tuple[str, ...]) -> pl.DataFrame:
    """The `transitions` of these episodes in any order, with the episode's `row` in `table`."""
    days = table.with_row_index("row").partition_by("folder")
    return pl.concat(pl.collect_all([_transitions(day).select("row", *columns) for day in days]))


def read_auctions(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """The `auctions` of these episodes, one after another. A day that lacks a column has nulls."""
    days = [_auctions(day) for day in table.partition_by("folder")]
    stored = [day.select(pl.selectors.by_name(columns, require_all=False)) for day in days]
    rows = pl.concat(pl.collect_all(stored), how="diagonal")
    return rows.with_columns(pl.lit(None, pl.String).alias(c) for c in columns if c not in rows)


def context_columns(table: pl.DataFrame) -> list[str]:
    """The `x_…` columns that any of these episodes' days has."""
    days = table.partition_by("folder")
    names = {name for day in days for name in _scan(day, "auctions").collect_schema()}
    return sorted(name for name in names if name.startswith("x_"))


def _scan(day: pl.DataFrame, table: str) -> pl.LazyFrame:
    return pl.scan_parquet(
        Path(day["folder"][0]) / f"{table}.parquet", glob=False, hive_partitioning=False
    )


def _transitions(day: pl.DataFrame) -> pl.LazyFrame:
    # The file is in the order of its campaigns, so this range skips most of it.
    names = day["campaign_id"]
    near = pl.col("campaign_id").is_between(pl.lit(names.min()), pl.lit(names.max()))
    rows = _scan(day, "transitions").filter(near)
    return rows.join(day.lazy().select("campaign_id", "row"), on="campaign_id")


def _auctions(day: pl.DataFrame) -> pl.LazyFrame:
    first, end = day["offset"][0], day["offset"][-1] + day["auctions"][-1]
    rows = _scan(day, "auctions").slice(first, end - first)
    if day["auctions"].sum() != end - first:
        rows = rows.filter(pl.col("campaign_id").is_in(day["campaign_id"].implode()))
    return rows
