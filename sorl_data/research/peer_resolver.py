"""The re-solver that an engineer would write in an afternoon, as a peer for our policies.

It shares no code with them: it reads raw logs, and bids in the market as any bidder does. From
past priced auctions it tabulates a usual day's spend by step and multiplier, for weekdays and for
weekends. At each step it scales that table by today's spend over the expected spend, and takes
the one multiplier that spends what is left. It knows nothing of CPA targets.
"""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.market.bidders import BidderDecision, PlainDecision
from sorl_data.serving import StepStats
from sorl_data.support.arrays import Floats

# The recipe's own constants, which were not tuned here.
_FADING_STEPS, _PRIOR_SHARE_OF_DAY, _VALUE_BANDS = 16, 0.03, 8
# The grids' sizes are chosen by hand.
_LOG_MULTIPLIERS = np.linspace(-2.0, 5.0, 71)
_BID_CHOICES, _WORTHS = 200, 2_000
# In logs. On real logs a few auctions are worth thousands of times any price.
_REACH_ABOVE_PRICES = 8.0
_MIN_SPEND = 1e-12


class PeerResolver:
    """`impressions` are past logs with at least some prices. With `shading`, it shades too."""

    def __init__(self, impressions: pl.DataFrame, steps: int, shading: bool = False) -> None:
        self.policy_id = "peer-resolver" + "-shading" * shading
        logs = _weighted(impressions, steps).partition_by("campaign_id", as_dict=True)
        self._campaigns = {name: _Campaign(own, steps, shading) for (name,), own in logs.items()}

    def decide(
        self,
        *,
        campaign_id: str,
        day: date,
        budget: float,
        history: Sequence[StepStats],
        explore: bool = False,
        cpa_target: float | None = None,
    ) -> BidderDecision:
        left = max(budget - sum(step.spend for step in history), 0.0)
        multiplier = self._campaigns[campaign_id].solve(day.weekday() >= 5, history, budget, left)
        return PlainDecision(
            day, campaign_id, len(history), self.policy_id, budget, left, multiplier
        )

    def bids(
        self, decision: PlainDecision, values: Floats, auction_type: NDArray[np.str_], **_: Any
    ) -> Floats:
        campaign = self._campaigns[decision.campaign_id]
        return campaign.bids(decision.multiplier, values, auction_type == "first_price")


class _Campaign:
    def __init__(self, log: pl.DataFrame, steps: int, shading: bool) -> None:
        priced = log.drop_nulls("price")
        value, price, weight, first, cell = (
            priced[name].to_numpy() for name in ("value", "price", "weight", "first_price", "cell")
        )
        self._shader = _Shader(value, price, weight) if shading else None
        usual = np.nanmedian((log["bid"] / log["value"]).to_numpy())
        self._log_multipliers = np.log(usual) + _LOG_MULTIPLIERS

        spend: Floats = np.empty((2 * steps, len(_LOG_MULTIPLIERS)))
        for column, multiplier in enumerate(np.exp(self._log_multipliers)):
            bid = self.bids(multiplier, value, first)
            cost = (bid >= price) * np.where(first, bid, price)
            spend[:, column] = np.bincount(cell, cost * weight, 2 * steps)
        # A day says nothing of the step in which its log ends early, nor of those after it. Where
        # no day of the kind is left, any day stands in, and failing that the mean step.
        days = np.bincount(log.unique(["day", "cell"])["cell"], minlength=2 * steps)
        spend, days = spend.reshape(2, steps, -1), days.reshape(2, steps, 1)
        any_day = _mean(spend.sum(axis=0), days.sum(axis=0), spend.sum(axis=(0, 1)) / days.sum())
        self._spend = _mean(spend, days, any_day)
        self._rest = self._spend[:, ::-1].cumsum(axis=1)[:, ::-1]

    def bids(self, multiplier: float, values: Floats, first_price: NDArray[np.bool_]) -> Floats:
        worth = multiplier * values
        return np.where(first_price, self._shader(worth, values), worth) if self._shader else worth

    def solve(
        self, weekend: bool, history: Sequence[StepStats], budget: float, left: float
    ) -> float:
        grid, step, scale = self._log_multipliers, len(history), 1.0
        if history:
            bid, spent = np.array([(past.multiplier, past.spend) for past in history]).T
            place = np.interp(np.log(bid), grid, np.arange(len(grid)))
            below = np.minimum(place.astype(int), len(grid) - 2)
            low, high = (self._spend[int(weekend), np.arange(step), below + up] for up in (0, 1))
            expected = low + (place - below) * (high - low)
            fading = np.exp(-np.arange(step)[::-1] / _FADING_STEPS)
            prior = _PRIOR_SHARE_OF_DAY * budget
            scale = (fading @ spent + prior) / (fading @ expected + prior)
        rest = np.maximum.accumulate(np.maximum(scale * self._rest[int(weekend), step], _MIN_SPEND))
        return float(np.exp(np.interp(np.log(max(left, _MIN_SPEND)), np.log(rest), grid)))


