"""The one definition of the state, shared by serving, replay and training.

A policy's action is the log of its multiplier over the planner's, so action 0 is the planner.
The formulas run on arrays, on plain numbers and into the ONNX graph: see `arithmetic`.
"""

from typing import NamedTuple

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.day import Day
from sorl_data.bidding.features import features_of
from sorl_data.bidding.planner import Plan, plan
from sorl_data.bidding.profiles import Profiles
from sorl_data.support.arrays import Floats

ACTION_LIMIT = 1.5


class State(NamedTuple):
    features: Floats
    """(rows, FEATURES)"""
    anchor: Floats
    """The log multiplier of action 0: the planner's, within the limits."""
    plan: Plan


def read_state(
    ops: Arithmetic, day: Day, step: Value, budget: Value, max_cost: Value, profiles: Profiles
) -> State:
    """The state at the start of `step`. `max_cost` is per unit of value, and 0 for no target."""
    planned = plan(ops, day, step, budget, max_cost, profiles)
    anchor = _limited(ops, planned.log_multiplier, planned, profiles)
    limits = planned.money_left, anchor, planned.ceiling
    return State(features_of(ops, day, step, budget, *limits, profiles), anchor, planned)


def log_multiplier_of(
    action: Floats, state: State, profiles: Profiles, ops: Arithmetic = ARRAYS
) -> Floats:
    """The log multiplier that an action leads to. No network is trained on new campaigns."""
    shift = ops.clip(action, -ACTION_LIMIT, ACTION_LIMIT) * profiles.known
    return _limited(ops, state.anchor + shift, state.plan, profiles)


def _limited(ops: Arithmetic, log_multiplier: Value, planned: Plan, profiles: Profiles) -> Floats:
    within = ops.clip(log_multiplier, profiles.log_lowest, profiles.log_highest)
    limited: Floats = ops.minimum(within, planned.ceiling)
    return limited
