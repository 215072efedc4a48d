"""Estimates how much of each day's conversions has come in so far."""

import numpy as np

from sorl_data.estimate.conversions.counts import MAX_DELAY_DAYS, Counts
from sorl_data.support.arrays import TINY, Floats

# These were chosen by hand, and checked on the made-up logs of the tests.
_POOL_CONVERSIONS = 50.0
"""The pool's delays count as this many conversions of a campaign's own."""
_MAX_TAIL_DECAY = 0.85
"""Beyond the longest delay that the logs can show, each day brings at most this share of the
day before's conversions."""
_MAX_SHORT_DAYS = 14
_MIN_SHORTFALL_DEVIATIONS = 3.0


def completeness(counts: Counts) -> Floats:
    """(campaigns, days): the share of each day's final conversions that is in `counts`."""
    if len(counts.timed):
        return _from_delays(counts)
    return np.tile(_from_shortfall(counts), (len(counts.campaigns), 1))


def _from_delays(counts: Counts) -> Floats:
    """The chain ladder, which is Lynden-Bell's estimator for right-truncated delays.

    A long delay can only be seen on an old day. So for each k it asks, of the days at least k days
    old: what share of the conversions that came within k days came on the kth?
    """
    row, column, delay, conversions = (series.to_numpy() for series in counts.timed)
    age = np.minimum(counts.age, MAX_DELAY_DAYS)
    longest = int(age[column].max())
    came, aged_out = np.zeros((2, len(counts.campaigns), longest + 2))
    np.add.at(came, (row, delay), conversions)
    np.add.at(aged_out, (row, age[column] + 1), conversions)
    within, came = (came - aged_out).cumsum(axis=1)[:, :-1], came[:, :-1]

    pooled = came.sum(axis=0) / (within.sum(axis=0) + 1)
    own = (came + _POOL_CONVERSIONS * pooled) / (within + _POOL_CONVERSIONS)
    not_last = np.hstack([1 - own[:, 1:], np.ones((len(own), 1))])
    arrived = _with_tail(not_last[:, ::-1].cumprod(axis=1)[:, ::-1])
    return np.asarray(arrived[:, np.maximum(age, 0)] / arrived[:, -1:] * (age >= 0))


def _with_tail(arrived: Floats) -> Floats:
    """Carries the conversions within each delay on to `MAX_DELAY_DAYS`, by a geometric decay.

    The decay is fitted to all the delays, since the longest ones rest on a few conversions.
    """
    # This leaves out the auction's own day, which is on average half over.
    gains, delay = np.diff(arrived), np.arange(MAX_DELAY_DAYS)
    seen = gains.shape[1]
    decay = gains[:, 1:].sum(axis=1) / (gains[:, :-1].sum(axis=1) + TINY)
    shape = np.minimum(decay, _MAX_TAIL_DECAY)[:, None] ** delay
    scale = gains.sum(axis=1) / (shape[:, :seen].sum(axis=1) + TINY)
    return np.hstack([arrived, 1 + scale[:, None] * shape[:, seen:].cumsum(axis=1)])


def _from_shortfall(counts: Counts) -> Floats:
    """For conversions without a time: how far the latest days fall short of the older ones.

    Rows that are delivered again bring the older days up to date. A shortfall that chance could
    explain is ignored.
    """
    # Imported here, since every query loads this module and few need SciPy.
    from scipy.optimize import isotonic_regression

    complete = np.ones(len(counts.days))
    for short in range(1, min(len(complete) * 2 // 3, _MAX_SHORT_DAYS) + 1):
        old_conversions = counts.conversions[:, short:].sum(axis=1)
        known = old_conversions > 0
        ratio = old_conversions[known] / (counts.predicted[known, short:].sum(axis=1) + TINY)
        expected = ratio @ counts.predicted[known, :short] + TINY
        seen = counts.conversions[known, :short].sum(axis=0)
        gap = expected - seen
        deviation = np.sqrt(expected * (1 + expected.sum() / max(old_conversions.sum(), TINY)))
        clearly_short = gap.sum() > _MIN_SHORTFALL_DEVIATIONS * np.linalg.norm(deviation)
        # The run of short days grows for as long as its oldest day is short too.
        if clearly_short and gap[-1] > deviation[-1]:
            complete[:short] = isotonic_regression(seen / expected, weights=expected).x
    return np.minimum(complete, 1.0)
