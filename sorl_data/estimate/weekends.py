"""Measures how each campaign's Saturdays and Sundays differ from its other days.

A month has only eight of them, so each difference is shrunk towards none by how much of it the
scatter between days of one kind could explain. The priors were chosen by hand.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sorl_data.bidding.profiles import SATURDAY, Profiles, shares_left
from sorl_data.support.arrays import TINY, Flags, Floats

# Of a level in logs: its variance between days until they show their own, and that of the
# difference between weekends and weekdays unless it is beyond doubt.
_DAY_VARIANCE, _WEEKEND_VARIANCE = 0.04, 0.04
_PRIOR_DAYS = 2
_BEYOND_DOUBT = 3.0
# A Saturday and its Sunday share their luck, and so do the hours of a day, so a difference varies
# more than independent days would have it. A false weekend also costs more than a missed small one.
_LEVEL_CAUTION, _CURVE_CAUTION = 4.0, 3.0


class EachDay(NamedTuple):
    """Each episode as it would have gone at its best multiplier."""

    weekend: Flags
    log_multiplier: Floats
    log_levels: Floats
    """(episodes, 4): spend, auctions, mean price and mean value."""
    spend_share: Floats
    auction_share: Floats


def with_weekends(
    usual: Profiles, days: EachDay, weights: csr_array, recency: csr_array
) -> Profiles:
    """Splits profiles that are means over all days into a weekday's and a weekend's.

    `weights`, (profiles, episodes), are those of the means. The two kinds of day are compared
    with `recency` instead.
    """
    on_weekends = (weights @ days.weekend.astype(np.float64))[:, None]
    # Spend is compared at one multiplier, to which each profile's own slope moves its days.
    pairs = recency.tocoo()
    paired = days.log_levels[pairs.col]
    paired[:, 0] -= usual.elasticity[pairs.row] * days.log_multiplier[pairs.col]
    by_pair = csr_array((pairs.data, (pairs.row, np.arange(pairs.nnz))))
    levels = level_differences(by_pair, days.weekend[pairs.col], paired)

    def split(mean: Floats, each_day: Floats) -> list[Floats]:
        difference = curve_difference(recency, days.weekend, each_day)
        # The bounds keep a curve positive, and keep closed the hours that never have auctions.
        curves = [
            np.clip(mean + side * difference, 0.05 * mean, 20 * mean)
            for side in (-on_weekends, 1 - on_weekends)
        ]
        return [curve / (curve.sum(axis=1, keepdims=True) + TINY) for curve in curves]

    spend_share, weekend_spend_share = split(usual.spend_share, days.spend_share)
    auction_share, weekend_auction_share = split(usual.auction_share, days.auction_share)
    spend, auctions, price, value = np.exp(-on_weekends * levels).T
    weekly = np.exp(levels[:, :1] * (np.arange(7) >= SATURDAY))
    return usual._replace(
        usual_spend=usual.usual_spend * spend,
        spend_share=spend_share,
        spend_share_left=shares_left(spend_share),
        auction_share=auction_share,
        per_auction=usual.per_auction / auctions,
        per_price=usual.per_price / price[:, None],
        per_value=usual.per_value / value[:, None],
        weekly_spend=weekly / weekly.mean(axis=1, keepdims=True),
        weekend_levels=levels,
        weekend_spend_share=weekend_spend_share,
        weekend_auction_share=weekend_auction_share,
    )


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
    variance = _LEVEL_CAUTION * variance
    signal = _WEEKEND_VARIANCE + np.maximum(difference**2 - _BEYOND_DOUBT**2 * variance, 0)
    return np.asarray(difference * signal / (signal + variance))


def curve_difference(weights: csr_array, weekend: Flags, shares: Floats) -> Floats:
    """A daily curve on weekends less on weekdays, shrunk as a whole by the noise's share of it."""
    difference, variance = Contrast.of(weights, weekend, shares, 0.0)
    noise_share = variance.sum(axis=1) / ((difference**2).sum(axis=1) + TINY)
    return np.asarray(difference * (1 - np.minimum(_CURVE_CAUTION * noise_share, 1) ** 2)[:, None])
