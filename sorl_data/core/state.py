"""The one definition of the state, shared by serving, replay and training.

The state is read from the day's `memory`, and is free of units. A policy's action is the log of
its multiplier over the state's `anchor`, an even pacer's.

The formulas run on arrays, on plain numbers and into the ONNX graph: see `arithmetic`. Their
constants were chosen by hand on the simulated market. Stored policies depend on them, so a change
must be switched on by something that only new policies store.
"""

from typing import NamedTuple

from sorl_data.core.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.core.arrays import TINY, Floats, clip
from sorl_data.core.features import FEATURES
from sorl_data.core.memory import COMPARED, Sums, recent_fading
from sorl_data.core.profiles import COLD_LOG_MARGIN, LOG_RANGE, Profiles

ACTION_LIMIT = 1.5
_FEATURE_LIMIT = 3.0
_LEVELS = [
    f"{span}_{level}"
    for span in ("day", "recent")
    for level in ("even_spend", "curve_spend", "volume", "price", "value")
]
_COLD_GAIN, _COLD_SEARCH_GAIN, _COLD_CUT = 0.25, 1.0, 0.7


class State(NamedTuple):
    features: Floats
    """(rows, FEATURES)"""
    anchor: Floats
    """Log multiplier of action 0."""
    money_left: Floats


def observe(
    memory: Floats, step: int, budget: Floats, cpa_target: Floats, profiles: Profiles
) -> State:
    """The state at the start of `step`. A `cpa_target` of 0 means none."""
    return read_state(ARRAYS, memory.T, step, budget, cpa_target, profiles)


def read_state(
    ops: Arithmetic,
    memory: Value,
    step: Value,
    budget: Value,
    cpa_target: Value,
    profiles: Profiles,
) -> State:
    """`observe` in any arithmetic, from a memory that has its entries first."""
    steps, sums = profiles.steps, Sums.of(memory)
    started = step > 0
    time_left = 1 - step / steps
    spent, recent_spend, last_spend = sums.day["spend"], sums.recent["spend"], sums.last["spend"]
    money_left = ops.maximum(budget - spent, 0.0)
    per_budget = 1 / ops.maximum(budget, TINY)
    inertia = ops.maximum(profiles.inertia, TINY)
    lowest, highest = profiles.log_lowest, profiles.log_highest

    def shift_for(log_spend: Value) -> Value:
        """The move of the log multiplier from its reference that scales spend thus."""
        return log_spend / (
            profiles.elasticity + ops.where(log_spend > 0, 1.0, -1.0) * profiles.elasticity_kink
        )

    log_left = ops.log(ops.maximum(money_left / profiles.usual_spend, TINY))
    curve_left = ops.pick(profiles.spend_share_left.T, step)
    even_need, curve_need = log_left - ops.log(time_left), log_left - ops.log(curve_left)
    even_gap, curve_shift = shift_for(even_need), shift_for(curve_need)

    def levels(span: dict[str, Value]) -> list[Value]:
        even, curve, *others = [
            ops.log((span[seen] + inertia) / (span[usual] + inertia)) for seen, usual in COMPARED
        ]
        even_undone, curve_undone = shift_for(even_need - even), shift_for(curve_need - curve)
        return [even_gap - even_undone, curve_shift - curve_undone, *others]

    day_levels, recent_levels = levels(sums.day), levels(sums.recent)
    even = profiles.log_reference + even_gap - day_levels[0]
    along_curve = profiles.log_reference + curve_shift - day_levels[1]

    last = ops.where(started, sums.last["log_multiplier"], profiles.log_reference)
    needed = ops.maximum(money_left, TINY) / (steps - step)
    cold = ops.where(started, _cold_start(ops, sums, last, needed, profiles), last)
    paced = ops.where(profiles.known > 0, even, cold)
    spend_ahead = ops.minimum(money_left, profiles.usual_spend * curve_left + spent * time_left)
    ceiling = _cpa_ceiling(ops, sums, cpa_target, spend_ahead, profiles)
    anchor = ops.clip(ops.minimum(paced, ceiling), lowest, highest)
    forecast = ops.clip(ops.minimum(along_curve, ceiling), lowest, highest)

    recent_steps = (1 - recent_fading(steps) ** step) / (1 - recent_fading(steps))
    recent_excess = recent_spend * per_budget * steps - recent_steps
    share_left = money_left * per_budget
    named = {
        "time_left": time_left,
        "money_left": share_left,
        "money_spent": spent * per_budget,
        "urgency": (steps - step) ** -0.5,
        "even_gap": even_gap,
        "curve_gap": curve_shift - even_gap,
        "step_weight": ops.log(ops.pick(profiles.spend_share.T, step) * steps) / 2,
        "forecast": forecast - anchor,
        "last_action": (last - anchor) * started,
        "schedule_lead": share_left - time_left,
        "last_pace": last_spend * per_budget * steps - started,
        "recent_pace": recent_excess / ops.maximum(recent_steps, 1.0),
        "cpa_room": ops.minimum(ceiling - paced, 0.5) - 0.5,
        "inelasticity": 1 / profiles.elasticity,
        "thinness": inertia**0.5,
        **dict(zip(_LEVELS, day_levels + recent_levels, strict=True)),
    }
    columns = [named[name] for name in FEATURES]
    features = clip(ops.table(columns, anchor), -_FEATURE_LIMIT, _FEATURE_LIMIT)
    return State(features, anchor, money_left)


def _cold_start(
    ops: Arithmetic, sums: Sums, last: Value, needed: Value, profiles: Profiles
) -> Value:
    """An integral controller, which needs no units. It climbs fast until its first win."""
    pace = sums.last["spend"] / needed
    gain = ops.where(sums.day["spend"] > 0, _COLD_GAIN, _COLD_SEARCH_GAIN)
    max_cut = _COLD_CUT * ops.maximum(ops.log(ops.maximum(pace, 1.0)), 1.0)
    moved = last + ops.maximum(gain * (1 - pace), -max_cut)
    # No auctions may mean a bid too low for a first stage, or only that the campaign is closed.
    unheard = ops.minimum(moved, ops.maximum(last, profiles.log_highest - COLD_LOG_MARGIN))
    return ops.where(sums.last["volume"] > 0, moved, unheard)


def _cpa_ceiling(
    ops: Arithmetic,
    sums: Sums,
    cpa_target: Value,
    spend_ahead: Value,
    profiles: Profiles,
) -> Value:
    """The log multiplier at which the whole day's cost per value would end on the target."""
    spent, value, bid_value = (sums.day[name] for name in ("spend", "value_won", "winning_bids"))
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
