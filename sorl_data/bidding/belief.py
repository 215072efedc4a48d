"""One belief about today, from whatever the bidder has heard.

Today is taken to be the campaign's usual day with four scales on it. Three are seen as the auctions
come: see `expectation`. The fourth is the level of spend that those leave unexplained, and it is
seen only when the wins are heard of: see `notices`.

The constants here and in those modules were chosen on simulated markets with seeds below 20.
"""

from typing import NamedTuple

import numpy as np

from sorl_data.bidding import notices
from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.expectation import Expectation, expect
from sorl_data.bidding.history import Reports
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.scales import FORGOTTEN, MOMENT, log_kept_after
from sorl_data.bidding.timeline import Fading, Timeline
from sorl_data.support.arrays import TINY

# The level's prior variance, what a new campaign adds to it, and its memory as a share of a day.
_LEVEL_VARIANCE, _NEW_LEVEL_VARIANCE, _LEVEL_MEMORY = 0.012, 0.16, 0.2
# After a jump, the usual level still counts as this many wins.
_LEAST_PRIOR_WINS = 0.3
# Spend varies this many times as much as the number of wins.
_SPEND_NOISE = 1.6
# The laws of delay are compared under a looser prior on the level, with this share of its weight.
_PRIOR_FOR_DELAYS = 0.4
# Where swings give spend the variance of one over this, half of the level is taken to be passing.
_SWING_IN_LEVEL = 4.0


class Belief(NamedTuple):
    """At the end of the latest step. Each field is a number, or has an entry for each row."""

    log_reference: Value
    """The log multiplier that does today what the profile's reference does on a usual day."""
    usual_spend: Value
    """What a whole day would spend at that multiplier."""
    log_value: Value
    log_price: Value
    log_level: Value
    level_error: Value
    """The standard error of `log_level`."""
    win_cost: Value
    spent: Value
    """What has been heard of."""
    unheard: Value
    """The spend that is expected of wins that have not been heard of yet."""
    unheard_error: Value
    awaited: Value
    """The share of a usual day's spend that has fallen into a silence which still lasts."""
    silent_steps: Value
    has_units: Value
    """1 once a step has shown the campaign's scale, and 0 before."""
    last_shift: Value
    """How far above `log_reference` the latest auctions were bid."""


class Observed(NamedTuple):
    """What the belief made of each step, for whatever else is read from the same steps."""

    active: Value
    """1 if it was bid and had auctions."""
    log_multiplier: Value
    log_value: Value


def believe(
    ops: Arithmetic, timeline: Timeline, reports: Reports, budget: Value, profiles: Profiles
) -> tuple[Belief, Observed]:
    """The belief after the steps of `timeline`. Only a new campaign's depends on the `budget`."""
    due, day, latest = (
        expect(ops, timeline, reports, budget, profiles),
        timeline.fading(),
        timeline.latest,
    )
    activity, steady, recent = due.activity, due.steady, _recent(timeline, due, profiles)
    win_cost = recent.running(steady * reports.spend) + due.win_cost
    win_cost = win_cost / (recent.running(steady * reports.wins) + 1)
    unknown = (
        due.volume.variance * (1 - due.counts_volume) + (1 - profiles.known) * _NEW_LEVEL_VARIANCE
    )
    prior_wins = 1 / (_LEVEL_VARIANCE + due.price.variance + unknown)

    late_wins = np.maximum(reports.late_spend, 0.0) * activity.bid / win_cost
    on_time, undated = recent.total(reports.wins * activity.bid), recent.total(late_wins)
    heard_of = notices.infer(
        ops,
        timeline,
        recent,
        steady * (reports.wins + late_wins),
        due.spend_by_auctions / win_cost,
        prior_wins * _PRIOR_FOR_DELAYS,
        notices.log_prior(ops, timeline, profiles.notice_delay.T, on_time, undated, profiles.steps),
        profiles.steps,
    )

    # The level has a gamma posterior, with spend in units that vary as a Poisson count does.
    unit, spend = _SPEND_NOISE * win_cost, reports.spend + reports.late_spend
    heard, prior_wins = recent.total(steady * np.maximum(spend, 0.0) / unit), latest(prior_wins)
    expected = recent.total(due.spend / unit) * heard_of.completeness
    surprise = 4 * (heard**0.5 - expected**0.5) ** 2 / (1 + expected / prior_wins)
    prior_wins = prior_wins * np.exp(log_kept_after(surprise)) + _LEAST_PRIOR_WINS
    level = (heard + prior_wins) / (expected + prior_wins)

    by_age = level * day.by_age(due.spend, notices.ages_of(profiles.steps))
    unheard, last = (heard_of.unheard * by_age).sum(0), timeline.fading(-30.0 * steady)
    # The hours to come are planned for without the swings that will have passed by then.
    passing, lasting_value = (
        latest(due.passing_price - due.passing_value),
        due.value.mean - due.passing_value,
    )
    log_level = np.log(level) / (1 + _SWING_IN_LEVEL * profiles.spend_swing)
    belief = Belief(
        log_reference=latest(due.log_reference) - passing,
        usual_spend=latest(due.usual_spend * np.exp(due.volume.mean - due.passing_price))
        * np.exp(log_level),
        log_value=latest(lasting_value) * profiles.known,
        log_price=latest(due.price.mean - due.passing_price),
        log_level=log_level,
        level_error=(heard + prior_wins) ** -0.5,
        win_cost=latest(win_cost),
        spent=np.maximum(day.total(spend), 0.0),
        unheard=unheard,
        unheard_error=(unheard * latest(unit) + (heard_of.doubt * by_age[0]) ** 2) ** 0.5,
        awaited=latest(activity.awaited),
        silent_steps=timeline.fading(-30.0 * activity.active).total(activity.silent),
        has_units=np.minimum(day.total(activity.active), 1.0),
        last_shift=last.total(steady * due.shift) / (last.total(steady) + TINY) + passing,
    )
    return belief, Observed(activity.active, np.log(reports.multiplier + TINY), lasting_value)


def _recent(timeline: Timeline, due: Expectation, profiles: Profiles) -> Fading:
    """Sums over the steps that still tell of the level."""
    # What a step spent at one bid says less of another, the further apart the two are.
    moments = timeline.fading(due.steady * (-1 / (MOMENT * profiles.steps)))
    weight, weighted = moments.running(due.steady), moments.running(due.steady * due.shift)
    moved = (due.shift * weight - weighted) / np.maximum(weight, 1.0)
    log_relevance = np.maximum(due.value.log_kept - due.steady * moved**2, FORGOTTEN)
    # A new campaign's level also stands for its daily curve, so it is forgotten twice as fast.
    ageing = due.activity.active * (2 - profiles.known) / (_LEVEL_MEMORY * profiles.steps)
    return timeline.fading(log_relevance - ageing)
