"""How late a campaign's wins are being heard, as a posterior over a few laws of delay.

A late win is filed in one of two ways. Under the step that heard it, the wins follow the auctions
at a distance. Under its own auction's step, the latest steps are not yet complete. Each law is
tried in both ways, against the wins that each step's auctions and bid should have brought.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.timeline import Fading, Timeline
from sorl_data.support.arrays import TINY, Floats

# The laws, in minutes: every win so late, or late by an exponential time with this mean.
_STEADY, _RANDOM = (0, 7.5, 15, 30, 45, 60, 90), (7.5, 15, 30, 60)
_LONGEST_MINUTES = 180
# The chance of no delay where nothing is known. The other laws share the rest.
_PROMPT = 0.7
# No law is exact: this share of the wins may come at any age. Nor is any law ruled out beforehand.
_STRAYS, _LEAST_PRIOR = 0.01, 1e-3
# The log of the chance that the law is no longer what it was earlier in the day.
_LOG_CHANGE = -5.0
# Notices of known age count as at most this many, since delays change.
_MAX_DATED = 30.0


class Laws(NamedTuple):
    """(laws, ages): the share of a step's wins by the age, in steps, at which they are heard."""

    heard_at: Floats
    heard_by: Floats
    prior: Floats


class Notices(NamedTuple):
    unheard: Value
    """(laws, ages) shares of `Laws`, weighed into (ages, rows): what is still to be heard."""
    completeness: Value
    """The wins that should have been heard lately, over those that should have been won."""
    doubt: Value
    """The standard deviation of the delay, in steps."""


def ages_of(steps_per_day: int) -> int:
    """For how many steps a win can be waited for, its own included."""
    return math.ceil(_LONGEST_MINUTES * steps_per_day / 1440) + 1


@cache
def laws_of(steps_per_day: int) -> Laws:
    ages, per_minute = ages_of(steps_per_day), steps_per_day / 1440
    # An auction is at any time of its step, so a win's age is not a whole number of steps.
    end = np.arange(1.0, ages + 1)
    steady, mean = (per_minute * np.array(minutes)[:, None] for minutes in (_STEADY, _RANDOM))
    heard_by = np.vstack(
        [np.clip(end - steady, 0, 1), 1 - mean * (np.exp((1 - end) / mean) - np.exp(-end / mean))]
    )
    heard_by[1:] = (1 - _STRAYS) * heard_by[1:] / heard_by[1:, -1:] + _STRAYS
    prior = np.full(len(heard_by), (1 - _PROMPT) / (len(heard_by) - 1))
    prior[0] = _PROMPT
    return Laws(np.diff(heard_by, prepend=0), heard_by, prior)


def infer(
    ops: Arithmetic,
    timeline: Timeline,
    recent: Fading,
    heard: Value,
    expected: Value,
    prior_wins: Value,
    log_prior: Value,
    steps_per_day: int,
) -> Notices:
    """From each step's wins, `heard` in it and `expected` of its own auctions.

    The wins are Poisson around the expected ones times a level. That has a gamma prior worth
    `prior_wins`, is learnt from the `recent` steps, and is integrated out.
    """
    laws, ages = laws_of(steps_per_day), ages_of(steps_per_day)
    due = ops.mix(laws.heard_at, timeline.lagged(expected, ages)) + TINY
    all_heard, all_due = recent.running(heard) + prior_wins, recent.running(due) + prior_wins
    before = np.maximum(all_due - due, prior_wins)
    fit = heard * np.log(due / all_due) + (all_heard - heard) * np.log(before / all_due)
    lately = recent.total(fit)
    earlier = timeline.fading().total(fit) - lately
    filed_as_heard = lately + np.maximum(earlier - earlier.max(0), _LOG_CHANGE)

    all_heard, all_due, prior_wins = map(timeline.latest, (all_heard, all_due, prior_wins))
    missing = ops.mix(1 - laws.heard_by, recent.by_age(expected, ages))
    complete = np.maximum(all_due[0] - missing, prior_wins)
    incomplete = ops.mix(np.log(laws.heard_by), recent.by_age(heard, ages))
    filed_by_auction = filed_as_heard[0] + incomplete - all_heard * np.log(complete / all_due[0])

    one, other = filed_as_heard + log_prior, filed_by_auction + log_prior
    best = np.maximum(one, other).max(0)
    one, other = np.exp(one - best), np.exp(other - best)
    whole = (one + other).sum(0)
    chance, delay = (one + other) / whole, timeline.for_every_row((1 - laws.heard_by).sum(1))
    heard_due = (one * all_due + other * complete).sum(0) / whole
    return Notices(
        unheard=ops.mix((1 - laws.heard_by).T, chance),
        completeness=(np.maximum(heard_due - prior_wins, 0.0) + TINY)
        / (np.maximum(all_due[0] - prior_wins, 0.0) + TINY),
        doubt=(chance * (delay - (chance * delay).sum(0)) ** 2).sum(0) ** 0.5,
    )


def log_prior(
    ops: Arithmetic,
    timeline: Timeline,
    by_age: Value,
    on_time: Value,
    undated: Value,
    steps_per_day: int,
) -> Value:
    """Of each law, given the notices whose age is known.

    `by_age` is (ages, rows). Where wins show only in a total, `undated` are known to be late, and
    `on_time` are those that their own steps reported.
    """
    laws = laws_of(steps_per_day)
    at_once = timeline.for_every_row(laws.heard_at[:, 0])
    on_time = on_time * np.minimum(undated, 1.0)
    fit = ops.mix(np.log(laws.heard_at + _STRAYS), by_age)
    fit = fit + on_time * np.log(at_once + _STRAYS) + undated * np.log(1 - at_once + _STRAYS)
    fit = fit * (_MAX_DATED / np.maximum(by_age.sum(0) + on_time + undated, _MAX_DATED))
    chance = timeline.for_every_row(laws.prior) * np.exp(fit - fit.max(0))
    return np.log(chance / chance.sum(0) + _LEAST_PRIOR * timeline.for_every_row(laws.prior))
