"""Plans a day's budget for a flight, which has one budget from a first day to a last."""

import numpy as np

from sorl_data.bidding.belief import Belief
from sorl_data.bidding.features import change_of_unit
from sorl_data.bidding.profiles import Profiles
from sorl_data.support.arrays import TINY, Floats, Ints, clip

_WEEK = 7
# Part of a day's market level lasts, so it lifts the later days as well. This power of it is taken
# to be the day's own. Chosen by hand in the simulated exchange, as was the limit.
_PASSING_LEVEL = 0.5
_MAX_LEVEL = 4.0


def day_so_far(belief: Belief, step: int, profiles: Profiles) -> tuple[Floats, Floats]:
    """`spent_today` and `rest_of_today` for `plan_budget`, at the start of `step`.

    A day whose auctions have so far been cheap or many has more to offer than usual. Giving it
    more money keeps the multiplier steady over the flight, which is what buys the most.
    """
    cheapness = belief.log_value - change_of_unit(belief.log_value) - belief.log_price
    level = belief.usual_spend / profiles.usual_spend * np.exp(profiles.elasticity * cheapness)
    passing = clip(level, 1 / _MAX_LEVEL, _MAX_LEVEL) ** (_PASSING_LEVEL * profiles.known)
    return belief.spent + belief.unheard, profiles.spend_share_left[..., step] * passing


def plan_budget(
    money_left: Floats,
    weekday: Ints,
    days_left: Ints,
    weekly_spend: Floats,
    daily_cap: Floats,
    spent_today: Floats | float = 0.0,
    rest_of_today: Floats | float = 1.0,
) -> Floats:
    """Today's budget for each flight: its part of what is left, if one multiplier held to the end.

    A short day raises the later days' budgets, and the last day gets all that is left.

    Args:
        money_left: The flight's budget less what it spent before today.
        weekday: Today's, from 0 for Monday.
        days_left: Today and the later days of the flight. With none, the budget is 0.
        weekly_spend: (flights, 7), from Monday: what each weekday spends at one and the same
            multiplier. Only the proportions matter.
        daily_cap: The most that one day may spend; infinity for no cap. What the cap keeps a busy
            day from spending goes to the other days.
        spent_today: What today has spent so far.
        rest_of_today: What today has still to offer, as a share of a usual day of its weekday.
    """
    # The first column is the rest of today. The others are the weekdays of the later days.
    days_until = (np.arange(_WEEK) - weekday[:, None] - 1) % _WEEK + 1
    later = np.maximum((days_left[:, None] - days_until + _WEEK - 1) // _WEEK, 0)
    count = np.column_stack([np.ones(len(later)), later])
    today = weekly_spend[days_until == _WEEK] * rest_of_today
    weight = np.maximum(np.column_stack([today, weekly_spend]), TINY)
    limit = np.minimum(daily_cap, np.maximum(money_left, 0.0))
    spent = np.minimum(spent_today, limit)
    left = (np.maximum(money_left, 0.0) - spent)[:, None]
    cap = np.column_stack([limit - spent, *[limit] * _WEEK])

    # Each pass caps the days whose share is too large, and shares the rest among the others.
    capped = np.zeros(count.shape, dtype=np.bool_)
    while True:
        free = left - (count * capped * cap).sum(axis=1, keepdims=True)
        free_weight = (count * ~capped * weight).sum(axis=1, keepdims=True)
        share = free * (weight / np.maximum(free_weight, TINY))
        over = (share > cap) & (count > 0) & ~capped
        if not over.any():
            break
        capped |= over
    planned = np.where(capped[:, 0], limit, np.minimum(spent + share[:, 0], limit))
    return np.where(days_left > 0, planned, 0.0)
