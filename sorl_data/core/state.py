"""The one definition of the state, shared by serving, replay and training.

A day so far is folded into a `memory`: a few sums over its steps, each kept for the whole day,
for the recent steps and for the last step. The state is read from that memory, and is free of
units. A policy's action is the log of its multiplier over the state's `anchor`, an even pacer's.

The formulas run on arrays, on plain numbers and into the ONNX graph: see `arithmetic`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sorl_data.core.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.core.arrays import TINY, Floats, clip
from sorl_data.core.history import (
    AUCTIONS,
    MEAN_PRICE,
    MULTIPLIER,
    SPEND,
    VALUE_OFFERED,
    VALUE_WON,
)
from sorl_data.core.profiles import COLD_LOG_MARGIN, LOG_RANGE, Profiles

FEATURES = (
    "time_left",  # share of the day's steps
    "money_left",  # share of the budget
    "money_spent",
    "urgency",  # grows as the last steps near
    "even_gap",  # log multiplier change that would spend evenly on a usual day
    "curve_gap",  # the further change that the usual spend curve asks for
    "step_weight",  # how busy this step usually is
    "forecast",  # the action that spends the rest along the usual curve, at today's level
    "last_action",
    "schedule_lead",  # share of time gone, less share of money gone
    "last_pace",  # spend over the even rate, less one
    "recent_pace",
    "cpa_room",  # negative where the CPA target, not the budget, sets the anchor
    "inelasticity",
    "thinness",  # how little today's first steps say about the rest
    # Today against a usual day, in logs. Spend is given as the multiplier change that undoes it.
    "day_even_spend",
    "day_curve_spend",
    "day_volume",
    "day_price",
    "day_value",
    "recent_even_spend",
    "recent_curve_spend",
    "recent_volume",
    "recent_price",
    "recent_value",
)
ACTION_LIMIT = 1.5
_FEATURE_LIMIT = 3.0

_DAY, _RECENT, _LAST = range(3)
_RECENT_SHARE_OF_DAY = 0.08
# The memory's sums: five quantities as seen, the same five as expected, then four more.
_COMPARED = 5
_VOLUME = 2
_MONEY, _VALUE, _BID_VALUE, _LOG_MULTIPLIER = range(10, 14)
_SUMS = 14

_COLD_GAIN, _COLD_SEARCH_GAIN, _COLD_CUT = 0.25, 1.0, 0.7


class State(NamedTuple):
    features: Floats
    """(rows, FEATURES)"""
    anchor: Floats
    """Log multiplier of action 0."""
    money_left: Floats


@cache
def memory_weights(steps_per_day: int) -> Floats:
    """(3, steps): what each span keeps of a step. The last column is the latest step."""
    age = np.arange(steps_per_day)[::-1]
    return np.stack([np.ones(steps_per_day), _fading(steps_per_day) ** age, age == 0])


def _fading(steps_per_day: int) -> float:
    return math.exp(-1 / (_RECENT_SHARE_OF_DAY * steps_per_day))


def remember(history: Floats, profiles: Profiles) -> Floats:
    """The memory, (rows, 3, sums), of a day's first steps, (rows, steps so far, StepStats).

    For a single row, the history, the profiles and the memory may all lack the first axis.
    """
    done = history.shape[-2]
    weights = memory_weights(profiles.steps)[:, profiles.steps - done :]
    terms = summands(np.ascontiguousarray(history.T), profiles, lambda curve: curve.T[:done])
    if history.ndim == 2:
        return np.asarray(weights.dot(np.array(terms).T))
    return np.array([weights @ term for term in terms]).T


def empty_memory(rows: int) -> Floats:
    return np.zeros((_SUMS, 3, rows)).T


def advance(memory: Floats, stats: Floats, profiles: Profiles, step: int) -> Floats:
    """`memory` after one more step, (rows, StepStats). It equals `remember` of all the steps."""
    kept = memory_weights(profiles.steps)[:, -2:-1]
    terms = np.array(summands(stats.T, profiles, lambda curve: curve[:, step]))
    return np.transpose(kept * memory.T + terms[:, None])


def summands(stats: Value, profiles: Profiles, usual: Callable[[Floats], Value]) -> list[Value]:
    """What steps add to each sum. `stats` has StepStats first and the rows last.

    `usual` takes those steps out of one of the profiles' curves.
    """
    multiplier, spend = stats[MULTIPLIER], stats[SPEND]
    price, value_won = stats[MEAN_PRICE], stats[VALUE_WON]
    log_multiplier = np.log(np.maximum(multiplier, TINY))
    shift = clip(log_multiplier - profiles.log_reference, -LOG_RANGE, LOG_RANGE)
    response = np.exp(profiles.elasticity * shift + profiles.bend * np.maximum(shift, -shift))
    reach = np.exp(profiles.volume_elasticity * shift)
    spend_share = spend * (1 / profiles.usual_spend)
    volume = stats[AUCTIONS] * profiles.per_auction
    return [
        spend_share,
        spend_share,
        volume,
        volume * np.fmax(price, 0.0) * usual(profiles.per_price),
        stats[VALUE_OFFERED] * profiles.per_auction * usual(profiles.per_value),
        response * (1 / profiles.steps),
        response * usual(profiles.spend_share),
        reach * usual(profiles.auction_share),
        volume * (price >= 0.0),
        volume,
        spend,
        value_won,
        multiplier * value_won,
        log_multiplier,
    ]


def observe(
    memory: Floats, step: int, budget: Floats, cpa_target: Floats, profiles: Profiles
) -> State:
    """The state at the start of `step`. A `cpa_target` of 0 means none."""
    return read_state(ARRAYS, memory.T, step, budget, cpa_target, profiles)


def read_state(
    ops: Arithmetic, sums: Value, step: Value, budget: Value, cpa_target: Value, profiles: Profiles
) -> State:
    """`observe` in any arithmetic, from the memory as `sums[sum][span]`."""
    steps = profiles.steps
    started = step > 0
    time_left = 1 - step / steps
    spent, recent_spend, last_spend = (sums[_MONEY][span] for span in (_DAY, _RECENT, _LAST))
    money_left = ops.maximum(budget - spent, 0.0)
    per_budget = 1 / ops.maximum(budget, TINY)
    inertia = ops.maximum(profiles.inertia, TINY)
    lowest, highest = profiles.log_lowest, profiles.log_highest

    def shift_for(log_spend: Value) -> Value:
        """The move of the log multiplier from its reference that scales spend thus."""
        return log_spend / (
            profiles.elasticity + ops.where(log_spend > 0, 1.0, -1.0) * profiles.bend
        )

    log_left = ops.log(ops.maximum(money_left / profiles.usual_spend, TINY))
    curve_left = ops.pick(profiles.spend_share_left.T, step)
    even_need, curve_need = log_left - ops.log(time_left), log_left - ops.log(curve_left)
    even_gap, curve_shift = shift_for(even_need), shift_for(curve_need)

    def levels(span: int) -> list[Value]:
        even, curve, *others = [
            ops.log((sums[seen][span] + inertia) / (sums[seen + _COMPARED][span] + inertia))
            for seen in range(_COMPARED)
        ]
        even_undone, curve_undone = shift_for(even_need - even), shift_for(curve_need - curve)
        return [even_gap - even_undone, curve_shift - curve_undone, *others]

    day_levels, recent_levels = levels(_DAY), levels(_RECENT)
    even = profiles.log_reference + even_gap - day_levels[0]
    along_curve = profiles.log_reference + curve_shift - day_levels[1]

    last = ops.where(started, sums[_LOG_MULTIPLIER][_LAST], profiles.log_reference)
    needed = ops.maximum(money_left, TINY) / (steps - step)
    cold = ops.where(started, _cold_start(ops, sums, last, needed, profiles), last)
    paced = ops.where(profiles.known > 0, even, cold)
    spend_ahead = ops.minimum(money_left, profiles.usual_spend * curve_left + spent * time_left)
    ceiling = _cpa_ceiling(ops, sums, cpa_target, spend_ahead, profiles)
    anchor = ops.clip(ops.minimum(paced, ceiling), lowest, highest)
    forecast = ops.clip(ops.minimum(along_curve, ceiling), lowest, highest)

    recent_steps = (1 - _fading(steps) ** step) / (1 - _fading(steps))
    share_left = money_left * per_budget
    columns = [
        time_left,
        share_left,
        spent * per_budget,
        (steps - step) ** -0.5,
        even_gap,
        curve_shift - even_gap,
        ops.log(ops.pick(profiles.spend_share.T, step) * steps) / 2,
        forecast - anchor,
        (last - anchor) * started,
        share_left - time_left,
        last_spend * per_budget * steps - started,
        (recent_spend * per_budget * steps - recent_steps) / ops.maximum(recent_steps, 1.0),
        ops.minimum(ceiling - paced, 0.5) - 0.5,
        1 / profiles.elasticity,
        inertia**0.5,
        *day_levels,
        *recent_levels,
    ]
    features = clip(ops.table(columns, anchor), -_FEATURE_LIMIT, _FEATURE_LIMIT)
    return State(features, anchor, money_left)


def _cold_start(
    ops: Arithmetic, sums: Value, last: Value, needed: Value, profiles: Profiles
) -> Value:
    """An integral controller, which needs no units. It climbs fast until its first win."""
    pace = sums[_MONEY][_LAST] / needed
    gain = ops.where(sums[_MONEY][_DAY] > 0, _COLD_GAIN, _COLD_SEARCH_GAIN)
    max_cut = _COLD_CUT * ops.maximum(ops.log(ops.maximum(pace, 1.0)), 1.0)
    moved = last + ops.maximum(gain * (1 - pace), -max_cut)
    # No auctions may mean a bid too low for a first stage, or only that the campaign is closed.
    unheard = ops.minimum(moved, ops.maximum(last, profiles.log_highest - COLD_LOG_MARGIN))
    return ops.where(sums[_VOLUME][_LAST] > 0, moved, unheard)


def _cpa_ceiling(
    ops: Arithmetic,
    sums: Value,
    cpa_target: Value,
    spend_ahead: Value,
    profiles: Profiles,
) -> Value:
    """The log multiplier at which the whole day's cost per value would end on the target."""
    spent, value, bid_value = sums[_MONEY][_DAY], sums[_VALUE][_DAY], sums[_BID_VALUE][_DAY]
    usual = profiles.inertia * profiles.usual_spend * profiles.known + TINY
    cost_ratio = (spent + usual) / (bid_value + usual / ops.maximum(profiles.cost_ratio, TINY))
    slack = cpa_target * value - spent
    on_target = ops.log(ops.maximum(cpa_target, TINY) / ops.maximum(cost_ratio, 0.05))
    ceiling = on_target + ops.clip(slack / ops.maximum(spend_ahead, TINY), -0.5, 0.5)
    return ops.where(cpa_target > 0, ceiling, profiles.log_highest + LOG_RANGE)


def log_multiplier_of(
    action: Floats, state: State, profiles: Profiles, ops: Arithmetic = ARRAYS
) -> Floats:
    """Where an action lands. An unknown campaign gets its anchor: no network has seen its like."""
    shift = ops.clip(action, -ACTION_LIMIT, ACTION_LIMIT) * profiles.known
    landed: Floats = ops.clip(state.anchor + shift, profiles.log_lowest, profiles.log_highest)
    return landed
