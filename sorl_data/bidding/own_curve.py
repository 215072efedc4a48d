"""Learns a new campaign's daily curve during its first day, and forecasts the rest of that day.

At one multiplier, a step's spend is its auctions times its spend per auction. The log of each is
taken to be a level plus a daily and a half-daily wave, the auctions' on top of the pooled curve.
They are fitted apart: most of a curve is in its auctions, and a count of those is far less noisy
than the spend of a few wins. A day ends where it began, so the morning says much about the evening.

Each fit is a ridge regression, whose prior is how far the known campaigns' curves lie from the
pooled one. The constants were chosen by hand on the simulated exchange.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.history import Reports, saturation
from sorl_data.bidding.timeline import Timeline
from sorl_data.support.arrays import TINY, Floats, clip

if TYPE_CHECKING:
    from sorl_data.bidding.belief import Observed
    from sorl_data.bidding.profiles import Profiles

_TERMS = 5
_FITS = ("auctions", "spend")
# A product of two terms is a sum of waves of up to four cycles a day, so 9 sums give all 15.
_HARMONICS = 9
# Each fit keeps weighted sums of the harmonics, of the observation times each term, and of its
# square. A count of the steps comes last.
_SUMS_OF_FIT = _HARMONICS + _TERMS + 1

# The log of a step's auctions has the first variance, and the second over their number more.
_AUCTIONS_VARIANCE = 0.04, 0.7
# Likewise its spend per auction, by the number of wins.
_SPEND_VARIANCE = 0.04, 1.5
# Even campaigns with one usual curve drift within a day, by this variance of each fit's waves.
_MIN_WAVE_VARIANCE = np.array([0.01, 0.002, 0.01, 0.003])
_MAX_LOG_GAP = 2.0
# In logs, for a whole day ahead. Waves that are still unknown raise the spend to expect more than
# they lower it, and money that went too early cannot be had back.
_MARGIN = 0.15
_FLAT_PRIOR = 1e-9
# The forecast takes over between these numbers of steps and of wins in a mean step, and gives way
# between these misfits.
_FITTED_STEPS, _WINS_PER_STEP, _MISFIT = (1.0, 3.0), (1.5, 3.0), (3.0, 6.0)


class Forecast(NamedTuple):
    log_spend: Value
    """What the rest of the day would spend at a multiplier of 1, with a margin."""
    weight: Value
    """How far to trust it, from 0 to 1."""


@cache
def _harmonics(steps_per_day: int) -> Floats:
    """(9, steps): a constant, then the cosine and sine of each wave. The terms come first."""
    angle = (np.arange(steps_per_day) + 0.5) * (2 * np.pi / steps_per_day)
    waves = [wave(cycles * angle) for cycles in (1, 2, 3, 4) for wave in (np.cos, np.sin)]
    return np.array([np.ones(steps_per_day), *waves])


@cache
def _products() -> dict[tuple[int, int], dict[int, float]]:
    """Each product of two terms, as multiples of the harmonics."""
    harmonics, products = _harmonics(_HARMONICS), {}
    for i, j in combinations_with_replacement(range(_TERMS), 2):
        multiples = np.linalg.solve(harmonics.T, harmonics[i] * harmonics[j]).round(9).tolist()
        products[i, j] = {place: each for place, each in enumerate(multiples) if each}
    return products


def wave_variances(spend_shares: Floats, auction_shares: Floats, pooled: Floats) -> Floats:
    """The prior variance of the terms of each fit's two waves, from the known campaigns' curves.

    Those are (campaigns, steps). Where the auctions' is 0, it is taken to be the same as spend's.
    """
    steps = pooled.shape[-1]
    auctions = np.where(auction_shares > 0, auction_shares, spend_shares)
    gaps = clip(np.log([auctions / pooled, spend_shares / auctions]), -_MAX_LOG_GAP, _MAX_LOG_GAP)
    coefficients = gaps @ _harmonics(steps)[1:_TERMS].T * (2 / steps)
    variances = (coefficients**2).reshape(len(_FITS), -1, 2, 2).mean(axis=(1, 3))
    return np.asarray(variances.ravel() + _MIN_WAVE_VARIANCE)


def summands(
    timeline: Timeline, reports: Reports, observed: "Observed", profiles: "Profiles"
) -> list[Value]:
    """What steps add to the fits' sums. Steps without wins add nothing."""
    auctions, wins = reports.auctions, reports.wins * (reports.spend > 0) * observed.active
    # What a multiplier of 1 gets, over the pooled curve.
    log_auctions, log_spend = (
        np.log(seen / timeline.usual(profiles.spend_share) + TINY) - power * observed.log_multiplier
        for seen, power in (
            (auctions, profiles.volume_elasticity),
            (reports.spend, profiles.elasticity),
        )
    )
    usable = (1 - saturation(reports)) * np.minimum(wins, 1.0)
    harmonics = list(_harmonics(profiles.steps)[:, timeline.step])

    def of_fit(seen: Value, count: Value, variance: tuple[float, float]) -> list[Value]:
        weight = usable * count / (variance[0] * count + variance[1])
        sums = [weight * harmonic for harmonic in harmonics]
        return sums + [weight * seen * column for column in (*harmonics[:_TERMS], seen)]

    return [
        *of_fit(log_auctions, auctions, _AUCTIONS_VARIANCE),
        *of_fit(log_spend - log_auctions, wins, _SPEND_VARIANCE),
        usable,
    ]


