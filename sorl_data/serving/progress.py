"""Reads how far a campaign's day has come, from whichever form the bidder gave it in.

The forms are the whole history; the step and the spend so far, with the last step and a token;
or the step and the spend alone.
"""

from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sorl_data.bidding.history import MULTIPLIER, SPEND, StepStats
from sorl_data.bidding.memory import MEMORY_SIZE, Sums, advance, catch_up, remember
from sorl_data.bidding.profiles import Profiles
from sorl_data.serving import requests
from sorl_data.serving.errors import RequestError
from sorl_data.serving.tokens import Carried, read_token
from sorl_data.support.arrays import Floats

_NO_STEP = np.full(len(StepStats._fields), np.nan)


class Progress(NamedTuple):
    """A campaign's day so far, checked."""

    step: int
    reported: int
    """The number of steps that the reports cover. It is less than `step` if they come late."""
    history: Floats
    """The first steps of the day, as far as they were given."""
    last_step: Floats | None
    """The last of the reported steps, if it was given apart from a history."""
    spent: float | None
    carried: Carried | None

    @property
    def last_multiplier(self) -> float:
        """What the step before this one was bid with, or 0 if that is not known."""
        if self.step and len(self.history) == self.step:
            return self.history.item(-1, MULTIPLIER)
        if self.last_step is not None and self.reported == self.step:
            return self.last_step.item(MULTIPLIER)
        if self.carried:
            asked_again = self.carried.step == self.step
            return self.carried.last_multiplier if asked_again else self.carried.multiplier
        if self.last_step is not None:
            return self.last_step.item(MULTIPLIER)
        return self.history.item(-1, MULTIPLIER) if len(self.history) else 0.0

    @property
    def known_spend(self) -> float:
        """All that the day is known to have spent, in steps not fully reported too."""
        return float(self.history[:, SPEND].sum()) if self.spent is None else self.spent

    def memory(self, profile: Profiles) -> Floats:
        """The memory of the reported steps, for one campaign's `profile`."""
        covered, memory = self.start(lambda: profile)
        if self.spent is None:
            return memory
        return _completed(memory, covered, self.reported, self.spent, self.to_add(covered), profile)

    def start(self, profile: Callable[[], Profiles]) -> tuple[int, Floats]:
        """How many steps the history or the token covers, whichever has more, and their memory."""
        history, carried = self.history[: self.reported], self.carried
        if (
            carried
            and carried.memory is not None
            and len(history) < carried.reported <= self.reported
        ):
            return carried.reported, carried.memory
        return len(history), remember(history, profile()) if len(history) else np.zeros(MEMORY_SIZE)

    def to_add(self, covered: int) -> Floats:
        """The last step if a memory of `covered` steps lacks it, else `_NO_STEP`."""
        return _NO_STEP if self.last_step is None or covered == self.reported else self.last_step


def memories(alike: Sequence[Progress], profiles: Profiles) -> Floats:
    """`Progress.memory` of campaigns that have the same number of steps reported."""
    starts = [one.start(partial(profiles.single, row)) for row, one in enumerate(alike)]
    covered, memory = map(np.array, zip(*starts, strict=True))
    last_steps = np.array(list(map(Progress.to_add, alike, covered)))
    given = np.array([one.spent for one in alike], np.float64)
    spent = np.where(np.isnan(given), Sums.of(memory.T).spent, given)
    return _completed(memory, covered, alike[0].reported, spent, last_steps, profiles)


def _completed(
    memory: Floats, covered: Any, reported: int, spent: Any, last_step: Floats, profiles: Profiles
) -> Floats:
    """A memory of `covered` steps, brought up to `reported`. For one row, or for many."""
    adds = np.isfinite(last_step[..., SPEND, None])
    if adds.any():
        before, earlier = reported - 1, memory
        if (skips := np.asarray(covered < before)[..., None]).any():
            earlier_spend = np.fmax(spent - last_step[..., SPEND], 0.0)
            earlier = np.where(skips, catch_up(memory, before, earlier_spend, profiles), memory)
        added = advance(earlier, np.where(adds, last_step, 0.0), profiles, before)
        memory = np.where(adds, added, memory)
    return catch_up(memory, reported, spent, profiles)


def read_progress(
    policy_id: str,
    campaign_id: str,
    day: date,
    history: requests.History,
    step: Any = None,
    spent: Any = None,
    last_step: Any = None,
    token: Any = None,
    report_lag: Any = None,
) -> Progress:
    """Checks these arguments of `Policy.decide`, each alone and all together."""

    def refuse(problem: str) -> RequestError:
        return RequestError(f"Campaign {campaign_id!r}: {problem}")

    stats = requests.history_array(history)
    requests.check_histories(stats[None], (campaign_id,), (0,))
    if step is None:
        if not len(stats) and (spent or last_step is not None or token is not None):
            raise refuse("without a history, say which step this is.")
        step = len(stats)
    step = requests.whole_number("step", step, campaign_id)
    lag = 0 if report_lag is None else requests.whole_number("report_lag", report_lag, campaign_id)
    reported = max(step - lag, 0)
    if len(stats) > step:
        raise refuse(f"the history has {len(stats)} steps, but step {step} has {step} before it.")
    if spent is not None:
        spent = requests.amount("spent", spent, campaign_id)
    elif len(stats) < reported:
        raise refuse(f"the history has {len(stats)} of {reported} steps, so spent is needed.")
    if last_step is not None:
        if len(stats):
            raise refuse("give a history or a last_step, not both.")
        last_step = requests.step_array(last_step, campaign_id)
    carried = None if token is None else read_token(token, policy_id, campaign_id, day)
    # At midnight, the last step and the token that a bidder holds are yesterday's.
    return Progress(step, reported, stats, last_step if reported else None, spent, carried)
