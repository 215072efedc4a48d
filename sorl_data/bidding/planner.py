"""The planner: the one multiplier that would spend what is left, if today is as it is believed.

It also gives the limits that hold whatever a network or a draw makes of that multiplier: the
ceiling that keeps to the targets, and the most that the step may spend.
"""

from typing import NamedTuple

from sorl_data.bidding import own_curve, spend_table
from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.day import Day
from sorl_data.bidding.notices import ages_of
from sorl_data.bidding.profiles import COLD_LOG_MARGIN, PAID_SHARE_RANGE, Profiles
from sorl_data.support.arrays import TINY

# In logs, for one step. A table is flat where its days had no more auctions to win, so on a dear
# day it would ask for a leap that spends the budget at once.
_MAX_CLIMB = 0.3
# Money that is left at midnight buys nothing, so the plan is for this many standard errors of the
# unheard spend more than is left, and for one more win.
_OPTIMISM = 0.3
# With only its spend to go by, being this share of the budget ahead reads as e times the spend.
_LEAD_PER_LEVEL = 0.1
# A bid that a first stage turns away looks like an outage. It is raised by this much, in logs, in
# each of so many silent steps, if at least so many auctions were due.
_PROBE, _PROBED_STEPS, _DUE_AUCTIONS = 1.0, 3, 10
# A new campaign climbs by the first while it has seen no auction. To its guess, it climbs by the
# second more than a probe.
_SEARCH, _LEAP = 2.2, 3.0
# It bids this much under its plan after a step that won nearly everything.
_RETREAT = 0.6
# A step may spend this many times its plan, and always enough for a thin campaign's few wins.
# The day's first step is bid before any of its values have been seen.
_MAX_PACE, _MAX_FIRST_PACE, _MIN_WINS = 2.5, 1.25, 4
# In logs: how far the day's slack may move the ceiling from the multiplier that is on target.
_MAX_SLACK = 0.5
# The usual cost of a winning bid counts as this many wins.
_USUAL_COST_WINS = 10


class Plan(NamedTuple):
    log_multiplier: Value
    """Before any target or limit."""
    ceiling: Value
    """The greatest log multiplier that keeps to the targets."""
    money_left: Value
    """Less the spend that is expected of unheard wins."""
    aim: Value
    """The spend that `log_multiplier` is for, which is a little more."""
    max_spend: Value


def plan(
    ops: Arithmetic, day: Day, step: Value, budget: Value, max_cost: Value, profiles: Profiles
) -> Plan:
    """At the start of `step`. `max_cost` is per unit of value, and 0 for no target."""
    belief, account = day.belief, day.account
    money_left = ops.maximum(budget - belief.spent - belief.unheard, 0.0)
    part = spend_table.part_of_day(step, profiles.steps)
    share, curve_left = (
        ops.pick(c.T, step) for c in (profiles.spend_share, profiles.spend_share_left)
    )
    # While no auctions come, their money is kept for them, so the multiplier stays where it was.
    usual_rest = belief.usual_spend * (curve_left + belief.awaited)
    # A level that rivals bring about counts for more in hours whose spend follows the bid more.
    now, later = (
        spend_table.slope(ops, table, part)
        for table in (profiles.step_response, profiles.rest_response)
    )
    usual_rest = usual_rest * ops.exp(belief.log_level * (ops.clip(later / now, 0.5, 2.5) - 1))

    aim = money_left + _OPTIMISM * belief.unheard_error + belief.win_cost
    log_need = ops.log(aim / usual_rest)
    started = profiles.has_opened(ops, step)
    lead = (curve_left - money_left / ops.maximum(budget, TINY)) * started
    by_lead = ops.clip(lead / (_LEAD_PER_LEVEL * curve_left**0.5), -1.0, 1.0)
    log_need = log_need - ops.where(account.steps_bid > 0, 0.0, by_lead)
    shift = spend_table.shift_for(ops, profiles.rest_response, part, log_need)
    # Coming back up to the reference, as after a cap or a spent budget, is no leap.
    highest = ops.maximum(belief.last_shift, 0.0) + _MAX_CLIMB
    held_back = ops.maximum(shift - highest, 0.0) * belief.has_units * profiles.known
    wanted = belief.log_reference + shift - held_back

    if ops.may_hold(profiles.volume_elasticity > 0):
        due = ops.pick(profiles.auction_share.T, step) > _DUE_AUCTIONS * profiles.per_auction
        probes = (
            (profiles.volume_elasticity > 0) & due & (belief.silent_steps < _PROBED_STEPS + 0.5)
        )
        wanted = wanted + ops.where(probes, _PROBE * belief.silent_steps, 0.0)
    if ops.may_hold(profiles.known < 1):
        own = belief.log_reference + log_need / profiles.elasticity
        own = _of_new_campaign(ops, day, step, own, aim, lead, profiles)
        wanted = ops.where(profiles.known > 0, wanted, own)

    pace = ops.where(started, _MAX_PACE, _MAX_FIRST_PACE) * (1 + profiles.spend_swing) ** 0.5
    paced = money_left * (pace * share + belief.awaited) / (curve_left + belief.awaited)
    few_wins = pace * _MIN_WINS * belief.win_cost
    max_spend = ops.minimum(ops.maximum(paced, few_wins), money_left)
    ceiling = profiles.log_highest + COLD_LOG_MARGIN
    if ops.may_hold(max_cost > 0):
        on_target = _on_target(ops, day, max_cost, money_left, usual_rest, part, profiles)
        ceiling = ops.where(max_cost > 0, on_target, ceiling)
    return Plan(wanted, ceiling, money_left, aim, max_spend)


