"""What each logged auction says about the best rival's bid."""

from typing import NamedTuple

import numpy as np
import polars as pl

from sorl_data.bidding.shading import Segments
from sorl_data.support.arrays import TINY, Flags, Floats, Ints

BLOCKS = 12
"""The day is cut into this many stretches, each with a price level of its own."""
UNBOUNDED = 230.0
"""Stands for an infinite log price. It is finite so that differences are never NaN."""
POINT = 1e-9
"""An exact price is an interval of this width in logs, so a pile on one price has a place."""

# A log of wins alone cannot show how often its bids lose. One win in five is assumed, which is
# about the rate in iPinYou's 2013 logs.
_UNLOGGED_LOSSES_PER_WIN = 4.0


class Bounds(NamedTuple):
    """Arrays have an entry for each auction. The best rival's log bid lies in (`low`, `high`]."""

    value: Floats
    log_bid: Floats
    floor: Floats
    price: Floats
    """NaN where it is not known."""
    low: Floats
    high: Floats
    won: Flags
    first_price: Flags
    block: Ints
    segment: Ints
    unlogged_losses: Floats
    """How many losses at the same bid the row stands for, in a log of wins alone."""

    @classmethod
    def of(cls, auctions: pl.DataFrame, steps: int, segments: Segments) -> "Bounds":
        """From rows of the `auctions` table, with their episode's `wins_only`."""
        value, bid, floor, won, priced, first_price = (
            auctions[name].to_numpy()
            for name in ("value", "bid", "floor", "won", "priced", "first_price")
        )
        price = np.where(priced, auctions["market_price"].to_numpy(), np.nan)
        log_bid, log_price = log_of(bid), log_of(np.fmax(price, floor))
        above_floor = price > floor * (1 + POINT)
        outbid = ~priced & ~won & (bid >= floor)
        low = np.where(above_floor, log_price - 2 * POINT, np.where(outbid, log_bid, -UNBOUNDED))
        high = np.where(priced, log_price, np.where(won, log_bid, UNBOUNDED))
        return cls(
            *(value, log_bid, floor, price, low, high, won, first_price),
            block=auctions["step"].to_numpy().astype(np.int64) * BLOCKS // steps,
            segment=segments_of(auctions, segments),
            unlogged_losses=_UNLOGGED_LOSSES_PER_WIN * (auctions["wins_only"].to_numpy() & won),
        )

    def take(self, rows: Ints | slice) -> "Bounds":
        return Bounds._make(column[rows] for column in self)

    @property
    def priced(self) -> Flags:
        return np.isfinite(self.price)

    @property
    def free(self) -> Flags:
        """The price is 0 and there is no floor, so no rival bid, and the price has no logarithm."""
        return self.high <= -UNBOUNDED

    @property
    def exact(self) -> Flags:
        """The best rival's bid is known, and not only bounded."""
        return (self.high - self.low < 1) & ~self.free

    @property
    def lost_downstream(self) -> Flags:
        """The bid beat the reported price, and still lost."""
        return ~self.won & (self.log_bid > log_of(self.price) + POINT)


class Odds(NamedTuple):
    """The log-odds that the best rival bid at most a row's `low`, `high` and own bid."""

    low: Floats
    high: Floats
    bid: Floats

    def less(self, shift: Floats) -> "Odds":
        """The same with prices higher by `shift`, which is in log-odds."""
        return Odds(self.low - shift, self.high - shift, self.bid - shift)


def expit(odds: Floats) -> Floats:
    """The chance for these log-odds. Loading SciPy for it would slow every query."""
    return np.asarray(1 / (1 + np.exp(np.minimum(-odds, 700.0))))


def log_of(amounts: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(amounts, TINY)))


def segments_of(auctions: pl.DataFrame, segments: Segments) -> Ints:
    """`Segments.of` for a frame, where comparing text is far faster than in numpy."""
    found = pl.lit(len(segments.levels), pl.Int64)
    for number, level in enumerate(segments.levels):
        same = (pl.col(name) == text for name, text in zip(segments.columns, level, strict=True))
        found = pl.when(*same).then(number).otherwise(found)
    return auctions.with_columns(segment=found)["segment"].to_numpy()


def outbid_chance(bounds: Bounds, below_bid: Floats, downstream_loss: Floats) -> Floats:
    """For an unpriced loss, the chance that it was not fated to be lost downstream anyway."""
    passed = 1 - downstream_loss
    chance = passed * (1 - below_bid) / (1 - passed * below_bid + TINY)
    return np.where(bounds.high < UNBOUNDED, 1.0, chance)


def level_score(bounds: Bounds, odds: Odds, downstream_loss: Floats) -> tuple[Floats, Floats]:
    """Each row's score and information for a rise of the price level, in log-odds."""
    low, high = expit(odds.low), expit(odds.high)
    score, information = low + high - 1, low * (1 - low) + high * (1 - high)
    if downstream_loss.any():
        score *= outbid_chance(bounds, low, downstream_loss)
    if bounds.unlogged_losses.any():
        below_bid = expit(odds.bid)
        score += bounds.unlogged_losses * below_bid
        information += bounds.unlogged_losses * below_bid * (1 - below_bid)
    return score, information


def draw_odds(odds: Odds, uniform: Floats) -> Floats:
    """The log-odds of a rival's bid drawn between each row's bounds."""
    # Both tails are mixed apart, so that neither is lost to rounding near a chance of 1.
    below = expit(odds.low) * (1 - uniform) + expit(odds.high) * uniform
    above = expit(-odds.low) * (1 - uniform) + expit(-odds.high) * uniform
    return np.asarray(np.clip(log_of(below) - log_of(above), odds.low, odds.high))


BOUND_COLUMNS = ("step", "value", "bid", "floor", "won", "priced", "first_price", "market_price")
