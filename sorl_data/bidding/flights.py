"""Plans a day's budget for a flight, which has one budget from a start to an end.

The formulas run on arrays, on plain numbers and into the ONNX graph: see `arithmetic`.
"""

import math
from typing import NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.day import Day
from sorl_data.bidding.features import change_of_unit
from sorl_data.bidding.hours import WEEK
from sorl_data.bidding.planner import plan
from sorl_data.bidding.profiles import Profiles
from sorl_data.support.arrays import TINY, clip

_WEEKDAYS = np.arange(WEEK, dtype=np.float64)
_WEEKDAY_OF_EPOCH = 3  # 1 January 1970 was a Thursday.
# Part of a day's market level lasts, so it lifts the later days as well. This power of it is taken
# to be the day's own. Chosen by hand in the simulated exchange, as was the limit.
_PASSING_LEVEL = 0.5
_MAX_LEVEL = 4.0
# A closed day has a weight too, so that no sum is zero. Its share of the money is under this.
_NOTHING = 1e-30


class Remaining(NamedTuple):
    """A flight as it stands in the morning. A daily budget is a flight of that one day."""

    start: Value
    """In the campaign's days since 1970, where a half is the middle of a day."""
    end: Value
    money: Value
    """Its budget, less what it spent before today."""
    daily_cap: Value
    """Infinity for none."""

    @classmethod
    def of_day(cls, day: Value, budget: Value) -> "Remaining":
        return cls(day, day + 1.0, budget, budget)

    def share_of_steps(self, ops: Arithmetic, day: Value, steps: int) -> Value:
        """(steps, rows): how much of each step of `day` lies within the flight."""
        step = ops.for_every_row(np.arange(steps, dtype=np.float64))
        # A day's number leaves a time only so many digits.
        before_start, before_end = (
            clip(np.floor((moment - day) * (steps * 1e6) + 0.5) / 1e6 - step, 0.0, 1.0)
            for moment in (self.start, self.end)
        )
        return before_end - before_start


class Limits(NamedTuple):
    """What may keep a day from spending its plan."""

    max_cost: Value
    """Per unit of value. 0 for no target."""
    max_multiplier: Value
    max_bid: Value


