"""Reads how far a campaign's day has come, from whichever form the bidder gave it in.

The forms are the whole history; the step and the spend so far, with the last step and a token;
or the step and the spend alone.
"""

from datetime import date
from typing import Any, NamedTuple

from sorl_data.core.arrays import Floats
from sorl_data.core.history import MULTIPLIER, SPEND
from sorl_data.core.memory import advance, catch_up, remember
from sorl_data.core.profiles import Profiles
from sorl_data.serving import requests
from sorl_data.serving.errors import RequestError
from sorl_data.serving.tokens import Carried, read_token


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
        history = self.history[: self.reported]
        covered, memory = len(history), remember(history, profile)
        carried = self.carried
        if carried and carried.memory is not None and covered < carried.reported <= self.reported:
            covered, memory = carried.reported, carried.memory
        if self.spent is None:
            return memory
        if self.last_step is not None and covered < self.reported:
            before = self.reported - 1
            if covered < before:
                earlier_spend = max(self.spent - self.last_step.item(SPEND), 0.0)
                memory = catch_up(memory, before, earlier_spend, profile)
            memory = advance(memory, self.last_step, profile, before)
        return catch_up(memory, self.reported, self.spent, profile)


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
