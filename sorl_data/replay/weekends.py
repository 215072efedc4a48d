"""Measures how each campaign's Saturdays and Sundays differ from its other days.

A month has only eight of them, so each difference is shrunk towards none by how much of it the
scatter between days of one kind could explain. The priors were chosen by hand.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sorl_data.core.arrays import TINY, Flags, Floats

# Of a level in logs: its variance between days until they show their own, and that of the
# difference between weekends and weekdays unless it is beyond doubt.
_DAY_VARIANCE, _WEEKEND_VARIANCE = 0.04, 0.04
_PRIOR_DAYS = 2
_BEYOND_DOUBT = 3.0


class Contrast(NamedTuple):
    """Weekends less weekdays, as (profiles, quantities). It is zero without days of both kinds."""

    difference: Floats
    variance: Floats
    """Of `difference`."""

    @classmethod
    def of(
        cls, weights: csr_array, weekend: Flags, quantities: Floats, prior_variance: float
    ) -> "Contrast":
        """`weights` is (profiles, episodes), and the others have a row for each episode."""
        kinds = [_Kind.of(weights * flags, quantities) for flags in (weekend, ~weekend)]
        freedom = sum(np.maximum(kind.days - 1, 0) for kind in kinds)
        prior_days = _PRIOR_DAYS if prior_variance else TINY
        squares = kinds[0].squares + kinds[1].squares + prior_days * prior_variance
        pooled = squares / (freedom + prior_days)
        # A kind's own scatter counts where it is larger: it shows a lasting shift between its days.
        variance = sum(
            np.maximum(pooled, kind.squares / np.maximum(kind.days - 1, 0.5))
            / np.maximum(kind.days, 1)
            for kind in kinds
        )
        measurable = (kinds[0].days > 0) & (kinds[1].days > 0) & (freedom > 1.5)
        return cls((kinds[0].mean - kinds[1].mean) * measurable, np.asarray(variance))


class _Kind(NamedTuple):
    """The weekends, or the weekdays."""

    days: Floats
    """As many days of equal weight would say as much."""
    mean: Floats
    squares: Floats
    """The sum of squared distances from the mean."""

    @classmethod
    def of(cls, weights: csr_array, quantities: Floats) -> "_Kind":
        total = weights.sum(axis=1)[:, None]
        days = total**2 / (weights.power(2).sum(axis=1)[:, None] + TINY)
        mean, mean_square = (weights @ x / (total + TINY) for x in (quantities, quantities**2))
        return cls(days, mean, days * np.maximum(mean_square - mean**2, 0))


def level_differences(weights: csr_array, weekend: Flags, log_levels: Floats) -> Floats:
    """Each column of `log_levels` on weekends less on weekdays, as a normal posterior's mean."""
    difference, variance = Contrast.of(weights, weekend, log_levels, _DAY_VARIANCE)
    signal = _WEEKEND_VARIANCE + np.maximum(difference**2 - _BEYOND_DOUBT**2 * variance, 0)
    return np.asarray(difference * signal / (signal + variance))


def curve_difference(weights: csr_array, weekend: Flags, shares: Floats) -> Floats:
    """A daily curve on weekends less on weekdays, shrunk as a whole, after James and Stein."""
    difference, variance = Contrast.of(weights, weekend, shares, 0.0)
    noise_share = variance.sum(axis=1) / ((difference**2).sum(axis=1) + TINY)
    return np.asarray(difference * np.maximum(1 - noise_share, 0)[:, None])