def _of_new_campaign(
    ops: Arithmetic,
    day: Day,
    step: Value,
    wanted: Value,
    money: Value,
    lead: Value,
    profiles: Profiles,
) -> Value:
    """It searches until it has auctions, and later follows its own daily curve as that shows."""
    account, last = day.account, day.account.last_log_multiplier
    wanted = ops.minimum(wanted, ops.clip(day.belief.log_reference, last, last + _LEAP) + _PROBE)
    wins_per_step = account.wins / ops.maximum(profiles.open_steps(ops, step)[0], 1.0)
    ahead = own_curve.forecast(ops, day.own_curve, step, wins_per_step, profiles)
    by_forecast = (ops.log(money) - ahead.log_spend) / profiles.elasticity
    wanted = wanted + ahead.weight * ops.clip(by_forecast - wanted, -_PROBE, _PROBE)
    # Where nearly everything is won, a higher bid buys no more, and a lower one hardly less.
    saturated = ops.minimum(wanted - _RETREAT, last)
    wanted = wanted + (saturated - wanted) * account.last_saturation
    # Once no delay can explain that nothing is won, the guess is far too low.
    overdue = (day.belief.spent <= 0) & (account.steps_bid > ages_of(profiles.steps))
    wanted = ops.where(overdue & (account.last_auctions > _DUE_AUCTIONS), last + _PROBE, wanted)
    # With no auction at all it may only be closed, so it stays near the known campaigns.
    highest = ops.maximum(last, profiles.log_highest - COLD_LOG_MARGIN + 3 * _PROBE)
    searched = ops.where(
        account.last_auctions > 0, last + _PROBE, ops.minimum(last + _SEARCH, highest)
    )
    searched = ops.where(profiles.may_search, searched, last)
    # With no step to go by, only falling behind can show that the first multiplier is too low.
    unseen = profiles.log_reference + ops.maximum(-lead, 0.0) * (profiles.steps / 2)
    return ops.where(
        day.belief.has_units > 0, wanted, ops.where(account.steps_bid > 0, searched, unseen)
    )


def _on_target(
    ops: Arithmetic,
    day: Day,
    max_cost: Value,
    money_left: Value,
    usual_rest: Value,
    part: Value,
    profiles: Profiles,
) -> Value:
    """The log multiplier at which the whole day's cost per value would end on the target.

    Cost and value come from the same wins. Spend whose value has not been heard is taken to have
    paid the same share of its bids as they did.
    """
    belief, account = day.belief, day.account
    usual = _USUAL_COST_WINS * belief.win_cost * ops.maximum(profiles.known, 0.1)
    paid_share = (account.spend + usual) / (account.winning_bids + usual / profiles.cost_ratio)
    paid_share = ops.clip(paid_share, *PAID_SHARE_RANGE)
    log_on_target = ops.log(ops.maximum(max_cost, TINY) / paid_share)
    unvalued = ops.maximum(belief.spent - account.spend, 0.0) + belief.unheard
    recent = ops.where(account.steps_bid > 0, account.recent_multiplier, ops.exp(log_on_target))
    value = account.value_won + unvalued / (paid_share * recent + TINY)
    slack = max_cost * value - account.spend - unvalued
    shift = log_on_target - belief.log_reference
    ahead = usual_rest * spend_table.response(ops, profiles.rest_response, part, shift)
    ahead = ops.minimum(ahead, money_left) + usual + belief.unheard
    return log_on_target + ops.clip(slack / ahead, -_MAX_SLACK, _MAX_SLACK)
