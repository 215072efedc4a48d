"""Plans a day's budget for a flight, which has one budget from a first day to a last."""

import numpy as np

from sorl_data.core.arrays import TINY, Floats, Ints

_WEEK = 7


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
