"""A campaign in a market of returning customers, whose ads linger and tire. A round is a day."""

from collections.abc import Callable
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sorl_data.bidding.impact_planner import state_after, win_and_loss_rates
from sorl_data.market import Bidder
from sorl_data.research.impact.environments import Environment, draw_prices
from sorl_data.serving import StepStats
from sorl_data.support.arrays import Flags, Floats

Valuer = Callable[[Floats, list[Flags], float], Floats]
"""Each auction's value, from its context, its customer's ads so far and the step's multiplier."""


class MarketDay(NamedTuple):
    impressions: pa.Table
    steps: list[StepStats]
    conversions: float
    """Expected, over every customer in the market, given the ads that they were shown."""
    conversions_with_no_ads: float


class CustomerMarket:
    """Each day brings new customers, and one auction for everyone whose journey is not over.

    Two markets with one seed have the same customers, prices and times.
    """

    def __init__(self, world: Environment, seed: int, daily_customers: int, steps: int) -> None:
        self._world, self._cohort, self._steps = world, daily_customers, steps
        self._rng = np.random.default_rng([seed, 6])
        self._round = np.repeat(np.arange(world.horizon), daily_customers)
        self._contexts = world.contexts(len(self._round), self._rng)
        self._shown = np.zeros((len(self._round), world.horizon), dtype=np.bool_)

    def run_day(
        self, day: date, campaign_id: str, budget: float, bidder: Bidder, valuer: Valuer
    ) -> MarketDay:
        count = len(self._round)
        truth = self._world.outlook(self._contexts)
        prices = draw_prices(truth, self._rng)[np.arange(count), self._round]
        values, bids = np.zeros((2, count))
        won = np.zeros(count, dtype=np.bool_)
        seconds = np.empty(count, dtype=np.int64)
        steps: list[StepStats] = []
        money = budget
        for step, rows in enumerate(np.array_split(self._rng.permutation(count), self._steps)):
            decision = bidder.decide(
                campaign_id=campaign_id, day=day, budget=budget, history=steps, explore=False
            )
            histories = [self._shown[row, : self._round[row]] for row in rows]
            values[rows] = valuer(self._contexts[rows], histories, decision.multiplier)
            for row in rows:
                bids[row] = min(decision.multiplier * values[row], money)
                won[row] = bids[row] >= prices[row]
                money -= prices[row] * won[row]
            seconds[rows] = (step + np.arange(len(rows)) / len(rows)) * 86_400 / self._steps
            wins = rows[won[rows]]
            steps.append(
                StepStats(
                    decision.multiplier,
                    len(rows),
                    values[rows].sum(),
                    len(wins),
                    values[wins].sum(),
                    prices[wins].sum(),
                    prices[rows].mean(),
                )
            )
        impressions = pa.table(
            {
                "ts": np.datetime64(day, "s") + seconds,
                "campaign_id": [campaign_id] * count,
                "value": values,
                "bid": bids,
                "market_price": prices,
                "won": won,
                "cost": prices * won,
            }
        )
        conversions = self._conversions(won)
        self._next_day(won)
        return MarketDay(impressions, steps, conversions, float(truth.rates[:, 0].sum()))

    def _conversions(self, won: Flags) -> float:
        total = 0.0
        for round_index in range(self._world.horizon):
            rows = self._round == round_index
            if_won, if_lost = win_and_loss_rates(
                self._world.outlook(self._contexts[rows]), round_index
            )
            state = state_after(self._shown[rows, :round_index])
            total += np.where(won[rows, None], if_won, if_lost)[np.arange(len(state)), state].sum()
        return float(total)

    def _next_day(self, won: Flags) -> None:
        """Everyone moves on a round, and newcomers take the places of those who have finished."""
        self._shown[np.arange(len(won)), self._round] = won
        self._round = (self._round + 1) % self._world.horizon
        new = self._round == 0
        self._contexts[new] = self._world.contexts(self._cohort, self._rng)
        self._shown[new] = False
