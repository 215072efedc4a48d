"""What a network is shown of the day, in numbers that are free of units.

A stored network lists the features that it reads, and is matched to these by name. So a feature
may be added here, but none may be removed, renamed or given another meaning. Those that are
multipliers are in logs, over what a plain even pacer would bid.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.belief import Belief, Observed
from sorl_data.bidding.history import Reports
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.timeline import Timeline
from sorl_data.support.arrays import TINY, clip

if TYPE_CHECKING:
    from sorl_data.bidding.day import Day

FORMAT_1_FEATURES = (
    "time_left",  # share of the day's open steps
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
FEATURES: tuple[str, ...] = (
    *FORMAT_1_FEATURES,
    "resolver",  # the planner's multiplier
    # From the belief.
    "level",
    "level_error",
    "unheard",  # over the money left and itself
    "awaited",
)
_FEATURE_LIMIT = 3.0
# About two hours.
_RECENT_SHARE_OF_DAY = 0.08
# In logs. A scale of `value` beyond this is taken out of the features, as a change of its unit.
_USUAL_VALUE_SCALE = 0.5


class Levels(NamedTuple):
    """The logs of what was seen over what a usual day gives, and the latest steps' spend."""

    day_even_spend: Value
    day_curve_spend: Value
    day_volume: Value
    day_price: Value
    day_value: Value
    recent_even_spend: Value
    recent_curve_spend: Value
    recent_volume: Value
    recent_price: Value
    recent_value: Value
    recent_spend: Value
    last_spend: Value


def columns_of(names: tuple[str, ...]) -> list[int]:
    """Where each of `names` stands among `FEATURES`."""
    return [FEATURES.index(name) for name in names]


def levels_of(
    timeline: Timeline, reports: Reports, observed: Observed, belief: Belief, profiles: Profiles
) -> Levels:
    """Plain ratios, with none of the belief's judgement, for a network to weigh against it."""
    active, rescaled = observed.active, change_of_unit(observed.log_value * profiles.known)
    shift = clip(
        observed.log_multiplier + rescaled - profiles.log_reference, -_FEATURE_LIMIT, _FEATURE_LIMIT
    )
    response = active * np.exp(profiles.elasticity * shift + profiles.elasticity_kink * abs(shift))
    spend = np.maximum(reports.spend + reports.late_spend, 0.0)
    volume = active * reports.auctions * profiles.per_auction
    price = np.fmax(reports.mean_market_price, 0.0) * timeline.usual(profiles.per_price)
    value = reports.value_offered * profiles.per_auction * timeline.usual(profiles.per_value)
    reach = active * np.exp(profiles.volume_elasticity * shift)
    added = (
        active * spend,
        response * timeline.usual(profiles.open_share) / profiles.open_steps_left.T[0],
        response * timeline.usual(profiles.spend_share),
        volume,
        reach * timeline.usual(profiles.auction_share),
        volume * price,
        volume * (price > 0),
        active * value * np.exp(-rescaled),
    )
    inertia, levels = np.maximum(profiles.inertia, TINY), []
    for span in (timeline.fading(), timeline.fading(math.log(_recent_fading(profiles.steps)))):
        spent, even, curve, seen, usual, prices, priced, values = map(span.total, added)
        share = (spent + belief.unheard) / profiles.usual_spend
        pairs = (share, even), (share, curve), (seen, usual), (prices, priced), (values, seen)
        levels += [np.log((own + inertia) / (other + inertia)) for own, other in pairs]
    return Levels._make([*levels, spent, timeline.latest(spend)])


def features_of(
    ops: Arithmetic,
    day: "Day",
    step: Value,
    budget: Value,
    money_left: Value,
    planned: Value,
    ceiling: Value,
    profiles: Profiles,
) -> Value:
    """(rows, FEATURES). `planned` is the planner's log multiplier, and `ceiling` the target's."""
    belief, levels, started = day.belief, day.levels, profiles.has_opened(ops, step)
    # Time is counted in open steps, so a day of a few hours looks like any other.
    done, steps = profiles.open_steps(ops, step)
    time_left, per_budget = 1 - done / steps, 1 / ops.maximum(budget, TINY)
    share_left = money_left * per_budget

    def shift_for(log_spend: Value) -> Value:
        """The move of the log multiplier from its reference that scales spend thus."""
        kink = ops.where(log_spend > 0, 1.0, -1.0) * profiles.elasticity_kink
        return log_spend / (profiles.elasticity + kink)

    def limited(log_multiplier: Value) -> Value:
        within = ops.clip(log_multiplier, profiles.log_lowest, profiles.log_highest)
        return ops.minimum(within, ceiling)

    log_left = ops.log(ops.maximum(money_left / profiles.usual_spend, TINY))
    curve_left = ops.pick(profiles.spend_share_left.T, step)
    even_need, curve_need = log_left - ops.log(time_left), log_left - ops.log(curve_left)
    even_gap, curve_shift = shift_for(even_need), shift_for(curve_need)
    named = levels._asdict()
    for span in ("day", "recent"):
        named[f"{span}_even_spend"] = even_gap - shift_for(even_need - named[f"{span}_even_spend"])
        curve_level = named[f"{span}_curve_spend"]
        named[f"{span}_curve_spend"] = curve_shift - shift_for(curve_need - curve_level)

    reference = profiles.log_reference - change_of_unit(belief.log_value, ops)
    paced = ops.where(profiles.known > 0, reference + even_gap - named["day_even_spend"], planned)
    even, fading = limited(paced), _recent_fading(profiles.steps)
    recent_steps = (1 - fading**done) / (1 - fading)
    recent_excess = levels.recent_spend * per_budget * steps - recent_steps
    named |= {
        "time_left": time_left,
        "money_left": share_left,
        "money_spent": (belief.spent + belief.unheard) * per_budget,
        "urgency": (steps - done) ** -0.5,
        "even_gap": even_gap,
        "curve_gap": curve_shift - even_gap,
        "step_weight": ops.log(ops.pick(profiles.spend_share.T, step) * steps) / 2,
        "forecast": limited(reference + curve_shift - named["day_curve_spend"]) - even,
        "last_action": (day.account.last_log_multiplier - even) * started,
        "schedule_lead": share_left - time_left,
        "last_pace": levels.last_spend * per_budget * steps - started,
        "recent_pace": recent_excess / ops.maximum(recent_steps, 1.0),
        "cpa_room": ops.minimum(ceiling - paced, 0.5) - 0.5,
        "inelasticity": 1 / profiles.elasticity,
        "thinness": profiles.inertia**0.5,
        "resolver": planned - even,
        "level": belief.log_level,
        "level_error": belief.level_error,
        "unheard": belief.unheard / (belief.unheard + money_left + TINY),
        "awaited": belief.awaited,
    }
    table = ops.table([named[name] for name in FEATURES], planned)
    return clip(table, -_FEATURE_LIMIT, _FEATURE_LIMIT)


def _recent_fading(steps_per_day: int) -> float:
    return math.exp(-1 / (_RECENT_SHARE_OF_DAY * steps_per_day))


def change_of_unit(log_value: Value, ops: Arithmetic = ARRAYS) -> Value:
    """The part of a scale of `value` that no market brings about."""
    return log_value - ops.clip(log_value, -_USUAL_VALUE_SCALE, _USUAL_VALUE_SCALE)
