"""Finds the factor on a flight's cost limit that would end the whole flight on its target."""

from typing import NamedTuple

import numpy as np

from sorl_data.support.arrays import TINY, Floats

# These were chosen by hand in the simulated exchange. Wider bounds put no more flights on target
# there, and lose value by bidding differently from day to day.
_LOWEST, HIGHEST_FACTOR = 0.8, 1.25
_ELASTICITY = 2.5
"""Slope of a day's log spend in the log of what it pays for a unit of value."""

_ROUNDING = 1e-9
_FACTORS = np.arange(round(100 * _LOWEST), round(100 * HIGHEST_FACTOR) + 1) / 100


class Account(NamedTuple):
    """Flights part of the way through, with an entry for each."""

    spend: Floats
    value: Floats
    """The predicted value that the spend has won."""
    justified: Floats
    """The spend that would be on target, for the conversions so far and those still to come."""
    limit: Floats
    """What a unit of value may cost, if it is to be on target by itself."""
    days_ahead: Floats
    """The days left, over the days so far."""
    money_left: Floats
    """The most that those days may spend."""


def steer(account: Account) -> Floats:
    """The highest factor on `limit` that, if held to the end, ends each flight within its target.

    Where none does, it is the lowest. A lower limit makes up more on each unit of spend, but also
    spends less, unless the money would have run out anyway.
    """
    spend, value, justified, limit, days_ahead, money_left = (part[:, None] for part in account)
    dearer = _FACTORS * limit * value / np.maximum(spend, TINY)
    ahead = np.minimum(spend * days_ahead * dearer**_ELASTICITY, money_left)
    within = spend + ahead <= (justified + ahead / _FACTORS) * (1 + _ROUNDING)
    highest = np.where(within, _FACTORS, _LOWEST).max(axis=1)
    return np.where(ahead[:, -1] > 0, highest, 1.0)
