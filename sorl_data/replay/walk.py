"""Campaign-days in progress: the one way in which steps become states and transitions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.day import Day, observe, observe_history
from sorl_data.bidding.goal import Goal
from sorl_data.bidding.history import LATE_SPEND, MULTIPLIER, SPEND, VALUE_WON, WINS, Reports
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State, read_state
from sorl_data.bidding.timeline import OneStep
from sorl_data.support.arrays import Flags, Floats, Ints

_IN_A_NOTICE = [WINS, VALUE_WON, SPEND]


class Hearing(NamedTuple):
    """How each row's bidder hears of its wins."""

    by_age: Floats
    """(ages, rows): the share of a step's wins that is heard of so many steps later."""
    only_in_total: Flags
    """Whether a late win shows only in the day's spend, and not under the step that heard it."""

    @classmethod
    def usual(cls, profiles: Profiles) -> "Hearing":
        """As late as the logs have shown. Where they do not time their notices, at once."""
        counts = profiles.notice_delay.T.copy()
        counts[0] += ~counts.any(axis=0)
        ages = np.flatnonzero(counts.any(axis=1)).max(initial=0) + 1
        return cls(counts[:ages] / counts.sum(axis=0), np.zeros(counts.shape[1], np.bool_))


@dataclass(frozen=True)
class Walk:
    """Many campaign-days at the start of one step. It never changes, so a step can be tried."""

    goal: Goal
    profiles: Profiles
    hearing: Hearing
    step: int
    day: Day
    """What the bidder knows. `spent` and `won` are the truth."""
    spent: Floats
    won: Floats
    unheard: Floats
    """(ages, `_IN_A_NOTICE`, rows): what is to be heard of in each of the next steps."""
    memory: tuple[Floats, ...] = ()

    @classmethod
    def start(cls, goal: Goal, profiles: Profiles, hearing: Hearing | None = None) -> "Walk":
        hearing, nothing = hearing or Hearing.usual(profiles), np.zeros(len(goal.budget))
        day = observe_history(np.zeros((len(nothing), 0, LATE_SPEND + 1)), goal.budget, profiles)
        unheard = np.zeros((len(hearing.by_age), len(_IN_A_NOTICE), len(nothing)))
        return cls(goal, profiles, hearing, 0, day, nothing, nothing, unheard)

    @cached_property
    def state(self) -> State:
        # The state after the last step is never acted on, so it is read as the last step's.
        step = min(self.step, self.profiles.steps - 1)
        return read_state(ARRAYS, self.day, step, *self.goal, self.profiles)

    @property
    def money_left(self) -> Floats:
        return np.maximum(self.goal.budget - self.spent, 0.0)

    @property
    def score(self) -> Floats:
        """The day's objective if it ended now."""
        return self.goal.score(self.won, self.spent)

    def after(self, stats: Floats) -> "Walk":
        """The same days one step later, where the step went as `stats`, (rows, StepStats)."""
        reports = np.zeros((LATE_SPEND + 1, len(stats)))
        reports[:LATE_SPEND] = stats.T[:LATE_SPEND]
        unheard, late = self.unheard, self.unheard[0]
        if len(unheard) > 1:
            unheard = self.hearing.by_age[:, None] * reports[_IN_A_NOTICE]
            reports[_IN_A_NOTICE] = unheard[0] + late * ~self.hearing.only_in_total
            reports[LATE_SPEND] = late[-1] * self.hearing.only_in_total
            unheard[:-1], unheard[-1] = unheard[1:] + self.unheard[1:], 0.0
        timeline = OneStep(self.step, self.memory)
        return replace(
            self,
            step=self.step + 1,
            day=observe(ARRAYS, timeline, Reports(*reports), self.goal.budget, self.profiles),
            spent=self.spent + stats[:, SPEND],
            won=self.won + stats[:, VALUE_WON],
            unheard=unheard,
            memory=tuple(timeline.carried),
        )

    def following(self, rows: Ints) -> "Walk":
        """Each row goes on from where another has got to. The two must be copies of one day."""
        walk = replace(
            self,
            day=rows_of(self.day, rows),
            spent=self.spent[rows],
            won=self.won[rows],
            unheard=self.unheard[..., rows],
            memory=tuple(sums.take(rows, axis=-1) for sums in self.memory),
        )
        vars(walk)["state"] = rows_of(self.state, rows)
        return walk

    def after_logged(self, stats: Floats) -> "Walk":
        """`after`, for a log. A step whose multiplier it does not show is taken at the anchor."""
        stats = stats.copy()
        unseen = np.isnan(stats[:, MULTIPLIER])
        stats[unseen, MULTIPLIER] = np.exp(self.state.anchor[unseen])
        return self.after(stats)


def rows_of(columns: Any, rows: Ints | slice) -> Any:
    """Of an array, or of each array in nested tuples."""
    if isinstance(columns, tuple):
        return getattr(columns, "_make", tuple)([rows_of(part, rows) for part in columns])
    return columns[rows] if getattr(columns, "ndim", 0) else columns
