"""One day's shared auctions in memory, ready to be cleared for any multipliers."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.bidding.shading import Shading
from sorl_data.datasets.auctions import UNCERTAIN, WINS_ONLY, Auctions, auctions_of, parts_of
from sorl_data.datasets.catalog import read_catalog
from sorl_data.datasets.meetings import ENTRIES, LOTS
from sorl_data.datasets.schedules import open_shares
from sorl_data.datasets.stored import open_checked
from sorl_data.estimate.prices.bounds import segments_of
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.replay import clearing
from sorl_data.replay.clearing import Lots
from sorl_data.replay.drawn_prices import drawn_prices
from sorl_data.replay.shaded_bids import Bidding, apply_shading
from sorl_data.support.arrays import TINY, Floats, Ints

_NO_LADDERS = np.empty((0, 0))
# In weighing a sample, its rate counts for as much as this many sampled wins.
_PRIOR_WINS = 3.0
DRAWS_ON_MODEL = UNCERTAIN & (pl.col("met_share") < 0.5)


@dataclass(frozen=True)
class SharedDay:
    """Multipliers and money have an entry for each of `members`. NaN stands for logged bids."""

    members: pl.DataFrame
    """The day's `episodes` rows of the campaigns that meet."""
    lots: Lots
    bidding: Bidding
    step_starts: Ints
    """Where each step's auctions begin, and where the last one's end. A member's own steps begin
    `steps_behind` later."""
    usually_shown: Floats
    """By slot."""
    segment: Ints
    weights: Floats
    """(members, totals): how many auctions each stands for, if these are a sample."""

    @classmethod
    def load(
        cls, episodes: pl.DataFrame, steps: int, prices: PriceModel | None, shading: Shading | None
    ) -> "SharedDay":
        """The day of `episodes`, which may be any of its members."""
        folder = Path(episodes["folder"][0])
        members = read_catalog({episodes["day"][0]: folder}).filter("shared")
        entries, auctions = (_read(folder / f"{table}.parquet") for table in (ENTRIES, LOTS))
        entries = entries.with_columns(pl.col("floor", "conversions").fill_null(0))
        lots = _lots(entries, auctions, open_shares(members, steps))
        members = members.with_columns(auctions=np.bincount(lots.member, minlength=len(members)))
        segment = np.zeros(len(entries), np.int64)
        if prices and members.select(DRAWS_ON_MODEL.any()).item():
            _draw_missing_prices(lots, members, entries, steps, prices)
        max_bid = members["max_bid"].fill_null(np.inf).to_numpy(writable=True)
        bidding = Bidding(max_bid, np.zeros(len(members)), np.ones((1, 1)), segment, np.zeros(1))
        if shading and lots.first_price.any():
            segment = segment + segments_of(entries, shading.segments)
            bidding = _shaded(members, entries, segment, shading)
        step_starts = (
            auctions["step"]
            .to_numpy()
            .searchsorted(np.arange(steps + max(members["steps_behind"]) + 1))
        )
        usually_shown, ones = (
            auctions["usually_shown"][0].to_numpy(),
            np.ones((len(members), clearing.BARS + 1)),
        )
        day = cls(members, lots, bidding, step_starts, usually_shown, segment, ones)
        return day if members["shared_rate"][0] == 1 else replace(day, weights=_sample_weights(day))

    def seats_of(self, episodes: pl.DataFrame) -> Ints:
        """Each episode's place among the members."""
        places = self.members["campaign_id"].search_sorted(episodes["campaign_id"])
        return places.to_numpy().astype(np.int64)

    @cached_property
    def behind(self) -> Ints:
        return self.members["steps_behind"].to_numpy().astype(np.int64)

    @property
    def steps(self) -> int:
        return len(self.step_starts) - 1 - int(self.behind.max())

    def as_logged(self) -> Floats:
        return np.full(len(self.members), np.nan)

    def play(
        self,
        multipliers: Floats,
        step: int | None = None,
        money: Floats | None = None,
        ladders: Floats = _NO_LADDERS,
        earlier: Floats | None = None,
    ) -> Floats:
        """The totals of `clearing` for a step or the whole day, by default with endless money.

        The step is each member's own. `earlier` is (members, steps): what they bid before it.
        """
        left = np.full(len(multipliers), np.inf)
        if step is None:
            return self._cleared(
                multipliers, 0, len(self.lots.slots), left if money is None else money, ladders
            )
        totals = np.empty(self.weights.shape)
        for behind in np.unique(self.behind):
            own = self.behind == behind
            # An auction that two clocks put in different days is in the nearest step.
            first = self.step_starts[step + behind if step else 0]
            end = self.step_starts[step + behind + 1 if step < self.steps - 1 else -1]
            others = (
                multipliers
                if earlier is None
                else self._meanwhile(multipliers, earlier, step + behind, step)
            )
            funds = left if money is None else np.where(own, money, np.inf)
            totals[own] = self._cleared(others, first, end, funds, ladders)[own]
        return totals

    def _meanwhile(self, multipliers: Floats, earlier: Floats, moment: int, step: int) -> Floats:
        """What each member bids at that moment. One whose own step is later by then has not been
        asked for it yet, and holds its multiplier."""
        own_step = np.maximum(moment - self.behind, 0)
        then = earlier[np.arange(len(earlier)), np.minimum(own_step, step)]
        return np.where(own_step < step, then, multipliers)

    def _cleared(
        self, multipliers: Floats, first: int, end: int, money: Floats, ladders: Floats
    ) -> Floats:
        clearing.fill_bids(self.lots, self.bidding, first, end, multipliers, self._bids)
        left = money / self.weights[:, clearing.SPEND]
        return clearing.clear(self.lots, first, end, self._bids, left, ladders) * self.weights

    def bars_by_step(self, multipliers: Floats, ladders: Floats = _NO_LADDERS) -> Floats:
        """(members, steps): the sums of the least bids that would have won."""
        steps = range(self.steps)
        bars = [self.play(multipliers, step, None, ladders)[:, clearing.BARS] for step in steps]
        return np.column_stack(bars)

    @cached_property
    def logged_bars(self) -> Floats:
        return self.bars_by_step(self.as_logged())

    @cached_property
    def _bids(self) -> Floats:
        return np.empty(len(self.lots.value))


