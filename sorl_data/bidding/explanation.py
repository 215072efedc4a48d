"""Splits a decision's log multiplier into parts that add up to it."""

from typing import NamedTuple

from sorl_data.bidding import spend_table
from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State


class Explanation(NamedTuple):
    """Each part is a change of the log multiplier, given the parts before it."""

    usual: Value
    """The log of the campaign's reference multiplier, or of a new campaign's first one."""
    pace: Value
    """To spend the money left on the rest of a usual day. For a new campaign, the planner's."""
    market_level: Value
    """For how today is believed to differ from a usual day, within the limit on a climb."""
    target: Value
    """To end the day on the CPA or ROAS target. It is never positive."""
    network: Value
    """Where the actor departs from the planner, which is the sum of the other parts."""
    limits: Value
    """To stay within the campaign's limits and any cap."""
    draw: Value
    """Exploration's."""


def explain(
    state: State,
    step: int,
    profiles: Profiles,
    planned: Value,
    chosen: Value,
    ops: Arithmetic = ARRAYS,
) -> Explanation:
    """The parts of `chosen`, the log multiplier that was bid.

    Args:
        state: The state that was decided on.
        step: Its step.
        profiles: The profiles that it was read with.
        planned: The actor's log multiplier, as `Model.plan` gives it.
        chosen: The log multiplier after the draw.
        ops: `NUMBERS` for the state of a single row.

    A caller that capped `planned` should move the cap's effect from `draw` to `limits`.
    """
    plan, usual = state.plan, profiles.log_reference
    usual_rest = profiles.usual_spend * ops.pick(profiles.spend_share_left.T, step)
    part, log_need = (
        spend_table.part_of_day(step, profiles.steps),
        ops.log(plan.aim / usual_rest),
    )
    shift = spend_table.shift_for(ops, profiles.rest_response, part, log_need)
    paced = ops.where(profiles.known > 0, usual + shift, plan.log_multiplier)
    targeted = ops.minimum(plan.log_multiplier, plan.ceiling)
    return Explanation(
        usual=usual,
        pace=paced - usual,
        market_level=plan.log_multiplier - paced,
        target=targeted - plan.log_multiplier,
        network=planned - state.anchor,
        limits=state.anchor - targeted,
        draw=chosen - planned,
    )
