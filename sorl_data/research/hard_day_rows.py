"""The rows of the hard-days study: what goes wrong, and how the bidder reports it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from sorl_data.market.by_step import Habits
from sorl_data.market.hard_day import Trouble
from sorl_data.market.lateness import Lateness

Group = Literal["odd days", "thin traffic", "targets", "late wins", "late wins under targets"]


class Row(NamedTuple):
    group: Group
    name: str
    trouble: Trouble = Trouble()
    habits: Habits = Habits()
    replicas: int = 0
    """How many of `serving.Bidder` play it. With none, a bidder with those `habits` does."""
    policy: Literal["as it is", "new campaigns", "true rates", "min-pacer"] = "as it is"
    traffic: float = 1.0
    """As a share of the usual number of auctions."""

    @property
    def has_targets(self) -> bool:
        return "targets" in self.group

    @property
    def is_late(self) -> bool:
        return "late wins" in self.group

    @property
    def on_time(self) -> "Row":
        """What a late row is compared with. With prompt notices, every filing is the same."""
        return self._replace(name="", trouble=Trouble(), habits=Habits(), replicas=0)


_STOPS = Habits(keeps_to_max_spend=True)
_TENFOLD, _OUTAGE = Trouble(value_scale=10), Trouble(outage=(10, 15))
_TENFOLD_FROM_NOON = replace(_TENFOLD, rescaled_from=12)
_HOUR, _RANDOM = Lateness(60), Lateness(30, random=True)
_DELAYS = {"an hour late": _HOUR, "half an hour on average": _RANDOM}
FILINGS = {
    "under the step that heard it": Habits("under the step that heard it"),
    "only in spent, with a token": Habits("only in spent", sends="token"),
    "only in spent, with a history": Habits("only in spent"),
    "a corrected history": Habits(),
    "a token and corrections": Habits(sends="token"),
}


def _late(group: Group, delays: dict[str, Lateness]) -> Iterator[Row]:
    for delay, lateness in delays.items():
        for filing, habits in FILINGS.items():
            yield Row(group, f"{delay}, {filing}", Trouble(lateness), habits)
        yield Row(group, f"{delay}, Bidder", Trouble(lateness), replicas=1)


ROWS = [
    Row("odd days", "a usual day"),
    Row("odd days", "a usual day, max_spend kept", habits=_STOPS),
    Row("odd days", "values ×10", _TENFOLD),
    Row("odd days", "values ×10, max_spend kept", _TENFOLD, _STOPS),
    Row("odd days", "values ×10, Bidder", _TENFOLD, replicas=1),
    Row("odd days", "values ×10 from noon, max_spend kept", _TENFOLD_FROM_NOON, _STOPS),
    Row("odd days", "values ÷10", Trouble(value_scale=0.1)),
    Row("odd days", "values ÷10 from noon", Trouble(value_scale=0.1, rescaled_from=12)),
    Row("odd days", "prices ×3", Trouble(price_scale=3)),
    Row("odd days", "outage and backlog", _OUTAGE),
    Row("odd days", "outage and backlog, max_spend kept", _OUTAGE, _STOPS),
    Row("odd days", "a new campaign", policy="new campaigns"),
    Row("thin traffic", "a tenth of the traffic", traffic=0.1),
    Row("thin traffic", "a tenth of traffic and budget", Trouble(budget_scale=0.1), traffic=0.1),
    Row("targets", "the policy"),
    Row("targets", "the policy, given the true conversion rates", policy="true rates"),
    Row("targets", "the min-pacer", policy="min-pacer"),
    *_late("late wins", _DELAYS | {"an hour from noon": replace(_HOUR, from_hour=12)}),
    *_late("late wins under targets", _DELAYS),
]
EXTRA_ROWS = [
    Row("late wins", "on time, Bidder", replicas=1),
    Row(
        "late wins", "2% of notices lost, Bidder", Trouble(replace(_RANDOM, lost=0.02)), replicas=1
    ),
    Row("late wins", "three replicas, Bidder", Trouble(_RANDOM), replicas=3),
]
"""Played only when they are asked for."""
