"""The whole of `Policy.decide` as a graph: scaling, cold start, networks, exploration and caps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sorl_data.core.arithmetic import Value
from sorl_data.core.features import columns_of
from sorl_data.core.history import MEAN_PRICE, MULTIPLIER, SPEND
from sorl_data.core.memory import ENTRIES, memory_weights, summands
from sorl_data.core.profiles import Profiles
from sorl_data.core.state import read_state
from sorl_data.core.targets import max_cost_per_value
from sorl_data.onnx_export.files import Inputs, position_in, serialise
from sorl_data.onnx_export.tracing import GRAPH, Traced, gather, where
from sorl_data.serving import Policy, StepStats
from sorl_data.serving.caps import Caps, Choice, within
from sorl_data.serving.requests import MAX_INPUT

_OPTIONAL = {
    **dict.fromkeys(("roas_target", "spent", *Caps._fields), -1.0),
    "history_steps": -1,
    "report_lag": 0,
}
"""Each input's default. A negative number stands for an argument that Python was not given."""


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


def _decide(policy: Policy, given: dict[str, Value]) -> dict[str, Traced]:
    model, steps = policy.model, policy.steps_per_day
    row = position_in(model.campaigns, given["campaign_id"])
    profiles = Profiles._make(gather(column, row) for column in model.profiles)
    step, uniform, budget = given["step"], given["uniform"], given["budget"]
    cpa_target = _given_or(given["cpa_target"], profiles.cpa_target)
    roas_target = _given_or(given["roas_target"], profiles.roas_target)
    has_spent, spent = given["spent"] >= 0.0, _given_or(given["spent"], 0.0)
    filled: Value = _given_or(given["history_steps"], step)
    reported = np.maximum(step - given["report_lag"], 0)
    stats: Value = where(np.arange(steps)[:, None] < filled, given["history"].T, 0.0)

    # A graph cannot raise. Bad input is flagged, and bids nothing.
    is_price = np.arange(len(StepStats._fields))[:, None, None] == MEAN_PRICE
    checked = where(is_price, np.fmax(stats, 0.0), stats)
    faults = where(_within(checked, MAX_INPUT), 0.0, 1.0).sum(axis=0).sum(axis=0)
    valid = (faults < 1.0) & _within(step, steps) & _within(uniform, 1.0)
    valid = valid & (filled <= step) & (reported <= step)
    valid = valid & (where(has_spent, reported, filled) >= reported)
    amounts = budget, cpa_target, roas_target, spent, uniform
    for amount in amounts:
        valid = valid & _within(amount, MAX_INPUT)
    step, reported, filled = (where(valid, count, 0) for count in (step, reported, filled))
    budget, cpa_target, roas_target, spent, uniform = (where(valid, one, 0.0) for one in amounts)
    stats = where(valid, stats, 0.0)

    covered = np.minimum(filled, reported)
    memory = _sums(stats, covered, profiles)
    at = ENTRIES.index((0, "spend"))
    memory[at] = where(has_spent, spent, memory[at])
    ratios = profiles.conversion_ratio, profiles.revenue_per_conversion
    target = max_cost_per_value(cpa_target, roas_target, *ratios, GRAPH)
    state: Value = read_state(GRAPH, memory, reported, budget, target, profiles)
    known_spend = where(has_spent, spent, stats[SPEND].sum(axis=0))
    money_left = where(reported < step, np.maximum(budget - known_spend, 0.0), state.money_left)

    draws = valid & given["explore"] & model.exploration.covers(step)
    plans = [model.plan(state, profiles, exploring, GRAPH) for exploring in (True, False)]
    plan: Value = where(draws, *plans)
    drawn, density = model.draw(state, plan, uniform, GRAPH)
    choice = Choice(
        GRAPH.exp(plan), GRAPH.exp(where(draws, drawn, plan)), where(draws, density, 0.0)
    )
    caps = Caps._make(_given_or(given[name], np.inf) for name in Caps._fields)
    caps = caps.tightened(policy.caps, GRAPH)
    last = where(filled > 0, GRAPH.pick(stats[MULTIPLIER], np.maximum(filled - 1, 0)), 0.0)
    choice = within(choice, model.exploration.zone, *caps.bounds(last, GRAPH), GRAPH)
    return {
        "multiplier": where(valid, choice.multiplier, 0.0),
        "planned_multiplier": where(valid, choice.planned, 0.0),
        "density": choice.density,
        "money_left": money_left,
        "state": gather(state.features, columns_of(model.features), axis=1),
        "valid": valid,
        "max_spend": money_left,
        "bid_cap": where(valid, caps.max_bid, 0.0),
    }


def _given_or(given: Value, default: Value) -> Value:
    return where(given >= 0, given, default)


def _sums(stats: Traced, step: Value, profiles: Profiles) -> list[Traced]:
    """`remember`, for rows that are each at their own step of a padded history."""
    steps = profiles.steps
    column = np.minimum(np.arange(steps)[:, None] + steps - step, steps)
    weights = gather(np.pad(memory_weights(steps), ((0, 0), (0, 1))), column, axis=1)
    of_span = [weights[span] for span in range(weights.shape[0])]
    added = summands(GRAPH, stats, np.arange(steps)[:, None], profiles, lambda curve: curve.T)
    return [(of_span[span] * added[name]).sum(axis=0) for span, name in ENTRIES]


def _within(value: Value, end: float) -> Value:
    return (value >= 0) & (value < end)
