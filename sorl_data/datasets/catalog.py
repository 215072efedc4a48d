"""Reads built days: their `episodes` rows, and those episodes' steps and auctions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from sorl_data.datasets.stored import open_checked, shard_file
from sorl_data.storage.cache import fetched
from sorl_data.support.shards import spread

Result = TypeVar("Result")

# A batch of this size takes a few hundred megabytes to replay.
_BATCH_AUCTIONS = 1_000_000
_BATCH_EPISODES = 450


def read_catalog(folders: Mapping[date, Path]) -> pl.DataFrame:
    """The `episodes` rows of built days, with where each one's auctions are stored.

    A day's campaigns that share auctions come after its others.
    """
    return pl.concat(
        located(pl.read_parquet(fetched(folder / "episodes.parquet"), glob=False), folder).sort(
            "shared", maintain_order=True
        )
        for _, folder in sorted(folders.items())
    )


def located(episodes: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """Episodes of one day as a catalog, with predicted conversions taken for real ones.

    Only a night marks campaigns as `thin`, and gives them another `weight`.
    """
    # A sum in another order may come out a bit higher, and must still afford the day's last win.
    budget = pl.col("budget") * (1 + 1e-11 * pl.col("budget_is_logged_spend"))
    return episodes.with_columns(
        budget, max_cost_per_value="cpa_target", folder=pl.lit(str(folder)), thin=False, weight=1.0
    )


def batch_tables(
    catalog: pl.DataFrame, size_column: str = "auctions", whole_markets: bool = False
) -> list[pl.DataFrame]:
    """Cuts a catalog, or any selection of its rows, into parts that fit in memory, in order.

    In each part, all campaigns share auctions or none does. With `whole_markets`, those that share
    a day's are kept together.
    """
    size, place = pl.col(size_column), pl.int_range(pl.len())
    if size_column == "auctions":
        size = size * pl.col("shared_rate") * pl.col("slots")

    def uncut(part: pl.Expr) -> pl.Expr:
        return (
            pl.when(pl.col("shared") & whole_markets)
            .then(part.min().over("day", "run"))
            .otherwise(part)
        )

    numbered = (
        catalog.with_columns(run=pl.col("shared").rle_id())
        .with_columns(by_auctions=(size.cum_sum() - size) // _BATCH_AUCTIONS)
        .with_columns(by_auctions=uncut(pl.col("by_auctions")))
        .with_columns(by_count=place.over("run", "by_auctions") // _BATCH_EPISODES)
        .with_columns(by_count=uncut(pl.col("by_count")))
    )
    return numbered.partition_by("run", "by_auctions", "by_count", include_key=False)


def over_batches(
    work: Callable[..., Result], tables: Sequence[pl.DataFrame], label: str, *more: Sequence[Any]
) -> Iterator[Result]:
    """`map(work, tables, *more)` for `batch_tables`, each of which is a shard."""
    # As paths, the folders become those of the worker's own cache.
    folders = [{folder: Path(folder) for folder in table["folder"].unique()} for table in tables]
    return spread(partial(_on_batch, work), list(zip(folders, tables, *more, strict=True)), label)


def read_steps(table: pl.DataFrame, columns: tuple[str, ...]) -> pl.DataFrame:
    """The `transitions` of these episodes in any order, with the episode's `row` in `table`."""
    parts = table.with_row_index("row").partition_by("folder", "shard")
    return pl.concat(pl.collect_all([_transitions(part).select("row", *columns) for part in parts]))


def read_auctions(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """The auctions of these episodes, one after another and each in order of time.

    Only their own row groups are read. A day that lacks a column has nulls.
    """
    return _read(table.select("folder", "shard", "offset", "auctions"), "auctions", columns)


def read_samples(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """`read_auctions`, for the `sampled` auctions of episodes that have a `sample_rate`."""
    return _read(table.select("folder", "shard", "sample_offset", "sampled"), "sample", columns)


def context_columns(table: pl.DataFrame) -> list[str]:
    """The `x_…` columns that any of these episodes' days has."""
    names: set[str] = set()
    days = table.unique("folder").select("folder", "shard", "sample_rate")
    for folder, shard, rate in days.iter_rows():
        with open_checked(
            shard_file(Path(folder), "sample" if rate else "auctions", shard)
        ) as file:
            names.update(file.schema.names)
    return sorted(name for name in names if name.startswith("x_"))


def _on_batch(work: Callable[..., Result], shard: tuple[Any, ...]) -> Result:
    folders, table, *more = shard
    here = pl.col("folder").replace({theirs: str(ours) for theirs, ours in folders.items()})
    return work(table.with_columns(here), *more)


def _transitions(part: pl.DataFrame) -> pl.LazyFrame:
    path = fetched(shard_file(Path(part["folder"][0]), "transitions", part["shard"][0]))
    # The file is in the order of its campaigns, so this range skips most of it.
    names = part["campaign_id"]
    near = pl.col("campaign_id").is_between(pl.lit(names.min()), pl.lit(names.max()))
    rows = pl.scan_parquet(path, glob=False, hive_partitioning=False).filter(near)
    return rows.join(part.lazy().select("campaign_id", "row"), on="campaign_id")


def _read(places: pl.DataFrame, table: str, columns: Sequence[str]) -> pl.DataFrame:
    """`places` has each episode's folder, shard, first row and number of rows."""
    first, count = (places.to_series(column).to_numpy() for column in (2, 3))
    parts, start, rows_read = [], np.zeros(len(places), np.int64), 0
    by_file = places.with_row_index().group_by("folder", "shard", maintain_order=True)
    for folder, shard, episodes in by_file.agg("index").iter_rows():
        with open_checked(shard_file(Path(folder), table, shard)) as file:
            size = file.metadata.row_group(0).num_rows
            low, high = first[episodes] // size, -(-(first[episodes] + count[episodes]) // size)
            groups = sorted({group for span in map(range, low, high) for group in span})
            stored = [name for name in columns if name in file.schema.names]
            rows = file.read_row_groups(groups, stored, use_threads=False)
        before = np.searchsorted(groups, low) * size + first[episodes] % size
        own = _runs_of(pl.DataFrame(rows), before, count[episodes])
        if len(own) < len(rows) // 2:  # A copy lets go of the rest of its row groups.
            own = own.select(pl.all().gather(pl.int_range(pl.len())))
        start[episodes] = rows_read + count[episodes].cumsum() - count[episodes]
        parts.append(own)
        rows_read += len(own)
    found = _runs_of(pl.concat(parts, how="diagonal"), start, count).rechunk()
    absent = (pl.lit(None, pl.String).alias(name) for name in columns if name not in found)
    return found.with_columns(absent)


def _runs_of(rows: pl.DataFrame, first: np.ndarray, count: np.ndarray) -> pl.DataFrame:
    """These runs of `rows`, one after another, without copying them."""
    heads = np.flatnonzero(np.append(True, first[1:] != (first + count)[:-1]))
    runs = zip(first[heads].tolist(), np.add.reduceat(count, heads).tolist(), strict=True)
    return pl.concat(rows.slice(*run) for run in runs)


def without(episodes: pl.DataFrame, left_out: Mapping[date, Sequence[str]]) -> pl.DataFrame:
    """The rows of `episodes`, in their order, but for the campaigns left out on each day."""
    pairs = [(day, campaign) for day, campaigns in left_out.items() for campaign in campaigns]
    unwanted = pl.DataFrame(pairs, {"day": pl.Date, "campaign_id": pl.String}, orient="row")
    return episodes.join(unwanted, on=unwanted.columns, how="anti", maintain_order="left")
