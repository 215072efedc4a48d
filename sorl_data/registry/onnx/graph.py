"""The whole of `Policy.decide` as a graph: belief, planner, networks, exploration and caps."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.arithmetic import Value
from sorl_data.bidding.caps import Caps
from sorl_data.bidding.day import Day, late_spend_of, observe
from sorl_data.bidding.decision import DaySoFar, Request
from sorl_data.bidding.features import columns_of
from sorl_data.bidding.history import MEAN_PRICE, MULTIPLIER, SPEND, Reports
from sorl_data.bidding.profiles import SATURDAY, Profiles
from sorl_data.bidding.terms import OPTIONAL, Terms
from sorl_data.bidding.timeline import History
from sorl_data.registry.onnx.files import Inputs, position_in, serialise
from sorl_data.registry.onnx.tracing import GRAPH, Traced, gather, where
from sorl_data.serving import Policy, StepStats
from sorl_data.serving.model import Model
from sorl_data.serving.requests import MAX_INPUT

# A negative number stands for an argument that Python was not given.
_OPTIONAL = {
    **dict.fromkeys(("day_of_week", "days_since_1970", "history_steps", "report_lag"), -1),
    **{name: -1.0 for name in (*OPTIONAL, "spent", *Caps._fields) if name != "cpa_target"},
}


def to_onnx(policy: Policy) -> bytes:
    examples: dict[str, NDArray[Any]] = {
        "campaign_id": np.array([""], dtype=object),
        "step": np.zeros(1, np.int64),
        "budget": np.ones(1),
        "cpa_target": np.zeros(1),
        "history": np.ones((1, policy.steps_per_day, len(StepStats._fields))),
        "explore": np.ones(1, bool),
        "uniform": np.zeros(1),
    }
    inputs = Inputs(examples, _OPTIONAL)
    metadata = {
        "policy_id": policy.policy_id,
        "steps_per_day": str(policy.steps_per_day),
        "history_columns": ",".join(StepStats._fields),
        "state_columns": ",".join(policy.model.features),
        "shading": "true" if policy.model.shading else "false",
    }
    return serialise(inputs, _decide(policy, inputs), metadata)


class _Checked(NamedTuple):
    """A graph's checked inputs. It cannot raise, so a bad row is flagged and set to zeros."""

    valid: Value
    step: Value
    reported: Value
    filled: Value
    """The number of the history's steps that were given."""
    stats: Value
    spent: Value
    uniform: Value
    terms: Terms


def _decide(policy: Policy, given: dict[str, Value]) -> dict[str, Traced]:
    model = policy.model
    profiles = _profiles(model, given["campaign_id"], given["day_of_week"])
    asked = _checked(given, profiles)
    valid, step, has_spent = asked.valid, asked.step, given["spent"] >= 0.0

    today = _observed(asked, has_spent, profiles)
    known_spend = where(has_spent, asked.spent, asked.stats[SPEND].sum(axis=0))
    last = GRAPH.pick(asked.stats[MULTIPLIER], np.maximum(asked.filled - 1, 0))
    caps = Caps._make(_given_or(given[name], np.inf) for name in Caps._fields)
    request = Request(
        profiles,
        given["days_since_1970"],
        asked.terms,
        caps.tightened(policy.caps, GRAPH),
        DaySoFar(step, asked.reported, today, known_spend, last),
        valid & given["explore"] & model.exploration.covers(step),
        asked.uniform,
    )
    choice, state, money_left, max_spend, max_bid = model.decide(GRAPH, request)
    return {
        "multiplier": where(valid, choice.multiplier, 0.0),
        "planned_multiplier": where(valid, choice.planned, 0.0),
        "density": choice.density,
        "money_left": money_left,
        "state": gather(state.features, columns_of(model.features), axis=1),
        "valid": valid,
        "max_spend": max_spend,
        "bid_cap": where(valid, max_bid, 0.0),
    }


def _profiles(model: Model, campaign_id: Traced, day_of_week: Value) -> Profiles:
    """`Model.profiles_on`. A column that is the same at weekends is stored once."""
    row, rows = position_in(model.campaigns, campaign_id), len(model.profiles.known)
    place = row + where(day_of_week >= SATURDAY, rows, 0)
    return Profiles._make(
        gather(column[:rows], row)
        if np.array_equal(column[:rows], column[rows:])
        else gather(column, place)
        for column in model.by_kind_of_day
    )


def _checked(given: dict[str, Value], profiles: Profiles) -> _Checked:
    step, steps = given["step"], profiles.steps
    reported = np.maximum(step - _given_or(given["report_lag"], 0), 0)
    filled = _given_or(given["history_steps"], step)
    stats: Value = where(np.arange(steps)[:, None] < filled, given["history"].T, 0.0)
    logged = profiles.logged_terms(GRAPH)
    optional = [_given_or(given[name], getattr(logged, name)) for name in OPTIONAL]
    terms = Terms(given["budget"], *optional)
    # A cap may be infinite.
    finite = [term for term, none in zip(optional, OPTIONAL.values(), strict=True) if none < np.inf]
    spent = _given_or(given["spent"], 0.0)
    is_price = np.arange(len(StepStats._fields))[:, None, None] == MEAN_PRICE
    checked = where(is_price, np.fmax(stats, 0.0), stats)
    faults = where(_within(checked, MAX_INPUT), 0.0, 1.0).sum(axis=0).sum(axis=0)
    accounted_for = where(given["spent"] >= 0.0, reported, filled) >= reported
    valid = (faults < 1.0) & _within(step, steps) & (filled <= step) & accounted_for
    valid = valid & (given["uniform"] < 1.0) & (given["day_of_week"] < 7)
    for amount in (terms.budget, *finite, spent, given["uniform"]):
        valid = valid & _within(amount, MAX_INPUT)
    step, reported, filled = (where(valid, count, 0) for count in (step, reported, filled))
    stats, spent, uniform, *own = (
        where(valid, one, 0.0) for one in (stats, spent, given["uniform"], *terms)
    )
    return _Checked(valid, step, reported, filled, stats, spent, uniform, Terms(*own))


def _given_or(given: Value, default: Value) -> Value:
    return where(given >= 0, given, default)


def _observed(asked: _Checked, has_spent: Value, profiles: Profiles) -> Day:
    """`observe_history`, for rows that are each at their own step of a padded history."""
    steps, given = profiles.steps, np.minimum(asked.filled, asked.reported)
    timeline = History(steps, has_rows=True, last=np.maximum(asked.reported - 1, 0))
    stats = where(timeline.step < given, asked.stats, 0.0)
    late = late_spend_of(GRAPH, stats, asked.spent, timeline.step, given, asked.reported, steps)
    reports = Reports._make(
        [*map(stats.__getitem__, range(MEAN_PRICE + 1)), where(has_spent, late, 0.0)]
    )
    return observe(GRAPH, timeline, reports, asked.terms.budget, profiles)


def _within(value: Value, end: float) -> Value:
    return (value >= 0) & (value < end)
