"""Corrects the regression's smooth curve to the reported prices, which pile up on round numbers.

Reports are selective: they depend on the exchange and on whether the bid won. So each reported
price stands for the unreported ones of the same kind, and only a kind with no reports at all is
left to the regression.
"""

import numpy as np

from sorl_data.estimate.prices.bounds import POINT, Bounds, draw_odds, expit, log_of
from sorl_data.estimate.prices.curves import BAND_LIMITS, BANDS, KNOTS, WinCurves
from sorl_data.estimate.prices.regression import Regression, relative_value
from sorl_data.support.arrays import TINY, Floats

# All set by hand. A pile is a price that this share of the reports repeat, and at least thrice.
_MAX_PILES, _MIN_PILE_SHARE, _MIN_PILE = 20, 0.002, 3
# A pile starts out with the mass of a bin this wide, in logs.
_PILE_WIDTH = 0.05
_QUANTILES = np.linspace(0.01, 0.99, 22)
# A bin's mass is corrected by (seen + n) / (expected + n): first over the whole campaign, then by
# segment, by band, and by both. These are the axes summed over, and n. A band's n is measured:
# real prices may follow value in any way at all, or just as the smooth curve has them do.
_CORRECTIONS = (((0, 1), 3.0), ((1,), 120.0), ((0,), None), ((), 400.0))
# A measured n lies in this range. So many neighbouring bins are taken to depart together.
_PRIOR_RANGE, _BINS_TOGETHER = (2.0, 50.0), 3
# A logistic curve whose centre varies with variance v is about sqrt(1 + 0.346 v) times flatter.
_FLATTENING = 0.346
# The regression counts as this many reports of each kind.
_PRIOR_REPORTS = 5.0
# A rival's bid is taken to lie within this distance, in logs, of the campaign's usual one.
_MAX_DISTANCE = 7.0
# A price of 0 counts as one among the cheapest 1%, at these log-odds. Any lower, and the smooth
# curve would have too little mass there for the corrections to scale up.
_FREE_ODDS = -5.0


def win_curves(regression: Regression, random: np.random.Generator) -> list[WinCurves]:
    """Each campaign's curves."""
    sample = regression.sample
    odds = draw_odds(regression.odds(), random.random(len(sample.campaign)))
    odds = np.where(sample.bounds.free, _FREE_ODDS, odds)
    distance = np.clip(odds / regression.slope_by_row, -_MAX_DISTANCE, _MAX_DISTANCE)
    rival = np.exp(regression.location + distance)
    rival = np.where(sample.bounds.exact, sample.bounds.price, rival)
    return [
        _curves(regression, campaign, part, rival[part])
        for campaign, part in enumerate(sample.parts)
    ]


def _curves(regression: Regression, campaign: int, part: slice, rival: Floats) -> WinCurves:
    bounds, weight = regression.sample.bounds.take(part), regression.weight[part]
    segments, slope = regression.sample.segments, np.exp(regression.log_slope[campaign])
    wins_only = bool(np.mean(bounds.unlogged_losses > 0) > 0.5)
    edges = np.quantile(bounds.value, BAND_LIMITS[1:-1])
    centres = log_of(np.quantile(bounds.value, (BAND_LIMITS[1:] + BAND_LIMITS[:-1]) / 2))
    cells = bounds.segment * BANDS + edges.searchsorted(bounds.value)

    elasticity, usual = (
        regression.value_elasticity[campaign, 0],
        regression.usual_log_value[campaign],
    )
    by_segment, by_block = regression.by_segment[campaign], regression.by_block[campaign]
    explained = (
        elasticity * relative_value(log_of(bounds.value), usual) + by_segment[bounds.segment]
    )
    level = np.mean(regression.location[part] - explained)
    location = level + by_segment[:, None] + elasticity * relative_value(centres, usual)

    spread = np.var(regression.location[part] - location.ravel()[cells])
    sharpness = np.sqrt(1 + _FLATTENING * slope**2 * spread)

    prices = _knots(bounds, rival, float(level))
    shape = (segments, BANDS, KNOTS + 1)
    bins = cells * shape[2] + prices.searchsorted(rival)
    counted = weight * _report_weights(bounds) * (not wins_only)
    counts = np.bincount(bins, counted, np.prod(shape)).reshape(shape).astype(np.float64)
    mass = _corrected(_smooth_mass(prices, location, slope / sharpness), counts)
    # The last segment is for any auction whose own is not known, so it mixes them all.
    sizes = np.bincount(cells, minlength=segments * BANDS).reshape(segments, BANDS, 1) + 1e-6
    mass[-1] = (mass * sizes).sum(axis=0) / sizes.sum(axis=0)
    below, above = mass.cumsum(axis=2)[..., :-1], mass[..., ::-1].cumsum(axis=2)[..., -2::-1]
    return WinCurves(
        prices=prices,
        odds=(log_of(below) - log_of(above)).astype(np.float32),
        value_edges=edges,
        band_log_value=centres,
        value_elasticity=elasticity,
        by_block=by_block - by_block[bounds.block].mean(),
        slope=slope,
        sharpness=sharpness,
        log_slope_sd=regression.log_slope_sd[campaign],
        downstream_loss=regression.downstream_loss[campaign],
        priced_auctions=np.asarray(bounds.priced.sum(), np.float64),
        wins_only=np.asarray(wins_only, np.float64),
    )


