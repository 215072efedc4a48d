"""Learns a new campaign's daily curve during its first day, and forecasts the rest of that day.

The log of its spend, at one multiplier and over the pooled curve, is taken to be a level plus a
daily and a half-daily wave. A day ends where it began, so the morning says much about the evening.
The fit is a ridge regression, whose prior is how far the known campaigns' curves lie from the
pooled one. The constants were chosen by hand on the simulated exchange.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from sorl_data.core.arithmetic import Arithmetic, Value
from sorl_data.core.arrays import TINY, Floats, clip

_TERMS = 5
_PAIRS = {f"product_{i}_{j}": (i, j) for i, j in combinations_with_replacement(range(6), 2)}
SUMS = (*_PAIRS, "fitted_steps")
"""The memory's sums: the weighted products of the five terms and the observation, and a count."""

# The log of a step's spend has this variance, and so much more over its number of wins.
_STEP_VARIANCE, _WIN_VARIANCE = 0.03, 1.5
# Near this win rate spend stops following a power of the multiplier.
_MAX_WIN_RATE = 0.7
# Even campaigns with one usual curve drift within a day, by this variance of each wave.
_MIN_WAVE_VARIANCE = np.array([0.02, 0.005])
_MAX_LOG_GAP = 2.0
_FLAT_PRIOR = 1e-9


class Forecast(NamedTuple):
    log_spend: Value
    """What the rest of the day would spend at a multiplier of 1."""
    misfit: Value
    """The mean squared error of the steps so far, in standard errors. A good fit has about 1."""
    steps: Value
    """How many steps it rests on."""


@cache
def _terms(steps_per_day: int) -> Floats:
    """(5, steps): a constant, then the cosine and sine of each wave."""
    angle = (np.arange(steps_per_day) + 0.5) * (2 * np.pi / steps_per_day)
    waves = [wave(cycles * angle) for cycles in (1, 2) for wave in (np.cos, np.sin)]
    return np.array([np.ones(steps_per_day), *waves])


def wave_variances(shares: Floats, pooled: Floats) -> Floats:
    """The prior variance of each wave's two terms, from (campaigns, steps) of known curves."""
    steps = shares.shape[1]
    gaps = clip(np.log(shares / pooled), -_MAX_LOG_GAP, _MAX_LOG_GAP)
    coefficients = gaps @ _terms(steps)[1:].T * (2 / steps)
    return np.asarray((coefficients**2).reshape(-1, 2, 2).mean(axis=(0, 2)) + _MIN_WAVE_VARIANCE)


def summands(
    step: Value, steps_per_day: int, log_level: Value, wins: Value, auctions: Value
) -> dict[str, Value]:
    """What steps add to `SUMS`. `log_level` is the observation; steps without wins add nothing."""
    win_rate = wins / np.maximum(auctions, TINY)
    usable = clip(5 * (_MAX_WIN_RATE - win_rate), 0.0, 1.0) * np.minimum(wins, 1.0)
    weight = usable * wins / (_STEP_VARIANCE * wins + _WIN_VARIANCE)
    columns = [*_terms(steps_per_day)[:, step], log_level]
    products = {name: weight * columns[i] * columns[j] for name, (i, j) in _PAIRS.items()}
    return products | {"fitted_steps": usable}


def forecast(
    ops: Arithmetic, sums: dict[str, Value], step: Value, pooled: Floats, variances: Floats
) -> Forecast:
    """From the start of `step`. `pooled` is the curve and `variances` are `wave_variances`."""
    daily, half_daily = (1 / ops.pick(variances.T, wave) for wave in range(2))
    upper = {pair: sums[name] for name, pair in _PAIRS.items()}
    for term, precision in enumerate((_FLAT_PRIOR, daily, daily, half_daily, half_daily)):
        upper[term, term] = upper[term, term] + precision
    # Gaussian elimination, written out so that it runs on rows and in a graph. The observation is
    # the last column, so what is left in its corner is the sum of squared errors.
    for pivot in range(_TERMS):
        upper[pivot, pivot] = ops.maximum(upper[pivot, pivot], _FLAT_PRIOR)
        for i, j in combinations_with_replacement(range(pivot + 1, _TERMS + 1), 2):
            upper[i, j] = upper[i, j] - upper[pivot, i] * upper[pivot, j] / upper[pivot, pivot]
    fitted: dict[int, Value] = {}
    for term in reversed(range(_TERMS)):
        explained = sum(upper[term, later] * fitted[later] for later in fitted)
        fitted[term] = (upper[term, _TERMS] - explained) / upper[term, term]

    terms = _terms(pooled.shape[-1])
    waves: Value = sum(ops.for_every_row(terms[term]) * fitted[term] for term in range(1, _TERMS))
    ahead = ops.for_every_row(np.arange(terms.shape[1], dtype=np.float64)) >= step
    rest = (pooled.T * ahead * np.exp(clip(waves, -10.0, 10.0))).sum(axis=0)
    steps = sums["fitted_steps"]
    return Forecast(
        fitted[0] + ops.log(rest), upper[_TERMS, _TERMS] / ops.maximum(steps, 1.0), steps
    )
