"""Keeps what a night works out from a large past day's auctions, so that later nights need not.

A summary depends a little on the night that makes it: on its price model, its correction of the
replay and its targets. Those conditions are stored with it, and a later night reads it for as long
as its own are close. The test days are never read from here.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from sorl_data import __version__
from sorl_data.datasets.auctions import UNCERTAIN
from sorl_data.datasets.stored import SUMMARIES
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.lake.layout import fingerprint, is_intact
from sorl_data.storage.files import discard, rename, temporary_folder
from sorl_data.storage.frames import write_frame

logger = logging.getLogger(__name__)

LARGE_DAY = 250_000
"""In auctions. A smaller day is summarised anew each night, in a fraction of a second."""
LOG_TARGET = pl.col("max_cost_per_value").log().fill_null(-1e3)

# Summarising an episode takes about as long as reading this many auctions.
_AUCTIONS_PER_EPISODE = 1_000
# Chosen by hand: 5% of a target, and half the change in an elasticity within which policies share
# their profiles. Other conditions must be equal.
_TOLERANCE = 0.05

Work = Callable[[pl.DataFrame], pl.DataFrame]
"""From rows of a catalog to a row for each."""


@dataclass(frozen=True)
class SummaryStore:
    """By default it keeps nothing."""

    days: Collection[date] = ()
    night: date = date.min
    """What a later night has stored is not read, since it knew later days."""

    @classmethod
    def of(cls, past: pl.DataFrame, night: date) -> "SummaryStore":
        """For the large days of the catalog `past`."""
        sizes = past.group_by("day").agg(size=(pl.col("auctions") + _AUCTIONS_PER_EPISODE).sum())
        return cls(frozenset(sizes.filter(pl.col("size") >= LARGE_DAY)["day"]), night)

    def summarise(
        self, kind: str, episodes: pl.DataFrame, work: Work, **conditions: pl.Expr | float
    ) -> pl.DataFrame:
        """`work(episodes)`, with stored rows wherever their `conditions` are close to these."""
        stored_day = pl.when(pl.col("day").is_in(list(self.days))).then("day")
        parts = []
        for _, part in episodes.group_by(stored_day.rle_id(), maintain_order=True):
            if part["day"][0] in self.days:
                keys = part.with_columns(**conditions).select(
                    "campaign_id",
                    conditions=pl.concat_arr(pl.col(list(conditions)).cast(pl.Float64)),
                )
                parts.append(self._of_one_day(f"{kind}-{__version__}", part, keys, work))
            else:
                parts.append(work(part))
        return pl.concat(parts)

    def _of_one_day(
        self, name: str, episodes: pl.DataFrame, keys: pl.DataFrame, work: Work
    ) -> pl.DataFrame:
        folder = Path(episodes["folder"][0]) / SUMMARIES
        paths = sorted(folder.glob(f"{name}-*.parquet"))
        wanted, found = keys.with_row_index("row"), []
        # The oldest that fits is taken, so that a night which is resumed reads what it read before.
        for path in paths:
            if len(wanted) and path.name < f"{name}-{self.night}~" and _is_sound(path):
                pairs = wanted.join(pl.read_parquet(path, glob=False), on="campaign_id")
                gaps = pairs["conditions"].to_numpy() - pairs["conditions_right"].to_numpy()
                found.append(pairs.filter((abs(gaps) <= _TOLERANCE).all(axis=1)))
                found[-1] = found[-1].drop(*keys.columns, "conditions_right")
                wanted = wanted.join(found[-1], on="row", how="anti", maintain_order="left")
        if len(wanted):
            rows = work(episodes[wanted["row"]])
            _store(folder, f"{name}-{self.night}-{len(paths):03d}", wanted.drop("row").hstack(rows))
            found.append(wanted.select("row").hstack(rows))
        return pl.concat(found).sort("row").drop("row")


def price_knowledge(prices: PriceModel | None) -> pl.Expr:
    """How well an episode's unknown prices are drawn: not at all, borrowed, assumed or measured."""
    campaign = pl.col("campaign_id")
    if prices is None:
        return pl.lit(0)
    known = campaign.is_in(prices.campaigns), campaign.is_in(prices.measured_campaigns)
    return UNCERTAIN * (1 + pl.sum_horizontal(known))


def _is_sound(path: Path) -> bool:
    if is_intact(path):
        return True
    logger.warning(f"the summary {path} is damaged, and is being made again.")
    discard(path)
    return False


def _store(folder: Path, name: str, rows: pl.DataFrame) -> None:
    with temporary_folder(folder) as staging:
        write_frame(staged := staging / "unnamed", rows, statistics=False)
        rename(staged, folder / f"{name}-{fingerprint(staged)}.parquet")
