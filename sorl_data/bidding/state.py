"""The one definition of the state, shared by serving, replay and training.

The state is read from the day's `memory`, and is free of units. A policy's action is the log of
its multiplier over the state's `anchor`: an even pacer's on a usual day, and the planner's on one
full of `Surprises`.

The formulas run on arrays, on plain numbers and into the ONNX graph: see `arithmetic`. Their
constants were chosen by hand on the simulated market. Stored policies depend on them, so a change
must be switched on by something that only new policies store.
"""

from typing import NamedTuple

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.cold_start import cold_start
from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.memory import COMPARED, Sums, recent_fading
from sorl_data.bidding.planner import Solution, solve
from sorl_data.bidding.profiles import LOG_RANGE, Profiles
from sorl_data.bidding.surprises import Surprises
from sorl_data.support.arrays import TINY, Floats, clip

ACTION_LIMIT = 1.5
_FEATURE_LIMIT = 3.0
_LEVELS = [
    f"{span}_{level}"
    for span in ("day", "recent")
    for level in ("even_spend", "curve_spend", "volume", "price", "value")
]
# A step may spend this many times its plan, and always enough for a thin campaign's few wins.
_MAX_PACE, _MIN_WINS, _MIN_SHARE_OF_MONEY = 2.5, 10, 0.01
# The day's first step is bid before any of its values have been seen.
_MAX_FIRST_PACE = 1.25


class State(NamedTuple):
    features: Floats
    """(rows, FEATURES)"""
    anchor: Floats
    """Log multiplier of action 0."""
    money_left: Floats
    trust: Floats
    """The share of an action that is carried out: 0 for a new campaign or a surprising day."""
    max_spend: Floats
    """The most that this step should spend."""
    last: Floats
    """Log of the day's latest multiplier above 0, or of the reference if there has been none."""
    planner_action: Floats
    """The action that carries out the planner's choice, within the target and the limits."""
    solution: Solution
    """The planner's choice, or for a new campaign the cold start's."""
    ceiling: Floats
    """The greatest log multiplier that keeps to the CPA target."""


def observe(
    memory: Floats, step: int, budget: Floats, max_cost: Floats, profiles: Profiles
) -> State:
    """The state at the start of `step`. `max_cost` is per unit of value, and 0 for none."""
    return read_state(ARRAYS, memory.T, step, budget, max_cost, profiles)


def read_state(
    ops: Arithmetic,
    memory: Value,
    step: Value,
    budget: Value,
    max_cost: Value,
    profiles: Profiles,
) -> State:
    """`observe` in any arithmetic, from a memory that has its entries first."""
    steps, sums = profiles.steps, Sums.of(memory)
    started = step > 0
    time_left = 1 - step / steps
    spent, recent_spend, last_spend = sums.spent, sums.recent["spend"], sums.last["spend"]
    money_left = ops.maximum(budget - spent, 0.0)
    per_budget = 1 / ops.maximum(budget, TINY)
    share_left = money_left * per_budget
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
    lead = (curve_left - share_left) * started
    surprises = Surprises.of(ops, sums, profiles)
    solution = solve(ops, sums, step, money_left, lead, surprises, profiles)
    solved, paced = solution.log_multiplier, even
    if ops.may_hold(profiles.known < 1):
        cold = cold_start(ops, sums, step, money_left, lead, profiles)
        solved, paced = (ops.where(profiles.known > 0, own, cold) for own in (solved, paced))
    spend_ahead = ops.minimum(money_left, profiles.usual_spend * curve_left + spent * time_left)
    ceiling = _cpa_ceiling(ops, sums, max_cost, spend_ahead, profiles)
    anchor = ops.clip(ops.minimum(paced, ceiling), lowest, highest)
    forecast = ops.clip(ops.minimum(along_curve, ceiling), lowest, highest)
    resolver = ops.clip(ops.minimum(solved, ceiling), lowest, highest) - anchor

    recent_steps = (1 - recent_fading(steps) ** step) / (1 - recent_fading(steps))
    recent_excess = recent_spend * per_budget * steps - recent_steps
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
        "resolver": resolver,
    }
    columns = [named[name] for name in FEATURES]
    features = clip(ops.table(columns, anchor), -_FEATURE_LIMIT, _FEATURE_LIMIT)
    surprise = surprises.greatest(ops)
    return State(
        features=features,
        anchor=anchor + surprise * resolver,
        money_left=money_left,
        trust=profiles.known * (1 - surprise),
        max_spend=_max_spend(ops, sums, step, money_left, surprises.awaited, profiles),
        last=sums.last_log_multiplier(ops, profiles),
        planner_action=ops.clip(resolver, -_FEATURE_LIMIT, _FEATURE_LIMIT),
        solution=solution._replace(log_multiplier=solved),
        ceiling=ceiling,
    )


def _max_spend(
    ops: Arithmetic,
    sums: Sums,
    step: Value,
    money_left: Value,
    awaited: Value,
    profiles: Profiles,
) -> Value:
    """A few times the step's planned spend, and the money that an outage has left unspent."""
    share = ops.pick(profiles.spend_share.T, step)
    curve_left = ops.pick(profiles.spend_share_left.T, step)
    pace = ops.where(step > 0, _MAX_PACE, _MAX_FIRST_PACE)
    paced = money_left * (pace * share + awaited) / (curve_left + awaited)
    cost_today = sums.day["spend"] / ops.maximum(sums.day["wins"], 1.0)
    win_cost = ops.where(profiles.known > 0, profiles.win_cost, cost_today)
    least = ops.maximum(_MIN_WINS * win_cost, _MIN_SHARE_OF_MONEY * money_left)
    return ops.minimum(ops.maximum(paced, least), money_left)


def _cpa_ceiling(
    ops: Arithmetic,
    sums: Sums,
    max_cost: Value,
    spend_ahead: Value,
    profiles: Profiles,
) -> Value:
    """The log multiplier at which the whole day's cost per value would end on the target."""
    spent, value, bid_value = (sums.day[name] for name in ("spend", "value_won", "winning_bids"))
    usual = profiles.inertia * profiles.usual_spend * profiles.known + TINY
    cost_ratio = (spent + usual) / (bid_value + usual / ops.maximum(profiles.cost_ratio, TINY))
    slack = max_cost * value - spent
    on_target = ops.log(ops.maximum(max_cost, TINY) / ops.maximum(cost_ratio, 0.05))
    ceiling = on_target + ops.clip(slack / ops.maximum(spend_ahead, TINY), -0.5, 0.5)
    return ops.where(max_cost > 0, ceiling, profiles.log_highest + LOG_RANGE)


def log_multiplier_of(
    action: Floats, state: State, profiles: Profiles, ops: Arithmetic = ARRAYS
) -> Floats:
    """The log multiplier that an action leads to, within the campaign's limits."""
    shift = ops.clip(action, -ACTION_LIMIT, ACTION_LIMIT) * state.trust
    landed: Floats = ops.clip(state.anchor + shift, profiles.log_lowest, profiles.log_highest)
    return landed
