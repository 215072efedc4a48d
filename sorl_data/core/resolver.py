"""The re-solver: at each step, the one multiplier that would spend what is left.

It scales the table of a usual day's spend by today's spend over the expected spend. Its choice is
a feature of the state, a baseline of its own, and what bids on a day that is too unusual for a
network: see `Surprises`.

The fading and the prior are those of the baseline as it was specified. The other constants were
chosen by hand on the simulated markets.
"""

from typing import NamedTuple

from sorl_data.core import spend_table
from sorl_data.core.arithmetic import Arithmetic, Value
from sorl_data.core.arrays import TINY
from sorl_data.core.memory import Sums
from sorl_data.core.profiles import Profiles
from sorl_data.core.surprises import Surprises

_PRIOR_SHARE_OF_DAY = 0.03
# With only its spend to go by, being this share of the budget ahead reads as e times the spend.
_LEAD_PER_LEVEL = 0.1
# By the end of an outage its first steps have faded, so the backlog is more than what is left.
_MAX_BACKLOG = 2.0


class Solution(NamedTuple):
    log_multiplier: Value
    """Before any target or limit."""
    log_need: Value
    """Log of the money left over what the rest of a usual day spends at the reference."""
    part_of_day: Value


def solve(
    ops: Arithmetic,
    sums: Sums,
    step: Value,
    money_left: Value,
    lead: Value,
    surprises: Surprises,
    profiles: Profiles,
) -> Solution:
    """`lead` is the share of the budget that is spent, less the share that usually is by now."""
    curve_left = ops.pick(profiles.spend_share_left.T, step)
    # While no auctions come, their money is kept for them, so the multiplier stays where it was.
    usual_spend_left = profiles.usual_spend * (curve_left + surprises.awaited)
    log_need = ops.log(ops.maximum(money_left / usual_spend_left, TINY))
    log_level = ops.where(
        step > sums.day["unseen_steps"],
        _log_level(ops, sums.resolver, surprises),
        ops.clip(lead / (_LEAD_PER_LEVEL * curve_left**0.5), -1.0, 1.0),
    )
    part = spend_table.part_of_day(step, profiles.steps)
    shift = spend_table.shift_for(ops, profiles.rest_response, part, log_need - log_level)
    value_scale = surprises.value_jump * surprises.log_value_scale
    return Solution(profiles.log_reference + shift - value_scale, log_need, part)


def _log_level(ops: Arithmetic, span: dict[str, Value], surprises: Surprises) -> Value:
    """Today's spend over what a usual day spends at the same bids."""
    jump = surprises.value_jump
    seen = (1 - jump) * span["spend_share"] + jump * span["rescaled_spend"]
    expected = (1 - jump) * span["table_expected"] + jump * span["rescaled_expected"]
    # Auctions that an outage held back come on top of the usual ones, and are no rise in the level.
    usual_volume = span["heard_volume_expected"]
    backlog = ops.clip(span["volume"] - usual_volume, 0.0, _MAX_BACKLOG * span["silent_share"])
    expected = expected * (1 + surprises.outage * backlog / ops.maximum(usual_volume, 1e-6))
    return ops.log((seen + _PRIOR_SHARE_OF_DAY) / (expected + _PRIOR_SHARE_OF_DAY))
