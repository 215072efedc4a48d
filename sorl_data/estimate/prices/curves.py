"""One campaign's chance of winning against the bid, by segment and band of value."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.estimate.prices.bounds import (
    BLOCKS,
    POINT,
    Bounds,
    Odds,
    draw_odds,
    expit,
    level_score,
    log_of,
    outbid_chance,
)
from sorl_data.estimate.prices.regression import STRETCH_SD, relative_value
from sorl_data.support.arrays import TINY, Floats, Ints

BANDS, KNOTS = 8, 96
# The quantiles of value at which bands end. They narrow toward the top, where a few auctions hold
# much of the value and lie far apart. Narrowing faster loses more in the broad bands at the bottom.
BAND_LIMITS = 1 - np.linspace(1, 0, BANDS + 1) ** 2
# In log-odds. It is wide, so that a day on which prices triple is believed.
_DAY_SD = 2.0
_LEVEL_SWEEPS, _MAX_LEVEL_STEP = 4, 1.5


class WinCurves(NamedTuple):
    """In a `PriceModel`, each field has a first axis of campaigns."""

    prices: Floats
    """Rising knots. A price on which auctions pile up has a second knot just below it."""
    odds: NDArray[np.float32]
    """(segments, bands, knots): the log-odds that the best rival bids at most the knot."""
    value_edges: Floats
    """An auction's band is the number of these that its value exceeds."""
    band_log_value: Floats
    value_elasticity: Floats
    """Of prices, within a band."""
    by_block: Floats
    """The log price level at each time of day."""
    slope: Floats
    """Of the log-odds in the log bid, at one price level. It holds beyond the knots."""
    sharpness: Floats
    """`odds` mixes cheap and dear hours and days. At one price level it is this much steeper."""
    log_slope_sd: Floats
    downstream_loss: Floats
    """By segment."""
    priced_auctions: Floats
    wins_only: Floats
    """1 if the logs hold no losses, so that the chance of winning is assumed."""

    def cells(self, bounds: Bounds) -> Ints:
        return np.asarray(bounds.segment * BANDS + self.value_edges.searchsorted(bounds.value))

    def share_below(self) -> Floats:
        """(segments, knots): the share of auctions whose best rival bids at most the knot."""
        return np.asarray(np.diff(BAND_LIMITS) @ expit(self.odds.astype(np.float64)))

    def win_chance(self, bounds: Bounds) -> Floats:
        """Of each logged bid on a usual day, knowing nothing of the outcomes."""
        cells = self.cells(bounds)
        odds = self._odds_at(bounds.log_bid, cells) - self._usual_shift(bounds, cells)
        enters = bounds.log_bid >= log_of(bounds.floor)
        return np.asarray(
            expit(odds / self.sharpness) * (1 - self.downstream_loss[bounds.segment]) * enters
        )

    def draw(self, bounds: Bounds, uniform: Floats) -> Floats:
        """A price for each auction of one day, which agrees with what the log shows of it.

        It is infinite for an auction that no bid wins, because it is lost downstream. `uniform`
        has two rows of random numbers.
        """
        cells, downstream_loss = self.cells(bounds), self.downstream_loss[bounds.segment]
        odds = Odds._make(
            self._odds_at(price, cells) for price in (bounds.low, bounds.high, bounds.log_bid)
        )
        shift = self._usual_shift(bounds, cells)
        shift += self._levels(bounds, odds.less(shift), downstream_loss)[bounds.block]
        odds = odds.less(shift)
        rival = self._price_at(draw_odds(odds, uniform[0]) + shift, cells)
        price, bid = np.maximum(rival, bounds.floor), np.exp(bounds.log_bid)
        price = np.where(
            bounds.won, np.minimum(price, bid * (1 - POINT)), np.maximum(price, bid * (1 + POINT))
        )
        passes = np.where(
            bounds.priced,
            ~bounds.lost_downstream * (1 - downstream_loss),
            outbid_chance(bounds, expit(odds.low), downstream_loss),
        )
        price = np.where(bounds.priced, bounds.price, price)
        return np.where(bounds.won | (uniform[1] < passes), price, np.inf)

    def _usual_shift(self, bounds: Bounds, cells: Ints) -> Floats:
        within_band = relative_value(log_of(bounds.value), self.band_log_value[cells % BANDS])
        return self.slope * (self.value_elasticity * within_band + self.by_block[bounds.block])

    def _levels(self, bounds: Bounds, odds: Odds, downstream_loss: Floats) -> Floats:
        """By how much each stretch of this day was dearer than usual, in log-odds."""
        day, stretches, variance = 0.0, np.zeros(BLOCKS), (self.slope * STRETCH_SD) ** 2
        for _ in range(_LEVEL_SWEEPS):
            now = odds.less((day + stretches)[bounds.block])
            score, information = (
                np.bincount(bounds.block, part, BLOCKS)
                for part in level_score(bounds, now, downstream_loss)
            )
            evidence, kept = (
                information * (day + stretches) + score,
                1 / (1 + information * variance),
            )
            wanted = evidence @ kept / (information @ kept + _DAY_SD**-2)
            day += float(np.clip(wanted - day, -_MAX_LEVEL_STEP, _MAX_LEVEL_STEP))
            own = kept * variance * (evidence - information * wanted)
            stretches += np.clip(own - stretches, -_MAX_LEVEL_STEP, _MAX_LEVEL_STEP)
        return day + stretches

    def _odds_at(self, log_price: Floats, cells: Ints) -> Floats:
        knots = np.log(self.prices)
        position = np.interp(log_price, knots, np.arange(KNOTS))
        knot = np.minimum(position.astype(np.int64), KNOTS - 2)
        low, high = (self.odds.take(cells * KNOTS + knot + side) for side in (0, 1))
        beyond = log_price - np.clip(log_price, knots[0], knots[-1])
        inside = low + (position - knot) * (high - low)
        return np.asarray(self.sharpness * inside + self.slope * beyond)

    def _price_at(self, odds: Floats, cells: Ints) -> Floats:
        """The inverse of `_odds_at`."""
        table = self.sharpness * self.odds.reshape(-1, KNOTS).astype(np.float64)
        inside = np.clip(odds, table[cells, 0], table[cells, -1])
        # With the cells' curves stacked one above another, one search serves them all.
        lift = (np.ptp(table) + 1) * np.arange(len(table))
        found = (table + lift[:, None]).ravel().searchsorted(inside + lift[cells])
        knot = np.clip(found - cells * KNOTS, 1, KNOTS - 1)
        low, high = table[cells, knot - 1], table[cells, knot]
        width = np.diff(np.log(self.prices))[knot - 1]
        below = (high - inside) / (high - low + TINY) * width * (width > 4 * POINT)
        return np.asarray(self.prices[knot] * np.exp((odds - inside) / self.slope - below))
