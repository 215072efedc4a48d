"""All that a decision knows of its day so far: the belief, and a few plain sums beside it."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from sorl_data.bidding import own_curve
from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.belief import Belief, believe
from sorl_data.bidding.features import Levels, levels_of
from sorl_data.bidding.history import MULTIPLIER, SPEND, VALUE_OFFERED, Reports, saturation
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.timeline import History, Timeline
from sorl_data.support.arrays import TINY, Floats

# Where late spend is known only as a total, a win is taken to stay unheard from one step to the
# next with at most the chance that makes this share of a day the mean delay.
_LONGEST_GUESSED_DELAY = 0.027

# Each keeps the weights that depend only on its length.
_history_of = cache(History)


class Account(NamedTuple):
    """What the steps have bid and won. Spend that no step reports is not in it."""

    last_log_multiplier: Value
    """Of the latest step that was bid, or the reference if none was."""
    last_auctions: Value
    last_saturation: Value
    recent_multiplier: Value
    """The mean of those whose wins may be unheard."""
    steps_bid: Value
    wins: Value
    spend: Value
    value_won: Value
    winning_bids: Value


class Day(NamedTuple):
    belief: Belief
    account: Account
    levels: Levels
    own_curve: tuple[Value, ...]
    """A new campaign's sums of `own_curve.summands`, or none if no row is of a new campaign."""

    def as_numbers(self) -> "Day":
        """One campaign's, as plain floats, which are many times faster than numpy's."""
        belief, account, levels, sums = ([float(each) for each in part] for part in self)
        return Day(Belief(*belief), Account(*account), Levels(*levels), tuple(sums))


def observe(
    ops: Arithmetic, timeline: Timeline, reports: Reports, budget: Value, profiles: Profiles
) -> Day:
    """The day after the steps of `timeline`."""
    # A step outside the campaign's hours was not bid, whatever multiplier is reported for it.
    is_open = timeline.usual(profiles.open_share) > 0
    reports = reports._replace(multiplier=reports.multiplier * is_open)
    belief, observed = believe(ops, timeline, reports, budget, profiles)
    bid, whole = ops.where(reports.multiplier > 0, 1.0, 0.0), timeline.fading()
    last, steps_bid = timeline.fading(-30.0 * bid), whole.total(bid)
    lately = timeline.fading(bid / (-_LONGEST_GUESSED_DELAY * profiles.steps))
    account = Account(
        last_log_multiplier=last.total(bid * observed.log_multiplier, profiles.log_reference),
        last_auctions=timeline.latest(reports.auctions),
        last_saturation=timeline.latest(saturation(reports)),
        recent_multiplier=lately.total(reports.multiplier) / (lately.total(bid) + TINY),
        steps_bid=steps_bid,
        wins=whole.total(reports.wins),
        spend=whole.total(reports.spend * bid),
        value_won=whole.total(reports.value_won * bid),
        winning_bids=whole.total(reports.value_won * reports.multiplier),
    )
    sums: tuple[Value, ...] = ()
    if ops.may_hold(profiles.known < 1):
        sums = tuple(map(whole.total, own_curve.summands(timeline, reports, observed, profiles)))
    return Day(belief, account, levels_of(timeline, reports, observed, belief, profiles), sums)


def observe_history(steps: Floats, budget: Value, profiles: Profiles) -> Day:
    """From (rows, steps so far, `Reports`). For one campaign, all may lack the axis of rows."""
    if not steps.shape[-2]:  # A missing step stands for none.
        steps = np.zeros((*steps.shape[:-2], 1, steps.shape[-1]))
    timeline = _history_of(steps.shape[-2], has_rows=steps.ndim > 2)
    day = observe(ARRAYS, timeline, Reports(*np.ascontiguousarray(steps.T)), budget, profiles)
    return day if steps.ndim > 2 else day.as_numbers()


def late_spend_of(
    ops: Arithmetic,
    stats: Value,
    spent: Value,
    step: Value,
    given: Value,
    reported: Value,
    steps: int,
) -> Value:
    """By step, the part of `spent` that a history does not report.

    `stats` is (`StepStats`, steps, rows), of which `given` steps are filled, out of the `reported`
    that `spent` covers. If one is missing, the rest is its spend. Otherwise the rest is late, and
    the more of it there is, the less is taken to be the latest steps'.
    """
    on_time = stats[SPEND].sum(0)
    surplus, age = spent - on_time, reported - 1 - step
    late = np.maximum(surplus, 0.0)
    longest = math.exp(-1 / (_LONGEST_GUESSED_DELAY * steps))
    stays_unheard = np.minimum(late / (late + on_time + TINY), longest) + TINY
    bids = stats[MULTIPLIER] * stats[VALUE_OFFERED] + TINY
    weight = ops.where(age >= 0, bids * (1 - stays_unheard ** np.maximum(age, 1e-9)), 0.0)
    first_missing = ops.where((step >= given) & (step <= given), 1.0, 0.0)
    weight = ops.where(given < np.maximum(reported, 1), first_missing, weight)
    return surplus * weight / weight.sum(0)
