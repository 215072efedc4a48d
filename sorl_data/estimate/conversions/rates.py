"""Learns each campaign's ratio of real to predicted conversions, and revenue per conversion."""

from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from sorl_data.estimate.conversions.counts import Counts
from sorl_data.estimate.conversions.delays import completeness
from sorl_data.support.arrays import TINY, Flags, Floats

MIN_COMPLETENESS = 0.95
"""A day with less of its conversions in is marked as incomplete."""

# These were chosen by hand, and checked on the made-up logs of the tests.
_MIN_CONVERSIONS = 10
"""Fewer in all campaigns together say nothing. None where this many were due is a gap in
tracking: by chance it would happen once in 22,000 times."""
_PRIOR_CONVERSIONS = (0.5, 100.0)
"""The range of the pool's weight, in conversions. Campaigns that differ do so by 10% or more."""
_ALIKE = 10_000.0
"""That weight for a campaign that does not. One model serves them all, so many do not."""
_CALIBRATION = 0.1
"""Half of all models are taken to be calibrated. This is the scale of a Cauchy prior on the log of
the others' ratio, whose long tails let `value` be in another unit altogether."""
_MIN_REVENUE_VARIANCE = 0.01
_PRIOR_REVENUE_VARIANCE = 0.1
"""Of the log of a campaign's mean order, around what is expected of it."""
_ENOUGH_ORDERS = 30
"""With fewer, a campaign whose orders are unlike the others' would be drawn too far toward them."""
_DEARER_DAYS = 0.8
"""The share of its value that a campaign won for no more than `paid_per_value`."""
_MIN_CHANGE, _MIN_CHANGE_DEVIATIONS = 0.2, 4.0
_MIN_DAYS_SINCE_CHANGE, _MIN_UNTIMED_DAYS_SINCE_CHANGE = 3, 14

_CAMPAIGNS = pl.Schema(
    {
        "campaign_id": pl.String,
        "tracked": pl.Boolean,
        "predicted": pl.Float64,
        "conversions": pl.Float64,
        "still_to_come": pl.Float64,
        "conversion_ratio": pl.Float64,
        "conversion_ratio_error": pl.Float64,
        "has_revenue": pl.Boolean,
        "revenue_per_conversion": pl.Float64,
        "revenue_per_conversion_error": pl.Float64,
        "own_revenue": pl.Float64,
        "prior_weight": pl.Float64,
        "paid_per_value": pl.Float64,
    }
)
_DAYS = pl.Schema(
    {
        "campaign_id": pl.String,
        "day": pl.Date,
        "completeness": pl.Float64,
        "final_conversions": pl.Float64,
        "final_revenue": pl.Float64,
    }
)


@dataclass(frozen=True)
class Rates:
    campaigns: pl.DataFrame = field(default_factory=_CAMPAIGNS.to_frame)
    """A row per campaign, with the columns that docs/guides/terms.md gives `conversion_rates`."""
    days: pl.DataFrame = field(default_factory=_DAYS.to_frame)
    """A row per campaign and day, with the columns of `conversion_days` in the same guide."""


