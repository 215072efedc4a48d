"""What a campaign's hours and its flight make of a day, before anything has been heard of it."""

from datetime import date
from typing import NamedTuple

from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.flights import Outlook, Remaining, last_day_of
from sorl_data.bidding.hours import open_by_weekday, open_on
from sorl_data.bidding.profiles import Profiles
from sorl_data.support.zones import zone_rules


class OpenShares(NamedTuple):
    """The share of each step that lies within a campaign's hours."""

    today: Value
    """(steps, rows)"""
    by_weekday: Value
    """(7, steps, rows), from Monday. Only a flight reads it."""

    @classmethod
    def of(cls, hours: str, day: date, timezone: str, steps: int) -> "OpenShares":
        """One campaign's, without the axis of rows."""
        by_weekday = open_by_weekday(hours, steps)
        today = open_on(hours, day, zone_rules(timezone), steps) if hours else by_weekday[0]
        return cls(today, by_weekday)


class Opening(NamedTuple):
    profiles: Profiles
    """Of the part of the day in which the campaign may bid."""
    budget: Value
    outlook: Outlook | None = None


def open_day(
    ops: Arithmetic, usual: Profiles, day: Value, budget: Value | Remaining, hours: OpenShares
) -> Opening:
    """`usual` is of the whole of `day`, which is in days since 1970."""
    if not isinstance(flight := budget, Remaining):
        return Opening(usual.within(hours.today, ops), budget)
    curve, weekly = usual.spend_share.T, usual.weekly_spend.T
    today = hours.today * flight.share_of_steps(ops, day, usual.steps)
    by_weekday = hours.by_weekday * curve
    if_last = by_weekday * flight.share_of_steps(ops, last_day_of(flight), usual.steps)
    offers = (today * curve).sum(0), by_weekday.sum(1), if_last.sum(1)
    outlook = Outlook.of(ops, flight, day, *(weekly * offer for offer in offers))
    return Opening(usual.within(today, ops), outlook.budget(ops), outlook)
