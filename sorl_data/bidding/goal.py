"""What a campaign-day is scored by, once its `Terms` are in units of predicted value."""

from typing import NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import Value
from sorl_data.support.arrays import TINY, Flags, Floats, Ints

MISSED_BY = 0.05
"""A day misses its target if it ends more than this share above it."""


def objective(value: Value, spend: Value, max_cost_per_value: Value) -> Value:
    """value × min(1, (target / CPA)²), where CPA is spend / value and a target of 0 means none.

    It takes numbers or arrays, and has no branch, so the replay compiles this very function.
    """
    within = np.minimum(max_cost_per_value * value / np.maximum(spend, TINY), 1.0)
    return value * np.maximum(within**2, (max_cost_per_value <= 0) | (spend <= 0))


class Goal(NamedTuple):
    """Each field has an entry for each campaign-day, or is a plain number for a single one."""

    budget: Floats
    max_cost_per_value: Floats
    """The most that a unit of value should cost over the day; 0 for no target."""

    def take(self, rows: Ints) -> "Goal":
        return Goal._make(column[rows] for column in self)

    def score(self, value: Floats, spend: Floats) -> Floats:
        """The `objective` of a day that won `value` for `spend`."""
        return np.asarray(objective(value, spend, self.max_cost_per_value))

    def is_missed(self, value: Floats, spend: Floats) -> Flags:
        """Whether such a day has missed its target."""
        limit = self.max_cost_per_value
        return np.asarray((limit > 0) & (spend > (1 + MISSED_BY) * limit * value))
