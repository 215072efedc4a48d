"""The planner: at each step, the one multiplier that would spend what is left.

It fits the table of a usual day's spend to today's: a change in prices moves the table along the
multipliers, and one in volume scales it. Its choice is a feature of the state, a baseline of its
own, and what bids on a day that is too unusual for a network: see `Surprises`.

The constants were chosen by hand on the simulated markets.
"""

from typing import NamedTuple

from sorl_data.bidding import spend_table
from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.memory import PROBE, Sums
from sorl_data.bidding.profiles import LOG_RANGE, Profiles
from sorl_data.bidding.surprises import Surprises
from sorl_data.support.arrays import TINY

# The level's prior is worth a few wins, within these shares of a day. More would outweigh the
# quiet hours after midnight, which are the first to show that a day is cheap or dear.
_PRIOR_WINS, _MIN_PRIOR, _MAX_PRIOR = 5, 0.002, 0.03
# Where spend has this elasticity in the bid, prices and volume explain a surprise half each.
_EVEN_SLOPE = 0.8
# In logs. Beyond it, the rest of a surprise is put down to volume.
_MAX_PRICE_CHANGE = 0.8
# With only its spend to go by, being this share of the budget ahead reads as e times the spend.
_LEAD_PER_LEVEL = 0.1
# By the end of an outage its first steps have faded, so the backlog is more than what is left.
_MAX_BACKLOG = 2.0
# In logs, for one step. A table is flat where its days had no more auctions to win, so on a dear
# day it would ask for a leap that spends the budget at once.
_MAX_CLIMB = 0.3
# A step is starved with under this share of the auctions expected, if those are at least so many.
_STARVED, _MIN_EXPECTED = 0.15, 10
# The search for auctions climbs at most this much a step, for this share of a usual day's spend.
_MAX_SEARCH_CLIMB, _SEARCHED_SHARE = 1.0, 0.06
# A bid that is too high takes poorer auctions through a first stage, whose mean value then hides
# part of a jump. So a cut that is larger than usual, in logs, is made deeper by this share,
# and by less behind a stage so weak that the auctions' elasticity is under 1.
_USUAL_CUT, _HIDDEN_BY_FIRST_STAGE = 0.2, 0.5


class Solution(NamedTuple):
    log_multiplier: Value
    """Before any target or limit."""
    log_need: Value
    """Log of the money left over what the rest of a usual day spends at the reference."""
    part_of_day: Value
    held_back: Value
    """What the limit on one step's climb took off `log_multiplier`."""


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
    has_steps = step > sums.day["unseen_steps"]
    log_level = ops.where(
        has_steps,
        _log_level(ops, sums.resolver, surprises, profiles),
        ops.clip(lead / (_LEAD_PER_LEVEL * curve_left**0.5), -1.0, 1.0),
    )
    part = spend_table.part_of_day(step, profiles.steps)
    surprise = ops.where(has_steps, (1 - surprises.value_jump) * log_level, 0.0)
    cheaper, explained = _fall_in_prices(ops, sums.resolver, surprise)
    log_response = log_need - (log_level - explained)
    shift = spend_table.shift_for(ops, profiles.rest_response, part, log_response) - cheaper
    value_scale = surprises.value_jump * surprises.log_value_scale
    wanted = profiles.log_reference + shift - value_scale

    last = sums.last_log_multiplier(ops, profiles)
    # Coming back up to the usual multiplier, as after a cap or a spent budget, is no leap.
    highest = ops.maximum(last, profiles.log_reference - value_scale) + _MAX_CLIMB
    held_back = ops.where(has_steps, ops.maximum(wanted - highest, 0.0), 0.0)
    wanted = wanted - held_back
    if ops.may_hold(profiles.volume_elasticity > 0):
        hidden = _HIDDEN_BY_FIRST_STAGE * ops.clip(profiles.volume_elasticity, 0.0, 1.0)
        cut = ops.maximum(last - wanted - _USUAL_CUT, 0.0)
        wanted = wanted - surprises.value_jump * hidden * cut
        climb = _climb_past_first_stage(ops, sums, step, last, profiles)
        wanted = ops.where((climb > 0) & (lead < 0), ops.maximum(wanted, last + climb), wanted)
    return Solution(wanted, log_need, part, held_back * profiles.known)


def _fall_in_prices(
    ops: Arithmetic, span: dict[str, Value], log_level: Value
) -> tuple[Value, Value]:
    """The likeliest fall in log prices behind `log_level`, and the part of it that this explains.

    A fall acts as a higher bid does on a usual day, so it counts most in the hours whose spend is
    most elastic. It explains little for a campaign that already wins nearly everything.
    """
    probed = ops.where(log_level > 0, span["expected_above"], span["expected_below"])
    rise = abs(ops.log((probed + TINY) / (span["table_expected"] + TINY)))
    slope = rise / PROBE
    fall = log_level * slope / (slope**2 + _EVEN_SLOPE**2)
    fall = ops.clip(fall, -_MAX_PRICE_CHANGE, _MAX_PRICE_CHANGE)
    return fall, fall * slope


def _climb_past_first_stage(
    ops: Arithmetic, sums: Sums, step: Value, last: Value, profiles: Profiles
) -> Value:
    """How far to raise bids that a first auction stage turns away, as when values fall; else 0.

    An outage leaves no auctions at all, so a trickle of them is the sign. A day that starts
    silent may be either, and counts only while an outage's backlog would still be small.
    """
    lowered = ops.clip(last - profiles.log_reference, -LOG_RANGE, 0.0)
    usual = ops.pick(profiles.auction_share.T, step)
    seen, expected = sums.last["volume"], usual * ops.exp(profiles.volume_elasticity * lowered)
    starved = (seen < _STARVED * expected) & (expected > _MIN_EXPECTED * profiles.per_auction)
    silent_start = (sums.day["volume"] <= 0) & (sums.day["silent_share"] < _SEARCHED_SHARE)
    has_first_stage = (profiles.volume_elasticity > 0) & (step > sums.day["unseen_steps"])
    shortfall = ops.log(
        ops.maximum(expected, TINY) / ops.maximum(seen, profiles.per_auction + TINY)
    )
    halfway = shortfall / (2 * ops.maximum(profiles.volume_elasticity, TINY))
    shut_out = has_first_stage & starved & ((seen > 0) | silent_start)
    return ops.where(shut_out, ops.minimum(halfway, _MAX_SEARCH_CLIMB), 0.0)


def _log_level(
    ops: Arithmetic, span: dict[str, Value], surprises: Surprises, profiles: Profiles
) -> Value:
    """Today's spend over what a usual day spends at the same bids."""
    jump = surprises.value_jump
    seen = (1 - jump) * span["spend_share"] + jump * span["rescaled_spend"]
    expected = (1 - jump) * span["table_expected"] + jump * span["rescaled_expected"]
    # Auctions that an outage held back come on top of the usual ones, and are no rise in the level.
    usual_volume = span["active_volume_expected"]
    backlog = ops.clip(span["volume"] - usual_volume, 0.0, _MAX_BACKLOG * span["silent_share"])
    backlog = ops.where(surprises.awaited > 0, 0.0, surprises.outage * backlog)
    expected = expected * (1 + backlog / ops.maximum(usual_volume, 1e-6))
    few_wins = _PRIOR_WINS * profiles.win_cost / profiles.usual_spend
    prior = ops.minimum(_MIN_PRIOR + few_wins, _MAX_PRIOR)
    return ops.log((seen + prior) / (expected + prior))
