"""Plans a day's budget for a flight, which has one budget from a first day to a last."""

import numpy as np

from sorl_data.core.arrays import TINY, Floats, Ints

_WEEK = 7


def plan_budget(
    money_left: Floats, weekday: Ints, days_left: Ints, weekly_spend: Floats, daily_cap: Floats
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
    """
    days_until = (np.arange(_WEEK) - weekday[:, None]) % _WEEK
    count = np.maximum((days_left[:, None] - days_until + _WEEK - 1) // _WEEK, 0)
    weight = np.maximum(weekly_spend, TINY)
    left = np.maximum(money_left, 0.0)[:, None]
    cap = np.minimum(daily_cap[:, None], left)

    # Each pass caps the weekdays whose share is too large, and shares the rest among the others.
    capped = np.zeros(count.shape, dtype=np.bool_)
    for _ in range(_WEEK):
        free = left - (count * capped * cap).sum(axis=1, keepdims=True)
        free_weight = (count * ~capped * weight).sum(axis=1, keepdims=True)
        share = free * (weight / np.maximum(free_weight, TINY))
        over = (share > cap) & (count > 0) & ~capped
        if not over.any():
            break
        capped |= over
    planned = np.where(capped, cap, np.minimum(share, cap))
    return np.where(days_left > 0, planned[days_until == 0], 0.0)
