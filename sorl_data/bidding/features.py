"""The names of the state's features, in the order in which the code computes them.

A stored network lists the features that it reads, and is matched to these by name. So a feature
may be added here, but none may be removed, renamed or given another meaning.
"""

FORMAT_1_FEATURES = (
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
FEATURES: tuple[str, ...] = (
    *FORMAT_1_FEATURES,
    "resolver",  # the planner's action
)


def columns_of(names: tuple[str, ...]) -> list[int]:
    """Where each of `names` stands among `FEATURES`."""
    return [FEATURES.index(name) for name in names]
