"""The whole of `Policy.decide` as a graph: belief, planner, networks, exploration and limits.

Every input is required, since some runtimes ignore an optional one in silence. A graph cannot
raise, so a bad row is flagged and worked out on zeros.
"""

from datetime import date, timedelta
from functools import cache, reduce
from operator import and_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.arithmetic import Value
from sorl_data.bidding.caps import Caps
from sorl_data.bidding.day import observe
from sorl_data.bidding.decision import DaySoFar, Request
from sorl_data.bidding.features import columns_of
from sorl_data.bidding.flights import Remaining, weekday_of
from sorl_data.bidding.history import Reports
from sorl_data.bidding.hours import MINUTES, WEEK, instant, open_by_weekday, open_on
from sorl_data.bidding.opening import OpenShares, open_day
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.shared_rows import SharedRows
from sorl_data.bidding.terms import OPTIONAL, Terms
from sorl_data.bidding.timeline import History
from sorl_data.registry.onnx.day_so_far import heard_of
from sorl_data.registry.onnx.files import Inputs, position_in, serialise
from sorl_data.registry.onnx.tracing import GRAPH, Traced, gather, where
from sorl_data.serving import Policy, StepStats
from sorl_data.serving.model import Model
from sorl_data.serving.requests import MAX_INPUT, epoch_day
from sorl_data.support.zones import zone_rules

ABSENT = -1.0
"""Any negative number, or NaN, stands for an argument that Python was not given."""
_FLIGHT = ("flight_start", "flight_end", "spent_before_today", "daily_cap")
_MAX_DAY = 1e6
_DAYS_AHEAD = 731


def blank_row(steps: int) -> dict[str, NDArray[Any]]:
    """Every input, for one campaign at the start of a day on which it has no further terms."""
    amounts = (*OPTIONAL, *Caps._fields, *_FLIGHT, "spent")
    return {
        "campaign_id": np.array("", dtype=object),
        **{name: np.array(0, np.int64) for name in ("days_since_1970", "step", "report_lag")},
        "budget": np.array(1.0),
        **{name: np.array(ABSENT) for name in amounts},
        "hours": np.full((WEEK, steps), ABSENT),
        "history": np.full((steps, len(StepStats._fields)), ABSENT),
        "token": np.zeros((steps + 1, len(Reports._fields))),
        "explore": np.array(True),
        "uniform": np.array(0.0),
    }


def to_onnx(policy: Policy) -> bytes:
    inputs = Inputs({name: row[None] for name, row in blank_row(policy.steps_per_day).items()})
    metadata = {
        "policy_id": policy.policy_id,
        "steps_per_day": str(policy.steps_per_day),
        "history_columns": ",".join(StepStats._fields),
        "state_columns": ",".join(policy.model.features),
        "shading": "true" if policy.model.shading else "false",
    }
    return serialise(inputs, _decide(policy, inputs), metadata)


def _decide(policy: Policy, given: dict[str, Value]) -> dict[str, Traced]:
    model, steps = policy.model, policy.steps_per_day
    in_range = _is_in_range(given, steps)
    day, step = (where(in_range, given[name], 0) for name in ("days_since_1970", "step"))
    reported = np.maximum(step - np.maximum(given["report_lag"], 0), 0)
    heard = heard_of(given["history"], given["token"], given["spent"], day, step, reported)
    valid = in_range & heard.valid

    def amount(name: str, default: Value) -> Value:
        return where(valid & (given[name] >= 0.0), given[name], default)

    row = position_in(model.campaigns, given["campaign_id"])
    usual = _profiles(model, row, weekday_of(day))
    logged = usual.logged_terms(GRAPH)
    optional = {name: amount(name, getattr(logged, name)) for name in OPTIONAL}
    terms, is_flight = (
        Terms(amount("budget", 0.0), **optional),
        valid & (given["flight_end"] >= 0.0),
    )
    flight = Remaining(
        amount("flight_start", 0.0),
        given["flight_end"],
        terms.budget - amount("spent_before_today", 0.0),
        amount("daily_cap", np.inf),
    )
    both = zip(flight, Remaining.of_day(day, terms.budget), strict=True)
    flight = Remaining._make(where(is_flight, *each) for each in both)
    hours = _hours(policy, row, where(valid, given["hours"].transpose(1, 2, 0), ABSENT), day)
    profiles, opening, outlook = open_day(GRAPH, usual, day, flight, hours)

    timeline = History(steps, has_rows=True, last=np.maximum(reported - 1, 0))
    reports = Reports._make(map(heard.reports.__getitem__, range(len(Reports._fields))))
    today = observe(GRAPH, timeline, reports, opening, profiles)
    caps = Caps._make(amount(name, np.inf) for name in Caps._fields)
    request = Request(
        profiles,
        day,
        terms,
        caps.tightened(policy.caps, GRAPH),
        DaySoFar(step, reported, today, heard.known_spend, heard.last_multiplier),
        valid & given["explore"] & model.exploration.covers(step),
        amount("uniform", 0.0),
        outlook,
    )
    choice, state, budget, money_left, max_spend, max_bid = model.decide(GRAPH, request)
    multiplier = where(valid, choice.multiplier, 0.0)
    return {
        "multiplier": multiplier,
        "planned_multiplier": where(valid, choice.planned, 0.0),
        "density": choice.density,
        "money_left": money_left,
        "state": gather(state.features, columns_of(model.features), axis=1),
        "valid": valid,
        "max_spend": max_spend,
        "bid_cap": where(valid, max_bid, 0.0),
        "day_budget": budget,
        "next_token": heard.token(where(valid, day, 0), step, reported, multiplier),
    }


