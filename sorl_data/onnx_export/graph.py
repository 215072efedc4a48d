"""The whole of `Policy.decide` as a graph: scaling, cold start, networks and exploration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto, helper

from sorl_data.core.arithmetic import Value
from sorl_data.core.features import columns_of
from sorl_data.core.history import MEAN_PRICE
from sorl_data.core.memory import ENTRIES, memory_weights, summands
from sorl_data.core.profiles import Profiles
from sorl_data.core.state import read_state
from sorl_data.onnx_export.tracing import GRAPH, Tape, Traced, gather, where
from sorl_data.serving import Policy, StepStats
from sorl_data.serving.model import Model
from sorl_data.serving.requests import MAX_INPUT

INTERFACE_VERSION = 1
"""Of the names, shapes and meanings of the inputs and outputs."""

# Old enough for any runtime since 2022.
_IR_VERSION, _OPSETS = 8, {"": 17, "ai.onnx.ml": 3}


def to_onnx(policy: Policy) -> bytes:
    tape = Tape()
    examples: dict[str, NDArray[Any]] = {
        "campaign_id": np.array([""], dtype=object),
        "step": np.zeros(1, np.int64),
        "budget": np.ones(1),
        "cpa_target": np.zeros(1),
        "history": np.ones((1, policy.steps_per_day, len(StepStats._fields))),
        "explore": np.ones(1, bool),
        "uniform": np.zeros(1),
    }
    inputs = {name: Traced(tape, name, example) for name, example in examples.items()}
    outputs = _decide(policy.model, **inputs)
    tape.nodes += [helper.make_node("Identity", [outputs[name].name], [name]) for name in outputs]
    graph = helper.make_graph(
        tape.nodes,
        policy.policy_id,
        [_declared(*item) for item in inputs.items()],
        [_declared(*item) for item in outputs.items()],
        list(tape.constants.values()),
    )
    model = helper.make_model(
        graph,
        producer_name="sorl-data",
        ir_version=_IR_VERSION,
        model_version=INTERFACE_VERSION,
        opset_imports=[helper.make_opsetid(*item) for item in _OPSETS.items()],
    )
    metadata = {
        "policy_id": policy.policy_id,
        "steps_per_day": str(policy.steps_per_day),
        "history_columns": ",".join(StepStats._fields),
        "state_columns": ",".join(policy.model.features),
    }
    helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())


def _decide(
    model: Model,
    campaign_id: Traced,
    step: Value,
    budget: Value,
    cpa_target: Value,
    history: Value,
    explore: Value,
    uniform: Value,
) -> dict[str, Traced]:
    steps = model.profiles.steps
    row = _row_of(model, campaign_id)
    profiles = Profiles._make(gather(column, row) for column in model.profiles)
    target = where(cpa_target >= 0.0, cpa_target, profiles.cpa_target)
    stats: Value = where(np.arange(steps)[:, None] < step, history.T, 0.0)

    # A graph cannot raise. Bad input is flagged, and bids nothing.
    is_price = np.arange(len(StepStats._fields))[:, None, None] == MEAN_PRICE
    checked = where(is_price, np.fmax(stats, 0.0), stats)
    faults = where(_within(checked, MAX_INPUT), 0.0, 1.0).sum(axis=0).sum(axis=0)
    valid = (faults < 1.0) & _within(step, steps) & _within(uniform, 1.0)
    valid = valid & _within(budget, MAX_INPUT) & _within(target, MAX_INPUT)
    step, stats = where(valid, step, 0), where(valid, stats, 0.0)
    budget, target, uniform = (where(valid, given, 0.0) for given in (budget, target, uniform))

    state = read_state(GRAPH, _sums(stats, step, profiles), step, budget, target, profiles)
    plans = [model.plan(state, profiles, exploring, GRAPH) for exploring in (True, False)]
    draws = valid & explore & model.exploration.covers(step)
    planned: Value = where(draws, *plans)
    drawn, density = model.draw(state, planned, uniform, GRAPH)
    state_of_graph: Value = state
    return {
        "multiplier": where(valid, GRAPH.exp(where(draws, drawn, planned)), 0.0),
        "planned_multiplier": where(valid, GRAPH.exp(planned), 0.0),
        "density": where(draws, density, 0.0),
        "money_left": state_of_graph.money_left,
        "state": gather(state.features, columns_of(model.features), axis=1),
        "valid": valid,
    }


def _sums(stats: Traced, step: Value, profiles: Profiles) -> list[Traced]:
    """`remember`, for rows that are each at their own step of a padded history."""
    steps = profiles.steps
    column = np.minimum(np.arange(steps)[:, None] + steps - step, steps)
    weights = gather(np.pad(memory_weights(steps), ((0, 0), (0, 1))), column, axis=1)
    of_span = [weights[span] for span in range(weights.shape[0])]
    added = summands(stats, profiles, lambda curve: curve.T)
    return [(of_span[span] * added[name]).sum(axis=0) for span, name in ENTRIES]


def _row_of(model: Model, campaign_id: Traced) -> Traced:
    return campaign_id.tape.record(
        "LabelEncoder",
        [campaign_id],
        np.zeros(1, np.int64),
        domain="ai.onnx.ml",
        keys_strings=model.campaigns,
        values_int64s=range(len(model.campaigns)),
        default_int64=len(model.campaigns),
    )


def _within(value: Value, end: float) -> Value:
    return (value >= 0) & (value < end)


def _declared(name: str, value: Traced) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(value.example.dtype)
    return helper.make_tensor_value_info(name, kind, ["batch", *value.shape[1:]])
