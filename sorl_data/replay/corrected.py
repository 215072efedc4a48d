"""The replay, corrected for what a log leaves out.

- A first auction stage lets more auctions through as the multiplier rises. The outcome is scaled
  by (multiplier / logged multiplier) to a measured power: see `response`.
- A log of wins alone shows nothing above its bids. Spend goes on rising there as
  it did just below them, and the extra value is bought between the two multipliers.
- A campaign that ran out of money logs nothing more, so its earlier steps are replayed in reverse
  order. If its log ends at step 30, then step 31 has the auctions of step 29, and 32 those of 28.
  Steps that are nearer to midnight get the morning's instead: the last step has those of step 0.

With none of the three in the log, this is the exact replay.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.bidding.history import (
    AUCTIONS,
    MULTIPLIER,
    SPEND,
    VALUE_OFFERED,
    VALUE_WON,
)
from sorl_data.datasets.schedules import open_shares
from sorl_data.estimate.response import Response
from sorl_data.replay import landscapes
from sorl_data.replay.exact import COVERED_VALUE, ExactReplay, step_stats
from sorl_data.support.arrays import TINY, Floats, Ints, clip

REACH = 0.7
"""No correction is carried further than this, in logs, from the logged multiplier."""

# `REACH` and these were chosen by hand on the simulated markets.
# Above a log of wins, spend rises as it did over this span below its bids, and at most this fast.
_BELOW, _STEEPEST_CENSORED = 0.3, 4.0
# For this long after a log ends, its own last steps are the best stand-ins.
_NEARBY_SHARE_OF_DAY = 1 / 8

_EPISODES_IN_CACHE = 8


def within_reach(shift: Floats) -> Floats:
    return clip(shift, -REACH, REACH)


def with_closing_steps(catalog: pl.DataFrame, steps: int) -> pl.DataFrame:
    """Adds the last step that each log shows, and the last at which its campaign could bid.

    One that states no hours still keeps some if it always opens late, or has stopped at its latest
    with money left. Any other that stops early has run dry.
    """
    ran_dry, last = pl.col("end_reason") == "budget_spent", pl.col("last_seen_step")
    opens_late = pl.col("first_step").min() > steps // 24
    keeps_hours = opens_late | (~ran_dry & (last == last.max())).any()
    closing = pl.when(keeps_hours).then(last.max()).otherwise(steps - 1)
    # Bids logged after the money is gone show nothing, unless their prices are logged too.
    seen = (
        pl.when(ran_dry & pl.col("censored")).then("last_paid_step").fill_null(pl.col("last_step"))
    )
    last_open = steps - 1 - (open_shares(catalog, steps)[:, ::-1] > 0).argmax(axis=1)
    return (
        catalog.with_columns(last_seen_step=seen, last_open=last_open)
        .with_columns(closing_step=pl.min_horizontal(closing.over("campaign_id"), "last_open"))
        .drop("last_open")
    )


class CorrectedReplay:
    def __init__(self, exact: ExactReplay, response: Response) -> None:
        self.episodes = episodes = exact.episodes
        self.response = response
        self._exact = exact
        self.source_step = _source_steps(episodes.table, episodes.steps)
        rows = np.arange(len(episodes))[:, None]
        self.logged = episodes.logged[rows, self.source_step]
        self._multiplier = np.nan_to_num(self.logged[..., MULTIPLIER])
        self._first_price = episodes.column("first_price") > 0
        self.best_multipliers = exact.best_multipliers
        self._censored_slope = censored = episodes.column("censored")
        if censored.any():
            self._censored_slope = censored * self._slope_below_the_bids()
        # The experiment on a censored log only measures the response below its bids.
        self._tested = np.exp(response.tested_span * (1 - episodes.column("censored")))
        bid_value = (self._multiplier * self.logged[..., VALUE_WON]).sum(axis=1)
        self._cost_ratio = np.minimum(self.logged[..., SPEND].sum(axis=1) / (bid_value + TINY), 1)

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        won = self.outcomes(rows, step, multiplier, money_left)
        stats = step_stats(self.logged[rows, step], multiplier, won)
        reach = self.volume_scale(rows, step, multiplier)
        stats[:, AUCTIONS] *= reach
        stats[:, VALUE_OFFERED] *= reach

        # A win's cost is at most multiplier * value, whatever the auctions beyond the log were.
        tested = self._multiplier[rows, step] * self._tested[rows]
        seen = np.where(self.source_step[rows, step] == step, tested, -1.0)
        inside = self._exact.outcomes(rows, step, seen)
        spend_scale, value_scale = self._scales(rows, self._shift(rows, step, tested))
        inside[:, landscapes.SPEND] *= spend_scale
        inside[:, landscapes.VALUE] *= value_scale
        beyond = stats[:, SPEND] - inside[:, landscapes.SPEND]
        at_worst = inside[:, landscapes.VALUE] + beyond / np.maximum(multiplier, TINY)
        uncovered = (multiplier > seen) & (beyond > 0)
        stats[uncovered, COVERED_VALUE] = np.minimum(stats[:, VALUE_WON], at_worst)[uncovered]
        return stats

    def outcomes(
        self, rows: Ints, steps: Ints | int, multiplier: Floats, money_left: Floats | None = None
    ) -> Floats:
        shift = self._shift(rows, steps, multiplier)
        spend_scale, value_scale = self._scales(rows, shift)
        left = None if money_left is None else money_left / spend_scale
        won = self._exact.outcomes(rows, self.source_step[rows, steps], multiplier, left)
        scales = [value_scale] * 4
        scales[landscapes.SPEND] = spend_scale
        return np.asarray(won * np.stack(scales, axis=1))

    def curves(self, multipliers: Floats) -> NDArray[np.float32]:
        """(episodes, steps, knots, [WINS, SPEND, VALUE]) at rising (episodes, knots) multipliers.

        It is `outcomes` with endless money.
        """
        curves = np.empty((*self.source_step.shape, multipliers.shape[1], 3), dtype=np.float32)
        log_knots, log_logged = np.log(multipliers + TINY), np.log(self._multiplier + TINY)
        for start in range(0, len(curves), _EPISODES_IN_CACHE):
            part = slice(start, start + _EPISODES_IN_CACHE)
            rows = np.arange(len(curves))[part]
            # In single precision, which is all that the curves keep, `exp` is several times faster.
            shift = (log_knots[part, None] - log_logged[part, :, None]).astype(np.float32)
            scales = self._scales(rows[:, None, None], shift)
            steps = self.source_step[part]
            self._exact.fill_curves(rows, steps, multipliers[part], scales, curves[part])
        return curves

    def scales(self, rows: Ints, step: int, multiplier: Floats) -> tuple[Floats, Floats]:
        """By how much spend and value exceed the exact replay's at these multipliers."""
        return self._scales(rows, self._shift(rows, step, multiplier))

    def volume_scale(self, rows: Ints, steps: Ints | int, multiplier: Floats) -> Floats:
        return np.exp(self.response.volume * within_reach(self._shift(rows, steps, multiplier)))

    def _shift(self, rows: Ints, steps: Ints | int, multiplier: Floats) -> Floats:
        return np.asarray(np.log((multiplier + TINY) / (self._multiplier[rows, steps] + TINY)))

    def _scales(self, rows: Ints, shift: NDArray[Any]) -> tuple[Floats, Floats]:
        """By how much spend and value exceed the exact replay's."""
        first_price, slope = self._first_price[rows], self._censored_slope[rows]
        shift = within_reach(shift)
        spend: Floats = np.exp(self.response.spend * shift)
        power = np.where(first_price, self.response.spend, self.response.value)
        value: Floats = np.exp(power.astype(shift.dtype) * shift)
        if not slope.any():
            return spend, value
        above = np.maximum(shift, 0)
        unseen = np.expm1(slope * above)
        unseen_value = np.where(
            first_price, unseen, unseen * self._cost_ratio[rows] * np.exp(-above / 2)
        )
        return spend * (1 + unseen), value * (1 + unseen_value)

    def _slope_below_the_bids(self) -> Floats:
        rows = np.repeat(np.arange(len(self.episodes)), self.episodes.steps)
        # At first price the exact replay already raises the cost of each win with the bid.
        column = np.where(self._first_price[rows], landscapes.VALUE, landscapes.SPEND)

        def total(scale: float) -> Floats:
            multiplier = scale * self._multiplier.ravel()
            won = self._exact.outcomes(rows, self.source_step.ravel(), multiplier)
            return np.asarray(np.bincount(rows, won[np.arange(len(rows)), column]) + TINY)

        slope = np.log(total(1) / total(np.exp(-_BELOW))) / _BELOW
        return np.asarray(np.minimum(slope, _STEEPEST_CENSORED), dtype=np.float64)


def _source_steps(table: pl.DataFrame, steps: int) -> Ints:
    """(episodes, steps): the logged step that stands for each step."""
    step = np.arange(steps)
    last = table["last_seen_step"].to_numpy()[:, None]
    closing = table["closing_step"].to_numpy()[:, None]
    ran_dry = (table["end_reason"] == "budget_spent").to_numpy()[:, None]
    # The last logged step was itself cut short, so the reversed steps start before it.
    earlier = np.maximum(last - 1 - (step - last - 1) % np.maximum(last, 1), 0)
    # Traffic goes on across midnight, so the morning says more of the late evening than noon does.
    to_midnight = steps - 1 - step
    is_evening = (step - last > np.maximum(to_midnight, _NEARBY_SHARE_OF_DAY * steps)) & (
        closing == steps - 1
    )
    earlier = np.where(is_evening & (to_midnight < last), to_midnight, earlier)
    missed = ran_dry & (step > last) & (step <= closing) & (open_shares(table, steps) > 0)
    return np.where(missed, earlier, step).astype(np.int64)
