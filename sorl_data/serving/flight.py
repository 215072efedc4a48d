"""A flight's terms as a bidder gives them, and the budget that they leave for today."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from sorl_data.bidding.belief import Belief
from sorl_data.bidding.flights import day_so_far, plan_budget
from sorl_data.bidding.profiles import Profiles
from sorl_data.serving import requests
from sorl_data.serving.errors import RequestError
from sorl_data.support.arrays import Floats


@dataclass(frozen=True)
class Flight:
    """One budget from a first day to a last. Pass it to `decide` in place of a day's budget."""

    start_day: date
    end_day: date
    """The last day on which it may spend."""
    budget: float
    """For the whole flight."""
    spent_before_today: float
    daily_cap: float | None = None


def opening_budget(flight: Flight, campaign_id: str, day: date, profile: Profiles) -> float:
    """The budget of `day` as it is planned at midnight."""
    return _plan(flight, campaign_id, day, profile.weekly_spend)


def budget_today(
    flight: Flight, campaign_id: str, day: date, belief: Belief, step: int, profile: Profiles
) -> float:
    """The budget of the whole of `day`, planned with the `belief` after its first `step` steps."""
    return _plan(flight, campaign_id, day, profile.weekly_spend, *day_so_far(belief, step, profile))


def even_budget(flight: Flight, campaign_id: str, day: date) -> float:
    """The budget of `day` where nothing is known of the campaign: the same for each day left."""
    return _plan(flight, campaign_id, day, np.ones(7))


def _plan(flight: Flight, campaign_id: str, day: date, weekly_spend: Floats, *so_far: Any) -> float:
    first, today, last = map(requests.epoch_day, (flight.start_day, day, flight.end_day))
    if last < first:
        raise RequestError(f"Campaign {campaign_id!r}: the flight ends before it starts.")
    budget = requests.amount("the flight's budget", flight.budget, campaign_id)
    spent = requests.amount("spent_before_today", flight.spent_before_today, campaign_id)
    daily_cap = requests.cap("daily_cap", flight.daily_cap, campaign_id)
    days_left = last - today + 1 if first <= today else 0
    terms = budget - spent, day.weekday(), days_left, weekly_spend, daily_cap
    money_left, weekday, days, weekly, cap = (np.array([term]) for term in terms)
    return plan_budget(money_left, weekday, days, weekly, cap, *so_far).item()
