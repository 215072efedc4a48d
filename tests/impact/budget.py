"""Holding a budget by charging 1 + λ for each unit spent, found offline or paced online."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from sorl_data.bidding.impact_planner import Outlook, plan
from sorl_data.errors import SorlError
from sorl_data.research.impact.environments import play
from sorl_data.research.impact.online import Arrivals
from sorl_data.support.arrays import Floats
from sorl_data.support.progress import track

_PACING_GAIN = 0.01


def expected_outcome(outlook: Outlook, max_bid: float, shadow_price: float) -> tuple[float, float]:
    """Conversions and spend per customer, under the plan for that λ."""
    planned = plan(outlook, max_bid, 1 / (1 + shadow_price))
    conversions = plan(outlook, multiplier=np.inf, bids=planned.bids).profit.mean()
    return float(conversions), float((conversions - planned.profit.mean()) / (1 + shadow_price))


def shadow_price_for(outlook: Outlook, max_bid: float, spend_per_customer: float) -> float:
    """The least λ ≥ 0 whose plan is expected to spend no more than that."""
    if not spend_per_customer > 0:
        raise SorlError("The budget must be above zero.")

    def excess(shadow_price: float) -> float:
        return expected_outcome(outlook, max_bid, shadow_price)[1] - spend_per_customer

    if excess(0.0) <= 0:
        return 0.0
    high = 1.0
    while excess(high) > 0:
        high *= 4
    return float(brentq(excess, 0.0, high, rtol=1e-6))


class PacedDays(NamedTuple):
    """(days, runs) arrays."""

    spend: Floats
    conversions: Floats
    """Expected, given the auctions that were won."""


def pace(arrivals: Arrivals, daily_budget: float, daily_customers: int) -> PacedDays:
    """Bids on the true parameters, steering λ after each customer and keeping it overnight."""
    runs = len(arrivals.seeds)
    days = len(arrivals.prices) // daily_customers
    truths = arrivals.truth_by_customer()
    charge = np.ones(runs)
    money, conversions = np.full((days, runs), daily_budget), np.zeros((days, runs))
    for day in track(range(days), "Days"):
        for served in range(daily_customers):
            customer = day * daily_customers + served
            target = money[day] / (daily_customers - served)
            bids = plan(truths[customer], arrivals.max_bid, 1 / charge[:, None]).bids
            rounds = play(bids, arrivals.prices[customer], money[day])
            spent = rounds.spend
            money[day] -= spent
            conversions[day] += rounds.rates(truths[customer]).sum(axis=1)
            miss = (spent - target) / (daily_budget / daily_customers)
            charge = np.maximum(charge * np.exp(_PACING_GAIN * miss), 1.0)
    return PacedDays(daily_budget - money, conversions)