def learn_rates(rows: pl.DataFrame, through: date | None = None) -> Rates:
    """The rates in rows of sql/build/conversion_counts.sql, as known on the day `through`.

    A campaign whose conversions are not tracked has the ratio 1, so its targets stay on predicted
    value. Where no campaign has revenue, that value is also taken for predicted revenue.
    """
    if rows.is_empty():
        return Rates()
    counts = Counts.of(rows, through)
    complete = completeness(counts)
    due = counts.predicted * complete
    tracked, tracked_days = _tracked(counts.conversions, due)
    used = tracked_days & _since_last_change(counts, due * tracked_days)
    conversions, exposure = (counts.conversions * used).sum(axis=1), (due * used).sum(axis=1)

    ratio, error = np.ones(len(tracked)), np.full(len(tracked), np.nan)
    if tracked.any():
        ratio[tracked], error[tracked] = _shrunk_ratios(conversions[tracked], exposure[tracked])
    orders = _orders(counts, ratio * due.sum(axis=1))
    revenue, revenue_error = _revenue_per_conversion(orders)
    campaigns = pl.DataFrame(
        {
            "campaign_id": counts.campaigns,
            "tracked": tracked,
            "predicted": (counts.predicted * used).sum(axis=1),
            "conversions": conversions,
            "still_to_come": ((counts.predicted - due) * used).sum(axis=1) * ratio * tracked,
            "conversion_ratio": ratio,
            "conversion_ratio_error": error,
            "has_revenue": counts.revenue.sum(axis=1) > 0,
            "revenue_per_conversion": revenue,
            "revenue_per_conversion_error": revenue_error,
            "own_revenue": orders.mean,
            "prior_weight": 1 / (1 + _PRIOR_REVENUE_VARIANCE / orders.noise),
            "paid_per_value": _paid_per_value(counts)
            * (orders.number < _ENOUGH_ORDERS)
            * orders.number.any(),
        },
        _CAMPAIGNS,
    ).fill_nan(None)
    days = campaigns.select("campaign_id").join(
        counts.days.to_frame(), how="cross", maintain_order="left_right"
    )
    expected, heard = counts.all_predicted * ratio[:, None], tracked_days & ~counts.before_the_feed
    to_come = expected * (1 - complete)
    final = np.where(np.outer(tracked, heard), counts.conversions + to_come, expected)
    # A day without revenue has earned none, unless its conversions show that some is missing.
    has_revenue = campaigns["has_revenue"].to_numpy()
    missing = ~counts.revenue.any(axis=0) & counts.conversions[has_revenue].any(axis=0)
    known = np.outer(has_revenue, heard & ~missing) & _since_first_revenue(counts)
    earned = np.where(known, counts.revenue + to_come * revenue[:, None], final * revenue[:, None])
    by_day = {"completeness": complete, "final_conversions": final, "final_revenue": earned}
    return Rates(campaigns, days.with_columns(pl.Series(n, by_day[n].ravel()) for n in by_day))


def _tracked(conversions: Floats, due: Floats) -> tuple[Flags, Flags]:
    """Which campaigns, and which days, had their conversions reported."""
    if conversions.sum() < _MIN_CONVERSIONS:
        return np.zeros(len(due), dtype=np.bool_), np.ones(due.shape[1], dtype=np.bool_)
    campaigns, days = conversions.sum(axis=1) > 0, conversions.sum(axis=0) > 0
    campaigns &= due.sum(axis=1) > 0
    due = due * conversions.sum() / max(due[campaigns][:, days].sum(), TINY)
    days |= due[campaigns].sum(axis=0) < _MIN_CONVERSIONS
    return campaigns | (due[:, days].sum(axis=1) < _MIN_CONVERSIONS), days


def _since_last_change(counts: Counts, due: Floats) -> Flags:
    """(campaigns, days): False before a clear jump in a ratio, as from a new pCVR model."""
    recent, recent_due = counts.conversions.cumsum(axis=1), due.cumsum(axis=1)
    total, share = recent[:, -1:], recent_due / (recent_due[:, -1:] + TINY)
    deviations = np.abs(recent - total * share) / np.sqrt(total * share * (1 - share) + 1)
    change = np.log((recent + 1) / (share + TINY) * (1 - share + TINY) / (total - recent + 1))
    # Without times, a campaign whose conversions are slower than the pool's would seem to jump.
    min_days = _MIN_DAYS_SINCE_CHANGE if len(counts.timed) else _MIN_UNTIMED_DAYS_SINCE_CHANGE
    column = np.arange(due.shape[1])
    deviations *= (np.abs(change) > _MIN_CHANGE) & (column + 1 >= min_days) & (recent > 0)
    jumped = deviations.max(axis=1, keepdims=True) > _MIN_CHANGE_DEVIATIONS
    return np.asarray(~jumped | (column <= deviations.argmax(axis=1)[:, None]))


def _shrunk_ratios(conversions: Floats, due: Floats) -> tuple[Floats, Floats]:
    """Posterior means and their relative errors, under a gamma prior fitted to all campaigns."""
    # Imported here, since every query loads this module and few need SciPy.
    from scipy.optimize import minimize
    from scipy.special import gammaln

    def log_likelihoods(mean: float, weight: float) -> Floats:
        expected = mean * due + TINY
        return np.asarray(
            gammaln(conversions + weight)
            - gammaln(weight)
            - weight * np.log1p(expected / weight)
            - conversions * np.log1p(weight / expected)
        )

    pooled = np.log(max(conversions.sum(), TINY) / max(due.sum(), TINY))
    bounds = [(pooled - 10, pooled + 10), np.log(_PRIOR_CONVERSIONS)]
    fit = minimize(
        lambda logs: -log_likelihoods(*np.exp(logs)).mean(), [pooled, 2.0], bounds=bounds
    )
    mean, weight = np.exp(fit.x)
    alike = _chance_of_being_alike(log_likelihoods(mean, _ALIKE) - log_likelihoods(mean, weight))
    shared = float(alike @ conversions) + TINY
    common = _toward_one(shared / (float(alike @ due) + TINY), shared + 1)
    mean = _toward_one(mean, float((1 / (1 / weight + 1 / (mean * due + TINY))).sum()))
    # The pool cannot lend a campaign more evidence than the other campaigns have.
    evidence = conversions + np.minimum(weight, conversions.sum() - conversions)
    apart = (conversions + weight) / (due + weight / mean)
    return apart + alike * (common - apart), evidence**-0.5


