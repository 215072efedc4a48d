"""Bids for a campaign that has no logs, and so no known scale.

The first steps' values and prices give a guess at the multiplier. From there a controller spends
the budget along the other campaigns' mean daily curve. It corrects the last multiplier, so it
needs no units, and a bad start leaves no trace. Once there are wins enough to fit the campaign's
`own_curve`, and while that fits, its forecast sets the multiplier instead.

The constants were chosen by hand on the simulated markets.
"""

from sorl_data.bidding import own_curve
from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.memory import Sums
from sorl_data.bidding.profiles import COLD_LOG_MARGIN, Profiles
from sorl_data.support.arrays import TINY

# In logs: the most that the controller climbs in a step, and leaps to a guess that it doubts.
_MAX_CLIMB, _MAX_LEAP = 1.0, 2.5
_LOG_BID_PER_PRICE = -0.5
# A step's spend has this relative variance, and 2 / its wins more.
_STEP_VARIANCE = 0.05
# A step this many standard errors off its plan begins to outweigh all the steps before it.
_SURPRISING = 2.0
# A higher bid buys no more above this win rate, or if most are won for this share of the bid.
_MAX_WIN_RATE, _MIN_COST_RATIO = 0.98, 0.02
# Other campaigns that pay more than this share of their bids are at first price.
_FIRST_PRICE_COST_RATIO = 0.8
# The campaign's own curve takes over between these numbers of steps and of wins in a mean step,
# and gives way between these misfits.
_FITTED_STEPS, _WINS_PER_STEP, _MISFIT = (1.0, 3.0), (1.5, 3.0), (3.0, 6.0)

_FORMAT_1_GAIN, _FORMAT_1_SEARCH_GAIN, _FORMAT_1_CUT = 0.25, 1.0, 0.7


def cold_start(
    ops: Arithmetic, sums: Sums, step: Value, money_left: Value, lead: Value, profiles: Profiles
) -> Value:
    """The log multiplier. `lead` is the share of the budget spent, less the usual share by now."""
    highest_known = profiles.log_highest - COLD_LOG_MARGIN
    steered = ops.where(
        profiles.guarded > 0,
        _along_curve(ops, sums, step, ops.maximum(money_left, TINY), highest_known, profiles),
        _evenly(ops, sums, ops.maximum(money_left, TINY) / (profiles.steps - step), highest_known),
    )
    # With no step to go by, only falling behind can show that the first multiplier is too low.
    unseen = profiles.log_reference + ops.maximum(-lead, 0.0) * (profiles.steps / 2)
    return ops.where(step > sums.day["unseen_steps"], steered, unseen)


