"""Campaign-days in progress: the one way in which steps become states and transitions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sorl_data.bidding.goal import Goal
from sorl_data.bidding.history import MULTIPLIER, SPEND, VALUE_WON
from sorl_data.bidding.memory import advance, empty_memory
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State, observe
from sorl_data.support.arrays import Floats, Ints


@dataclass(frozen=True)
class Walk:
    """Many campaign-days at the start of one step. It never changes, so a step can be tried."""

    goal: Goal
    profiles: Profiles
    step: int
    memory: Floats
    spent: Floats
    won: Floats

    @classmethod
    def start(cls, goal: Goal, profiles: Profiles) -> "Walk":
        nothing = np.zeros(len(goal.budget))
        return cls(goal, profiles, 0, empty_memory(len(nothing)), nothing, nothing)

    @cached_property
    def state(self) -> State:
        # The state after the last step is never acted on, so it is read as the last step's.
        step = min(self.step, self.profiles.steps - 1)
        return observe(
            self.memory, step, self.goal.budget, self.goal.max_cost_per_value, self.profiles
        )

    @property
    def score(self) -> Floats:
        """The day's objective if it ended now."""
        return self.goal.score(self.won, self.spent)

    def after(self, stats: Floats) -> "Walk":
        """The same days one step later, where the step went as `stats`, (rows, StepStats)."""
        return replace(
            self,
            step=self.step + 1,
            memory=advance(self.memory, stats, self.profiles, self.step),
            spent=self.spent + stats[:, SPEND],
            won=self.won + stats[:, VALUE_WON],
        )

    def following(self, rows: Ints) -> "Walk":
        """Each row goes on from where another has got to. The two must be copies of one day."""
        walk = replace(self, memory=self.memory[rows], spent=self.spent[rows], won=self.won[rows])
        # The state is the costliest part of a step, and is already known.
        vars(walk)["state"] = rows_of(self.state, rows)
        return walk

    def after_logged(self, stats: Floats) -> "Walk":
        """`after`, for a log. A step whose multiplier it does not show is taken at the anchor."""
        stats = stats.copy()
        unseen = np.isnan(stats[:, MULTIPLIER])
        stats[unseen, MULTIPLIER] = np.exp(self.state.anchor[unseen])
        return self.after(stats)


def rows_of(columns: Any, rows: Ints | slice) -> Any:
    """Of an array, or of each array in nested named tuples."""
    if isinstance(columns, tuple):
        return type(columns)(*[rows_of(part, rows) for part in columns])
    return columns[rows] if getattr(columns, "ndim", 0) else columns