def forecast(
    ops: Arithmetic, sums: Sequence[Value], step: Value, wins_per_step: Value, profiles: "Profiles"
) -> Forecast:
    """From the start of `step`, by which the day's open steps have had so many wins each."""
    pooled, variances = profiles.spend_share, profiles.wave_variances
    priors = [1 / ops.pick(variances.T, wave) for wave in range(2 * len(_FITS))]
    (of_auctions, auction_errors), (of_spend, spend_errors) = (
        _fit(ops, sums[n * _SUMS_OF_FIT : (n + 1) * _SUMS_OF_FIT], *priors[2 * n : 2 * n + 2])
        for n in range(len(_FITS))
    )
    fitted = [of_auctions[term] + of_spend[term] for term in range(_TERMS)]
    terms = _harmonics(pooled.shape[-1])
    waves: Value = sum(ops.for_every_row(terms[term]) * fitted[term] for term in range(1, _TERMS))
    ahead = ops.for_every_row(np.arange(terms.shape[1], dtype=np.float64)) >= step
    rest = (pooled.T * ahead * np.exp(clip(waves, -10.0, 10.0))).sum(axis=0)
    # The misfit is the mean squared error in standard errors. A good fit has about 1.
    misfit = ops.maximum(auction_errors, spend_errors) / ops.maximum(sums[-1], 1.0)
    weight = _ramp(ops, sums[-1], _FITTED_STEPS) * (1 - _ramp(ops, misfit, _MISFIT))
    weight = weight * _ramp(ops, wins_per_step, _WINS_PER_STEP)
    margin = _MARGIN * (1 - step / terms.shape[1])
    return Forecast(fitted[0] + ops.log(rest) + margin, weight)


def _ramp(ops: Arithmetic, value: Value, ends: tuple[float, float]) -> Value:
    return ops.clip((value - ends[0]) / (ends[1] - ends[0]), 0.0, 1.0)


def _fit(
    ops: Arithmetic, sums: Sequence[Value], daily: Value, half_daily: Value
) -> tuple[dict[int, Value], Value]:
    """Each term's coefficient and the sum of squared errors, given the waves' prior precisions."""
    upper: dict[tuple[int, int], Value] = {
        pair: sum(multiple * sums[place] for place, multiple in multiples.items())
        for pair, multiples in _products().items()
    }
    upper |= {(row, _TERMS): each for row, each in enumerate(sums[_HARMONICS:])}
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
    return fitted, upper[_TERMS, _TERMS]
