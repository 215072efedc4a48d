"""Reads how far a campaign's day has come, from whichever form the bidder gave it in.

The forms are the whole history; the step and the spend so far, with the last step and a token;
or the step and the spend alone.
"""

from collections.abc import Mapping
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.day import late_spend_of
from sorl_data.bidding.history import LATE_SPEND, MULTIPLIER, SPEND, Reports
from sorl_data.serving import requests
from sorl_data.serving.errors import RequestError
from sorl_data.serving.tokens import Carried, read_token
from sorl_data.support.arrays import Floats


class Progress(NamedTuple):
    """A campaign's day so far, checked."""

    step: int
    reported: int
    """The number of steps that the reports cover. It is less than `step` under a lag."""
    history: Floats
    """The first steps of the day, as far as they were given."""
    last_step: Floats | None
    """The last of the reported steps, if it was given apart from a history."""
    spent: float | None
    carried: Carried | None
    corrections: Mapping[int, Floats]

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

    def reports(self, steps_per_day: int) -> Floats:
        """(reported steps, `Reports`), but at least one step. A missing one is all zeros."""
        reports = np.zeros((max(self.reported, 1), len(Reports._fields)))
        known = self.history[: self.reported]
        carried = self.carried.reports[: self.reported] if self.carried else reports[:0]
        reports[: len(carried)], given = carried, max(len(carried), len(known))
        reports[: len(known), :LATE_SPEND] = known
        if self.last_step is not None:
            reports[-1, :LATE_SPEND] = self.last_step
            given += given == self.reported - 1
        for step, stats in self.corrections.items():
            reports[step, :LATE_SPEND] = stats
        if self.spent is not None and self.carried:
            # The token has the earlier totals, so the rest has been heard of since then.
            surplus = self.spent - reports[:, SPEND].sum() - reports[:, LATE_SPEND].sum()
            reports[min(given, len(reports) - 1), LATE_SPEND] += surplus
        elif self.spent is not None:
            counts = np.arange(len(reports)), given, self.reported, steps_per_day
            reports[:, LATE_SPEND] = late_spend_of(ARRAYS, reports.T, self.spent, *counts)
        return reports


def read_progress(
    campaign_id: str,
    day: date,
    history: requests.History,
    step: Any = None,
    spent: Any = None,
    last_step: Any = None,
    token: Any = None,
    report_lag: Any = None,
    corrections: Any = None,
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
        last_step = requests.step_array(last_step, campaign_id, "last_step")
    carried = None if token is None else read_token(token, campaign_id, day)
    if not isinstance(corrections, Mapping | None):
        raise refuse("corrections must map the numbers of earlier steps to their StepStats.")
    restated = {}
    for earlier, given in (corrections or {}).items():
        if requests.whole_number("a corrected step", earlier, campaign_id) >= reported:
            raise refuse(f"step {earlier} cannot be corrected, since {reported} are reported.")
        restated[earlier] = requests.step_array(given, campaign_id, f"corrections[{earlier}]")
    # At midnight, the last step and the token that a bidder holds are yesterday's.
    last_step = last_step if reported else None
    return Progress(step, reported, stats, last_step, spent, carried, restated)