class Outlook(NamedTuple):
    """What each of a flight's remaining days would spend at one multiplier, in any unit."""

    money: Value
    limit: Value
    """The most that one day may spend."""
    today: Value
    by_weekday: Value
    """(7, rows), from Monday, as is the next."""
    days_between: Value
    """How many such days lie between today and the last day."""
    last_day: Value
    has_later_days: Value

    @classmethod
    def of(
        cls,
        ops: Arithmetic,
        flight: Remaining,
        day: Value,
        today: Value,
        by_weekday: Value,
        if_last: Value,
    ) -> "Outlook":
        """`today`, `by_weekday` and `if_last` are (7, rows): what each weekday would spend if it
        were today, a whole day of the flight, or its last."""
        last = last_day_of(flight)
        runs, money = (day + 1 > flight.start) & (day <= last), ops.maximum(flight.money, 0.0)
        days_until = ops.for_every_row(_WEEKDAYS) - weekday_of(day + 1)
        days_until = days_until - WEEK * np.floor(days_until / WEEK) + 1
        between = np.maximum(np.floor((last - day - days_until + (WEEK - 1)) / WEEK), 0.0)
        return cls(
            money=money,
            limit=ops.where(runs, ops.minimum(flight.daily_cap, money), 0.0),
            today=_on(ops, today, day),
            by_weekday=np.maximum(by_weekday, TINY),
            days_between=between,
            last_day=ops.maximum(_on(ops, if_last, last), TINY),
            has_later_days=ops.where(last > day, 1.0, 0.0),
        )

    @classmethod
    def by_time(
        cls, ops: Arithmetic, flight: Remaining, day: Value, by_weekday: Value
    ) -> "Outlook":
        """Where no daily curve is known, a part of a day counts by its length."""
        today, last = (flight.share_of_steps(ops, each, 1) for each in (day, last_day_of(flight)))
        return cls.of(ops, flight, day, by_weekday * today, by_weekday, by_weekday * last)

    def budget(self, ops: Arithmetic, spent: Value = 0.0, rest_of_today: Value = 1.0) -> Value:
        """Today's: its part of what is left, if one multiplier held to the end.

        A short day raises the later days' budgets, and the last day gets all that is left. What
        the cap keeps a busy day from spending goes to the other days. `rest_of_today` is what today
        has still to offer, as a share of a usual day.
        """
        limit, spent = self.limit, ops.minimum(spent, self.limit)
        today = ops.maximum(self.today * rest_of_today, TINY)
        # Each pass caps the days whose share is too large, and shares the rest among the others.
        # Today's own cap changes only what the others get.
        pace = 0.0
        for _ in range(WEEK + 2):
            capped = self.days_between * (pace * self.by_weekday > limit)
            last_capped = self.has_later_days * (pace * self.last_day > limit)
            free = ((self.days_between - capped) * self.by_weekday).sum(0)
            free = free + (self.has_later_days - last_capped) * self.last_day + today
            left = self.money - spent - (capped.sum(0) + last_capped) * limit
            pace, earlier = left / free, pace
            if not ops.may_hold((pace > earlier) & (limit < self.money)):
                break
        share = pace * today * (pace * today > _NOTHING * self.money)
        return ops.where(self.has_later_days > 0, ops.minimum(spent + share, limit), limit)

    def replanned(
        self, ops: Arithmetic, day: Day, step: Value, limits: Limits, profiles: Profiles
    ) -> Value:
        """`budget`, at the start of `step`.

        A day whose auctions have so far been cheap or many has more to offer than usual. Giving it
        more money keeps the multiplier steady over the flight, which is what buys the most. What
        a limit holds back says nothing of the market, since it will hold on the later days too. So
        while one binds, the day keeps the budget that its auctions call for.
        """
        belief, has_bid_cap = day.belief, limits.max_bid < math.inf
        cheapness = belief.log_value - change_of_unit(belief.log_value, ops) - belief.log_price
        level = belief.usual_spend / profiles.usual_spend * np.exp(profiles.elasticity * cheapness)
        by_auctions = level * np.exp(-belief.log_level)

        def passing(level: Value) -> Value:
            return ops.clip(level, 1 / _MAX_LEVEL, _MAX_LEVEL) ** (_PASSING_LEVEL * profiles.known)

        rest = ops.pick(profiles.spend_share_left.T, step)
        rest = rest * passing(ops.where(has_bid_cap, by_auctions, level))
        budget = self.budget(ops, belief.spent + belief.unheard, rest)
        if not ops.may_hold(
            (limits.max_cost > 0) | (limits.max_multiplier < math.inf) | has_bid_cap
        ):
            return budget
        planned = plan(ops, day, step, budget, limits.max_cost, profiles)
        wanted = np.exp(ops.minimum(planned.log_multiplier, profiles.log_highest))
        usual_bid = wanted * np.exp(belief.log_value) / ops.pick(profiles.per_value.T, step)
        is_held = (wanted > ops.minimum(np.exp(planned.ceiling), limits.max_multiplier)) | (
            usual_bid * profiles.known > limits.max_bid
        )
        unheld = self.budget(ops, 0.0, passing(by_auctions))
        return ops.where(is_held, ops.maximum(budget, unheld), budget)


def last_day_of(flight: Remaining) -> Value:
    return -np.floor(-flight.end) - 1


def weekday_of(day: Value) -> Value:
    """From 0 for Monday, of a day since 1970."""
    day = day + _WEEKDAY_OF_EPOCH
    return day - WEEK * np.floor(day / WEEK)


def _on(ops: Arithmetic, by_weekday: Value, day: Value) -> Value:
    return (by_weekday * (abs(ops.for_every_row(_WEEKDAYS) - weekday_of(day)) < 0.5)).sum(0)