def _sample_weights(day: SharedDay) -> Floats:
    """Weights with which a sample's logged bids give about the whole day's logged totals.

    Without them, a campaign's luck in being sampled would pass for a policy's gain or loss.
    """
    weights, sampled = day.weights / day.members["shared_rate"][0], day.play(day.as_logged())
    logged = day.members.select("wins", "spend", "value").to_numpy()
    prior = logged * (_PRIOR_WINS / np.maximum(logged[:, :1], 1)) + TINY
    weights[:, :3] = (logged + prior * weights[:, :3]) / (sampled[:, :3] + prior)
    return np.asarray(weights)


def _read(path: Path) -> pl.DataFrame:
    with open_checked(path) as file:
        return pl.DataFrame(file.read(use_threads=False))


def _lots(entries: pl.DataFrame, auctions: pl.DataFrame, open_share: Floats) -> Lots:
    outside = auctions["outside"].to_numpy(writable=True)
    # With several slots, an entry's exposure is that of the slot which it happened to get.
    shown = pl.col("exposure").fill_null(1) if outside.shape[1] == 1 else pl.col("value") * 0 + 1
    fee = pl.col("other_cost") / pl.col("market_price")
    columns = entries.select(
        pl.col("member").cast(pl.Int32),
        *("value", "first_price", "floor", "conversions"),
        logged_bid="bid",
        shown=shown,
        charged=pl.when(fee.is_finite(), outside.shape[1] == 1).then(fee).otherwise(shown),
    )
    return Lots(
        starts=np.append(0, auctions["entries"].to_numpy().cumsum()),
        slots=auctions["slots"].to_numpy(writable=True),
        outside=np.ascontiguousarray(outside),
        slot_shown=np.ascontiguousarray(auctions["shown"].to_numpy(writable=True)),
        rivals_set_price=auctions["rivals_set_price"][0],
        is_open=open_share[entries["member"].to_numpy(), entries["step"].to_numpy()] > 0,
        increment=auctions["increment"][0],
        **{column.name: column.to_numpy(writable=True) for column in columns},
    )


def _draw_missing_prices(
    lots: Lots, members: pl.DataFrame, entries: pl.DataFrame, steps: int, model: PriceModel
) -> None:
    """Where an auction of one slot has no price, its highest bidder's model draws the outside bid.

    That model tells exchanges apart and has seen exploration, which the stored draw has not. But it
    takes all rivals for outside ones, so it serves only campaigns that mostly meet none of ours.
    """
    order, drawn = np.argsort(lots.member, kind="stable"), np.full(len(entries), np.nan)
    episodes = members.select(
        "folder", "day", "campaign_id", uncertain=DRAWS_ON_MODEL, wins_only=WINS_ONLY
    )
    for (*episode, uncertain, wins_only), part in zip(
        episodes.iter_rows(), parts_of(members), strict=True
    ):
        if uncertain:
            own = (
                entries[order[part]].with_columns(wins_only=wins_only).with_row_index("arrival", 1)
            )
            drawn[order[part]] = drawn_prices(model, own, steps, *episode)
    highest = lots.starts[:-1]
    missing = (lots.slots == 1) & ~entries["priced"].to_numpy()[highest] & ~np.isnan(drawn[highest])
    lots.outside[missing, 0] = drawn[highest[missing]]


def _shaded(
    members: pl.DataFrame, entries: pl.DataFrame, segment: Ints, shading: Shading
) -> Bidding:
    order = entries["member"].to_numpy().argsort(kind="stable")
    auctions: Auctions = auctions_of(members, entries[order].with_columns(arrival=0))
    bidding = apply_shading(members, 1, auctions._replace(segment=segment[order]), shading)
    back = order.argsort()
    return bidding._replace(
        max_bid=bidding.max_bid.copy(), curve=bidding.curve[back], position=bidding.position[back]
    )