class _Shader:
    """The bid that maximises (worth − bid) × P(win), going by past prices in bands of value."""

    def __init__(self, value: Floats, price: Floats, weight: Floats) -> None:
        self._edges = np.quantile(value, np.arange(1, _VALUE_BANDS) / _VALUE_BANDS)
        low, high = np.log(np.quantile(price[price > 0], [0.001, 0.999]))
        self._low, self._spacing = low, (high + _REACH_ABOVE_PRICES - low) / (_WORTHS - 1)
        worths = np.exp(low + self._spacing * np.arange(_WORTHS))
        self._best = np.tile(worths, (_VALUE_BANDS, 1))
        bands = np.searchsorted(self._edges, value)
        for band in np.unique(bands):
            order = np.flatnonzero(bands == band)[np.argsort(price[bands == band])]
            prices, wins = price[order], weight[order].cumsum()
            choices = np.quantile(prices, np.linspace(0, 1, _BID_CHOICES) ** 2, method="lower")
            chance = wins[np.searchsorted(prices, choices, side="right") - 1]
            self._best[band] = choices[((worths[:, None] - choices) * chance).argmax(axis=1)]

    def __call__(self, worth: Floats, value: Floats) -> Floats:
        place = (np.log(np.maximum(worth, _MIN_SPEND)) - self._low) / self._spacing
        best = self._best[
            np.searchsorted(self._edges, value), place.clip(0, _WORTHS - 1).astype(int)
        ]
        return np.asarray(np.minimum(best, worth))


def _mean(total: Floats, count: NDArray[np.intp], otherwise: Floats) -> Floats:
    return np.where(count > 0, total / np.maximum(count, 1), otherwise)


def _weighted(impressions: pl.DataFrame, steps: int) -> pl.DataFrame:
    """Each priced auction stands for those of its exchange and outcome that have no price.

    Without that, an exchange that reports its winners' prices more readily would mislead it.
    """
    exchange = ["x_exchange"] if "x_exchange" in impressions.columns else []
    won, ts, cell = pl.col("won"), pl.col("ts"), pl.col("cell")
    paid_the_bid = (pl.col("cost") == pl.col("bid")).filter(won).mean()
    second_of_day = (ts - ts.dt.truncate("1d")).dt.total_seconds()
    return (
        impressions.with_columns(
            first_price=paid_the_bid.over("campaign_id", *exchange).fill_null(1) > 0.5,
            day=ts.dt.date(),
            cell=second_of_day * steps // 86_400 + steps * (ts.dt.weekday() > 5).cast(pl.Int64),
        )
        .with_columns(
            price=pl.coalesce("market_price", pl.when(won & ~pl.col("first_price")).then("cost"))
        )
        .filter((cell < cell.max().over("campaign_id", "day")) | (cell % steps == steps - 1))
        .with_columns(weight=(pl.len() / pl.count("price")).over("campaign_id", "won", *exchange))
    )