def _chance_of_being_alike(log_odds: Floats) -> Floats:
    """That each campaign has the pool's ratio, by its own evidence and by how many others do."""
    shares, odds = np.linspace(0.025, 0.975, 20), np.exp(np.clip(log_odds, -300, 300))[:, None]
    either = shares * odds + 1 - shares
    fit = np.log(either).sum(axis=0)
    return np.asarray(np.average(shares * odds / either, axis=1, weights=np.exp(fit - fit.max())))


def _toward_one(ratio: float, evidence: float) -> float:
    """The posterior mean, in logs, of a ratio that is as sure as so many conversions make it."""
    errors = np.linspace(-8, 8, 1001)
    logs = np.log(ratio) + errors / np.sqrt(evidence)
    prior = _CALIBRATION / np.pi / (_CALIBRATION**2 + logs**2) * (logs[1] - logs[0])
    density, at_one = np.exp(-(errors**2) / 2) * prior, np.exp(-evidence * np.log(ratio) ** 2 / 2)
    return float(np.exp(logs @ density / (density.sum() + at_one)))


def _since_first_revenue(counts: Counts) -> Flags:
    """(campaigns, days). An advertiser may report conversions long before their revenue."""
    since = counts.revenue[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
    by_chance = (counts.conversions * ~since).sum(axis=1, keepdims=True) < _MIN_CONVERSIONS
    return np.asarray(since | by_chance)


def _paid_per_value(counts: Counts) -> Floats:
    """On each campaign's dearer days.

    A limit at the mean would bind on half of all days, and so lower the next night's mean.
    """
    paid = counts.all_spend / (counts.all_predicted + TINY)
    order = paid.argsort(axis=1)
    value = np.take_along_axis(counts.all_predicted, order, axis=1).cumsum(axis=1)
    rows, place = np.arange(len(paid)), (value >= _DEARER_DAYS * value[:, -1:]).argmax(axis=1)
    return np.asarray(paid[rows, order[rows, place]] * (value[:, -1] > 0))


class _Orders(NamedTuple):
    """Each campaign's conversions that have a revenue."""

    number: Floats
    mean: Floats
    """1 where there are none."""
    noise: Floats
    """The variance of its log. Infinite where there are none."""


def _orders(counts: Counts, expected: Floats) -> _Orders:
    revenue = counts.revenue.sum(axis=1)
    logged = counts.conversions * (counts.revenue.sum(axis=0) > 0) * _since_first_revenue(counts)
    # A log with revenue and no count of conversions has only the expected ones to divide by.
    conversions = np.where(logged.sum(axis=1) > 0, logged.sum(axis=1), expected)
    own = (revenue > 0) & (conversions > 0)
    mean, noise, logged = np.ones(len(own)), np.full(len(own), np.inf), logged[own]
    mean[own] = revenue[own] / conversions[own]

    # How much single conversions differ shows in how much the days' means do. Until it does,
    # their deviation is taken to equal their mean.
    gaps = (counts.revenue[own] / mean[own, None] - logged)[logged > 0]
    freedom = np.maximum((logged > 0).sum(axis=1) - 1, 0).sum()
    noise[own] = (1 + (gaps**2 / logged[logged > 0]).sum()) / (1 + freedom) / conversions[own]
    return _Orders(conversions * own, mean, noise)


def _revenue_per_conversion(orders: _Orders) -> tuple[Floats, Floats]:
    """Each campaign's mean, shrunk in logs toward the pool's, and its relative error."""
    if not (own := orders.number > 0).any():
        return orders.mean, np.full(len(own), np.nan)
    logs, noise = np.log(orders.mean[own]), orders.noise[own]
    spread = max(logs.var(ddof=1) - np.median(noise), _MIN_REVENUE_VARIANCE) if len(logs) > 1 else 1
    pooled = np.average(logs, weights=1 / (spread + noise))
    trust = spread / (spread + orders.noise)
    return np.exp(pooled + trust * (np.log(orders.mean) - pooled)), np.sqrt(spread * (1 - trust))
