"""Loads built days into arrays, in batches of bounded size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.core.arrays import Flags, Floats, Ints
from sorl_data.core.history import MEAN_PRICE, MULTIPLIER, StepStats
from sorl_data.core.terms import Terms
from sorl_data.replay.landscapes import ARRIVAL_COLUMNS, Arrivals, Landscapes, arrange

_BATCH_AUCTIONS = 1_500_000
_BATCH_EPISODES = 300
_LOGGED_COLUMNS = ("action", *StepStats._fields[1:])
_OTHER_STEP_COLUMNS = ("behaviour_action", "density", "winnable_auctions")
_SORTED_COLUMNS = ("multiplier_to_win", "running_cost", "running_value", "running_conversions")


@dataclass(frozen=True)
class Episodes:
    """Campaign-days with their logged steps. Arrays have a row for each row of `table`."""

    table: pl.DataFrame
    logged: Floats
    """(episodes, steps, StepStats). The multiplier is NaN where the log does not show it."""
    behaviour: Floats
    """(episodes, steps): the logged multiplier before exploration."""
    explored: Flags
    _columns: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def steps(self) -> int:
        return int(self.logged.shape[1])

    def column(self, name: str) -> Floats:
        """A column of the `episodes` table, with 0 for null."""
        if name not in self._columns:
            numbers = self.table[name].cast(pl.Float64).fill_null(0)
            self._columns[name] = numbers.to_numpy(writable=True)
        return self._columns[name]

    @property
    def terms(self) -> Terms:
        return Terms._make(map(self.column, Terms._fields))

    def take(self, rows: Ints) -> "Episodes":
        return Episodes(
            self.table[rows], self.logged[rows], self.behaviour[rows], self.explored[rows]
        )

    @staticmethod
    def join(parts: "list[Episodes]") -> "Episodes":
        return Episodes(
            pl.concat(part.table for part in parts),
            np.concatenate([part.logged for part in parts]),
            np.concatenate([part.behaviour for part in parts]),
            np.concatenate([part.explored for part in parts]),
        )


def read_catalog(folders: Mapping[date, Path]) -> pl.DataFrame:
    """The `episodes` rows of built days, with where each one's landscapes are stored."""
    size = pl.col("winnable_auctions")
    # A sum in another order may come out a bit higher, and must still afford the day's last win.
    budget = pl.col("budget") * (1 + 1e-11 * pl.col("budget_is_logged_spend"))
    return pl.concat(
        pl.read_parquet(folder / "episodes.parquet", glob=False).with_columns(
            budget, folder=pl.lit(str(folder)), offset=size.cum_sum() - size
        )
        for _, folder in sorted(folders.items())
    )


def batch_tables(catalog: pl.DataFrame) -> list[pl.DataFrame]:
    """Cuts a catalog, or any selection of its rows, into parts that fit in memory."""
    size = pl.col("winnable_auctions")
    numbered = catalog.with_columns(
        by_auctions=(size.cum_sum() - size) // _BATCH_AUCTIONS
    ).with_columns(by_count=pl.int_range(pl.len()).over("by_auctions") // _BATCH_EPISODES)
    return numbered.partition_by("by_auctions", "by_count", include_key=False)


def load_batch(
    table: pl.DataFrame, steps: int
) -> tuple[Episodes, Landscapes, Callable[[], Arrivals]]:
    """The order of arrival costs most to load, and training never needs it: it is read on call."""
    transitions = read_steps(table, ("step", *_LOGGED_COLUMNS, *_OTHER_STEP_COLUMNS))
    place = transitions["row"].to_numpy(), transitions["step"].to_numpy()

    logged = np.zeros((len(table), steps, len(_LOGGED_COLUMNS)))
    logged[..., [MULTIPLIER, MEAN_PRICE]] = np.nan
    logged[place] = transitions.select(pl.col(_LOGGED_COLUMNS).cast(pl.Float64)).to_numpy()
    behaviour = np.full((len(table), steps), np.nan)
    behaviour[place] = transitions["behaviour_action"].to_numpy()
    explored = np.zeros((len(table), steps), dtype=np.bool_)
    explored[place] = transitions["density"].is_not_null().to_numpy()

    sizes = np.zeros((len(table), steps), dtype=np.int64)
    sizes[place] = transitions["winnable_auctions"].to_numpy()
    starts = np.concatenate([[0], sizes.cumsum()])
    first_price = np.repeat(table["first_price"].to_numpy(), steps)
    ordered = _auctions(table, _SORTED_COLUMNS)
    land = Landscapes(starts, first_price, *(c.to_numpy(writable=True) for c in ordered))

    def arrivals() -> Arrivals:
        auctions = _auctions(table, ("arrival", *ARRIVAL_COLUMNS))
        columns = auctions.select(ARRIVAL_COLUMNS).to_numpy(order="c", writable=True)
        return arrange(land, auctions["arrival"].to_numpy(), columns)

    return Episodes(table, logged, behaviour, explored), land, arrivals


def read_steps(table: pl.DataFrame, columns: tuple[str, ...]) -> pl.DataFrame:
    """The `transitions` of these episodes in any order, with the episode's `row` in `table`."""
    days = table.with_row_index("row").partition_by("folder")
    return pl.concat(pl.collect_all([_transitions(day).select("row", *columns) for day in days]))


def _auctions(table: pl.DataFrame, columns: tuple[str, ...]) -> pl.DataFrame:
    days = table.partition_by("folder")
    return pl.concat(pl.collect_all([_landscapes(day).select(columns) for day in days]))


def _scan(day: pl.DataFrame, table: str) -> pl.LazyFrame:
    return pl.scan_parquet(Path(day["folder"][0]) / f"{table}.parquet", glob=False)


def _transitions(day: pl.DataFrame) -> pl.LazyFrame:
    # The file is in the order of its campaigns, so this range skips most of it.
    names = day["campaign_id"]
    near = pl.col("campaign_id").is_between(pl.lit(names.min()), pl.lit(names.max()))
    rows = _scan(day, "transitions").filter(near)
    return rows.join(day.lazy().select("campaign_id", "row"), on="campaign_id")


def _landscapes(day: pl.DataFrame) -> pl.LazyFrame:
    wanted = day["campaign_id"]
    first, end = day["offset"][0], day["offset"][-1] + day["winnable_auctions"][-1]
    rows = _scan(day, "landscapes").slice(first, end - first)
    if day["winnable_auctions"].sum() != end - first:
        rows = rows.filter(pl.col("campaign_id").is_in(wanted.implode()))
    return rows