def _knots(bounds: Bounds, rival: Floats, level: float) -> Floats:
    """The piles, quantiles of all prices and of those that were won, and an even grid."""
    reported = bounds.price[bounds.exact]
    repeated, times = np.unique(reported, return_counts=True)
    largest = np.argsort(-times, kind="stable")[:_MAX_PILES]
    piles = repeated[largest[times[largest] >= max(_MIN_PILE, _MIN_PILE_SHARE * len(reported))]]
    samples = [rival, *([rival[bounds.won]] if bounds.won.any() else [])]
    quantiles = [np.quantile(prices, _QUANTILES, method="nearest") for prices in samples]
    knots = np.unique(np.concatenate([piles, piles * (1 - POINT), *quantiles]))
    low, high = np.log(knots[[0, -1]])
    span = max(min(low, level) - 0.5, level - _MAX_DISTANCE), max(high, level) + 1
    return np.sort(np.concatenate([knots, np.exp(np.linspace(*span, KNOTS - len(knots)))]))


def _report_weights(bounds: Bounds) -> Floats:
    """Weights under which the rows are a fair sample, as large as the number of reports."""
    kind = (bounds.segment * 2 + bounds.won) * 2 + bounds.first_price
    rows, reports = np.bincount(kind), np.bincount(kind, bounds.priced)
    prior = np.minimum(rows - reports, _PRIOR_REPORTS)
    each = rows / (reports + prior + TINY)
    unreported = each * prior / (rows - reports + TINY)
    return np.asarray(np.where(bounds.priced, each[kind], unreported[kind]) * bounds.priced.mean())


def _smooth_mass(prices: Floats, location: Floats, slope: float) -> Floats:
    """(segments, bands, bins): the regression's chance of each bin between the knots."""
    knots = np.log(prices)
    below = expit(slope * (knots - location[..., None]))
    mass = np.diff(below, prepend=0.0, append=1.0)
    width = np.diff(knots, prepend=-np.inf)
    is_pile = (width > POINT / 2) & (width < 2 * POINT)
    mass[..., :-1] += is_pile * _PILE_WIDTH * slope * below * (1 - below)
    return np.asarray(mass + 1e-12)


def _corrected(mass: Floats, counts: Floats) -> Floats:
    sizes = counts.sum(axis=2, keepdims=True)
    for axes, prior in _CORRECTIONS:
        mass = mass / mass.sum(axis=2, keepdims=True)
        seen, expected = (part.sum(axis=axes, keepdims=True) for part in (counts, mass * sizes))
        prior = prior or _measured_prior(seen, expected)
        mass = mass * (seen + prior) / (expected + prior)
    return np.asarray(mass / mass.sum(axis=2, keepdims=True))


def _measured_prior(seen: Floats, expected: Floats) -> float:
    """One over the relative variance that the counts have beyond a Poisson count's."""
    excess = (((seen - expected) ** 2 - expected) / (expected + 1)).sum()
    variance = _BINS_TOGETHER * excess / ((expected**2 / (expected + 1)).sum() + TINY)
    return float(np.clip(1 / max(variance, TINY), *_PRIOR_RANGE))
