"""Plays hard days auction by auction, through `sorl_data.serving.Bidder`."""

import heapq
from collections.abc import Sequence
from datetime import UTC, datetime, time, tzinfo
from itertools import count
from typing import Any

import numpy as np

from sorl_data.market.hard_day import DAY_SECONDS, HardDay, Met, Outcome, joined
from sorl_data.serving import Bidder


def play_by_auction(
    bidders: Sequence[Bidder], days: Sequence[HardDay], zone: tzinfo = UTC
) -> Outcome:
    """Plays the days in turn, dealing the auctions at random among the replicas in `bidders`.

    Nothing but the bidders stops a campaign, so the outcome has its true overspend. A loss notice
    comes at once, and only where the market reports the price. Behind a first stage, rivals play
    on as if we had bid in every auction that we reached. `zone` is that of the bidders' policy.
    """
    exchange, outcomes = _Exchange(bidders, days[0].campaign_ids), []
    for day in days:
        midnight = datetime.combine(day.day, time(), zone).timestamp()
        day.live.money_left[:] = np.inf
        spend, value, bought = np.zeros((3, len(day.campaign_ids)))
        while day.step < day.steps:
            scale, budget = day.value_scale, day.budget
            multipliers = exchange.begin(day, midnight + day.step * DAY_SECONDS / day.steps)
            met = day.play(np.array(multipliers))
            for row, worth, cost in exchange.run(met, midnight) if met else ():
                bought[row] += (cost := cost / day.trouble.price_scale)
                if spend[row] + cost <= budget[row] * (1 + 1e-12):
                    spend[row] += cost
                    value[row] += worth / scale
        outcomes.append(day.outcome(spend, value, np.maximum(bought - day.budget, 0.0)))
    return joined(outcomes)


class _Exchange:
    def __init__(self, bidders: Sequence[Bidder], campaign_ids: Sequence[str]) -> None:
        self._bidders, self._names = bidders, campaign_ids
        # By campaign, a heap of when a notice comes, its auction, replica, cost and price.
        self._notices: list[list[tuple[float, int, int, float, float | None]]]
        self._notices = [[] for _ in campaign_ids]
        self._ids, self._random = count(), np.random.default_rng(0)

    def begin(self, day: HardDay, now: float) -> list[float]:
        """Gives the step's terms, and returns the multipliers that a first stage ranks by."""
        terms, multipliers = day.terms(), []
        for row, name in enumerate(self._names):
            self._deliver(row, now)
            own: dict[str, Any] = {term: float(each[row]) for term, each in terms.items()}
            for bidder in self._bidders:
                bidder.set_terms(name, explore=False, **own)
                decision = bidder.decision(name, now)
            multipliers.append(decision.multiplier if decision else 0.0)
        return multipliers

    def run(self, met: Met, midnight: float) -> list[tuple[int, float, float]]:
        """Returns each win's campaign, value and cost."""
        replicas = self._random.integers(len(self._bidders), size=len(met.time))
        columns = (replicas, midnight + met.time, midnight + met.heard, *met.auctions[:-2])
        wins = []
        for auction in zip(*(column.tolist() for column in columns), strict=True):
            replica, now, heard, row, value, price, floor, first, place, blocked, told = auction
            self._deliver(row, now)
            bidder, name, number = self._bidders[replica], self._names[row], next(self._ids)
            kind = "first_price" if first else "second_price"
            bid = bidder.bid(name, number, value, now, kind, floor, {"x_exchange": place})
            if bid and bid >= price and not blocked:
                cost = bid if first else price
                wins.append((row, value, cost))
                notice = heard, number, replica, cost, price if told[1] else None
                if heard < np.inf:
                    heapq.heappush(self._notices[row], notice)
            elif bid and told[0]:
                bidder.lost(name, number, price)
        return wins

    def _deliver(self, row: int, now: float) -> None:
        notices = self._notices[row]
        while notices and notices[0][0] <= now:
            _, number, replica, cost, price = heapq.heappop(notices)
            self._bidders[replica].won(self._names[row], number, cost, price)