def _along_curve(
    ops: Arithmetic,
    sums: Sums,
    step: Value,
    money_left: Value,
    highest_known: Value,
    profiles: Profiles,
) -> Value:
    day, last, previous = sums.day, sums.last, sums.last_log_multiplier(ops, profiles)
    share, curve_left = last["active_share"], ops.pick(profiles.spend_share_left.T, step)
    # Rates are money per share of the daily curve.
    rate, rate_before = money_left / curve_left, (money_left + last["spend"]) / (curve_left + share)
    planned = ops.maximum(rate_before * share, TINY)
    pace = last["spend"] / planned

    # The last step updates a running mean of the market's level, with a weight that falls as
    # steps with wins add up, and rises again if the step is further off than chance explains.
    planned_wins = planned * ops.maximum(day["wins"], TINY) / ops.maximum(day["spend"], TINY)
    errors = abs(pace - 1) / (2 / ops.maximum(planned_wins, TINY) + _STEP_VARIANCE) ** 0.5
    weight = ops.minimum(
        share / ops.maximum(sums.resolver["winning_share"], ops.maximum(share, TINY)),
        planned_wins / (planned_wins + 2),
    )
    weight = weight + (1 - weight) * ops.clip((errors - _SURPRISING) / 2, 0.0, 1.0)
    log_level = ops.log(ops.maximum(1 + weight * (pace - 1), TINY))
    move = ops.minimum((ops.log(rate / rate_before) - log_level) / profiles.elasticity, _MAX_CLIMB)
    # Before the first win it climbs, more slowly where a step has too few auctions to expect one.
    move = ops.where(day["spend"] > 0, move, _MAX_CLIMB * ops.clip(last["volume"] / 20, 0.1, 1.0))

    win_rate = last["wins"] / ops.maximum(last["volume"], TINY)
    guess = _guess(ops, day, rate, previous, profiles)
    planned_so_far = rate * day["active_share"]
    far_too_low = day["spend"] < 0.1 * planned_so_far
    moved = ops.where(far_too_low, ops.maximum(previous + move, guess), previous + move)
    far_too_high = (day["spend"] > 2 * planned_so_far) & (pace > 2) & (errors > _SURPRISING)
    cut = ops.maximum(guess, previous - _MAX_LEAP)
    moved = ops.where(far_too_high, ops.minimum(moved, cut), moved)

    ahead = own_curve.forecast(ops, day, step, profiles.spend_share, profiles.wave_variances)
    by_forecast = (ops.log(money_left) - ahead.log_spend) / profiles.elasticity
    wins_per_step = day["wins"] / ops.maximum(day["active_share"] * profiles.steps, TINY)
    say = _ramp(ops, ahead.steps, _FITTED_STEPS) * _ramp(ops, wins_per_step, _WINS_PER_STEP)
    say = say * (1 - _ramp(ops, ahead.misfit, _MISFIT))
    moved = moved + say * ops.clip(by_forecast - moved, -_MAX_CLIMB, _MAX_CLIMB)

    overbids = (win_rate > 0.5) & (last["spend"] < _MIN_COST_RATIO * last["winning_bids"])
    moved = ops.where(win_rate >= _MAX_WIN_RATE, ops.minimum(moved, previous), moved)
    moved = ops.where(overbids, ops.minimum(moved, previous), moved)

    # A step without auctions changes nothing. But before the day's first win it may mean a bid too
    # low for a first auction stage, so it climbs, unless first prices would make that dear.
    may_search = profiles.volume_elasticity + ops.maximum(
        _FIRST_PRICE_COST_RATIO - profiles.cost_ratio, 0.0
    )
    searching = (may_search > 0) & (day["spend"] <= 0)
    higher = ops.minimum(previous + _MAX_CLIMB, ops.maximum(previous, highest_known))
    return ops.where(share > 0, moved, ops.where(searching, higher, previous))


def _ramp(ops: Arithmetic, value: Value, ends: tuple[float, float]) -> Value:
    return ops.clip((value - ends[0]) / (ends[1] - ends[0]), 0.0, 1.0)


def _guess(
    ops: Arithmetic, day: dict[str, Value], rate: Value, previous: Value, profiles: Profiles
) -> Value:
    """The lower of two log multipliers.

    At one, the day's bids add up to as many times the budget as other campaigns' do. At the other,
    a mean bid is somewhat under the mean price. In the cold start's profile every usual level is 1,
    so the sums of relative values and prices are in the campaign's own units.
    """
    value = ops.maximum(day["relative_value"], TINY)
    bids = profiles.bids_per_spend * rate * day["active_share"]
    by_budget = ops.log(ops.maximum(bids, TINY) / value)
    price = day["relative_price"] / ops.maximum(day["priced_volume"], TINY)
    by_price = ops.log(ops.maximum(price * day["volume"], TINY) / value) + _LOG_BID_PER_PRICE
    guess = ops.minimum(by_budget, ops.where(price > 0, by_price, previous + _MAX_LEAP))
    return ops.where(day["relative_value"] > 0, guess, previous)


def _evenly(ops: Arithmetic, sums: Sums, needed: Value, highest_known: Value) -> Value:
    """The integral controller of format 1 policies. It climbs fast until its first win."""
    last, pace = sums.last["log_multiplier"], sums.last["spend"] / needed
    gain = ops.where(sums.day["spend"] > 0, _FORMAT_1_GAIN, _FORMAT_1_SEARCH_GAIN)
    max_cut = _FORMAT_1_CUT * ops.maximum(ops.log(ops.maximum(pace, 1.0)), 1.0)
    moved = last + ops.maximum(gain * (1 - pace), -max_cut)
    # No auctions may mean a bid too low for a first stage, or only that the campaign is closed.
    unheard = ops.minimum(moved, ops.maximum(last, highest_known))
    return ops.where(sums.last["volume"] > 0, moved, unheard)