def _is_in_range(given: dict[str, Value], steps: int) -> Value:
    """Of the inputs that do not tell of the day so far. A cap may be infinite."""
    ends = {"step": steps, "days_since_1970": _MAX_DAY, "budget": MAX_INPUT, "uniform": 1.0}
    checks = [(given[name] >= 0) & (given[name] < end) for name, end in ends.items()]
    finite = [name for name, none in OPTIONAL.items() if none < np.inf]
    checks += [np.fmax(given[name], 0.0) < MAX_INPUT for name in finite]
    start, end, spent = (given[name] for name in _FLIGHT[:3])
    is_whole = (
        (start >= 0.0) & (start < end) & (end < _MAX_DAY) & (spent >= 0) & (spent < MAX_INPUT)
    )
    checks.append(is_whole | (np.fmax(start, ABSENT) < 0) & (np.fmax(end, ABSENT) < 0))
    hours = given["hours"]
    given_steps = where(hours >= 0.0, where(hours > 1.0, np.inf, 1.0), 0.0).sum(1).sum(1)
    checks.append((given_steps < 0.5) | (abs(given_steps - WEEK * steps) < 0.5))
    return reduce(and_, checks)


def _profiles(model: Model, row: Traced, weekday: Value) -> Profiles:
    """`Model.profiles_on`. A row that campaigns share is stored once."""

    def own(column: NDArray[Any] | SharedRows) -> Value:
        if isinstance(column, SharedRows):
            curves = gather(column.distinct, gather(column.index.astype(np.int32), row))
            return curves if column.scale is None else (curves.T * gather(column.scale, row)).T
        if column.dtype.kind == "U":
            return ""
        is_constant = (column == column[:1]).all()
        return gather(column[:1], 0 * row) if is_constant else gather(column, row)

    return Profiles._make(map(own, model.profiles)).on(weekday, GRAPH)


def _hours(policy: Policy, row: Traced, given: Value, day: Value) -> OpenShares:
    """`given` is (7, steps, rows). Each of the logs' distinct hours and zones is stored once."""
    profiles, steps = policy.model.profiles, policy.steps_per_day
    zones = np.where(profiles.timezone == "", policy.timezone(), profiles.timezone)
    pairs = np.column_stack([profiles.hours, np.where(profiles.hours == "", "UTC", zones)])
    distinct, index = np.unique(pairs, axis=0, return_inverse=True)
    kinds, kind = distinct.tolist(), gather(index.reshape(-1), row)
    shares = np.array([open_by_weekday(text, steps) for text, _ in kinds])
    by_weekday = where(given >= 0.0, given, gather(shares, kind).transpose(1, 2, 0))
    is_today = abs(np.arange(WEEK)[:, None, None] - weekday_of(day)) < 0.5
    today = (by_weekday * is_today).sum(0)

    # A graph has no time zones, so it lists the coming days on which the clocks change.
    trained = date.fromisoformat(str(policy.manifest.get("day", date.today())))
    changes = [_clock_changes(zone, trained) for _, zone in kinds]
    for nth in range(max(map(len, changes))):
        days, moved = np.full(len(kinds), -1), np.zeros((len(kinds), steps))
        for at, ((text, zone), own) in enumerate(zip(kinds, changes, strict=True)):
            if nth < len(own):
                days[at] = epoch_day(own[nth])
                moved[at] = open_on(text, own[nth], zone_rules(zone), steps)
        applies = (abs(gather(days, kind) - day) < 0.5) & (given[0][0] < 0.0)
        today = where(applies, gather(moved, kind).T, today)
    return OpenShares(today, by_weekday)


@cache
def _clock_changes(zone: str, since: date) -> list[date]:
    rules, days = zone_rules(zone), (since + timedelta(later) for later in range(_DAYS_AHEAD))
    return [
        day for day in days if instant(day, MINUTES, rules) - instant(day, 0, rules) != 60 * MINUTES
    ]
