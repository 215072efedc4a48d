"""A replayed policy beside the incumbent, in money: spend, conversions, CPA and ROAS.

Nobody knows whether an auction that was lost would have converted. So both sides are credited with
expected conversions: the value that they win, times the campaign's conversion ratio.
"""

from typing import Any

import numpy as np
import polars as pl

from sorl_data.bidding.terms import TARGETS
from sorl_data.estimate.conversions.rates import MIN_COMPLETENESS

_EPISODE = ["day", "campaign_id"]
_SIDES = ("", "incumbent_")
# Each metric is a sum, or one sum over another; its last entry is the sum that the rates blur.
METRICS = {
    "spend": ("spend", None, None),
    "expected_conversions": ("expected", None, "expected"),
    "cpa": ("spend", "expected", "expected"),
    "roas": ("earned", "earning_spend", "earned"),
}


def outcomes(
    catalog: pl.DataFrame, played: pl.DataFrame, confidence: float
) -> tuple[dict[str, Any], pl.DataFrame]:
    """The total, and a row for each campaign, with the columns of the SQL table `outcomes`.

    Args:
        catalog: Logged campaign-days with their conversion rates.
        played: The policy's `spend` and `value` on some of them, by `day` and `campaign_id`.
        confidence: Each bound is one-sided at this level. A metric's own bounds come from the
            error of the rates. Those of its change come from how the days differ, and are null
            for a single day.
    """
    logged = catalog.rename({name: f"incumbent_{name}" for name in ("spend", "value")})
    rows = played.select(*_EPISODE, "spend", "value").join(logged, on=_EPISODE).sort(_EPISODE)
    for side in _SIDES:
        expected = pl.col(f"{side}value") * pl.col("conversion_ratio")
        earned = expected * pl.col("revenue_per_conversion") * pl.col("has_revenue")
        rows = rows.with_columns(
            expected.alias(f"{side}expected"),
            earned.alias(f"{side}earned"),
            (pl.col(f"{side}spend") * pl.col("has_revenue")).alias(f"{side}earning_spend"),
        )
    terms = rows.group_by("campaign_id").agg(
        pl.col(*TARGETS, "conversion_ratio").last(),
        pl.col("revenue_per_conversion").filter("has_revenue").last(),
    )
    campaigns = _summed(rows.with_columns(group="campaign_id"), confidence)
    campaigns = campaigns.rename({"group": "campaign_id"}).join(terms, on="campaign_id")
    total = _summed(rows.with_columns(group=0), confidence).drop("group").row(0, named=True)
    return total, campaigns.sort("spend", "campaign_id", descending=[True, False])


def _summed(rows: pl.DataFrame, confidence: float) -> pl.DataFrame:
    """A row for each `group`."""
    # Imported here, since every query loads this module and few need SciPy.
    from scipy.special import ndtri, stdtrit

    sums = ("spend", "expected", "earned", "earning_spend")
    daily = rows.group_by("group", "day").agg(
        pl.col(f"{side}{name}").sum() for side in _SIDES for name in sums
    )
    summed = (
        daily.sort("day")
        .group_by("group")
        .agg(*(column for name in METRICS for column in _metric(name)), days=pl.len())
        .join(_rate_errors(rows), on="group")
        .join(_as_reported(rows), on="group")
    )
    t_quantile = pl.Series(stdtrit(np.maximum(summed["days"].to_numpy() - 1, 1), confidence))
    columns = [pl.col("group", "days", "budget")]
    for name, (_, _, blurred) in METRICS.items():
        level, incumbent = pl.col(name), pl.col(f"incumbent_{name}")
        columns += [level]
        if blurred:
            columns += _bounds(level, pl.col(f"{blurred}_error") * float(ndtri(confidence)))
        ratio, margin = (level / incumbent).alias(f"{name}_change"), pl.col(f"{name}_error")
        columns += [incumbent, ratio - 1, *(end - 1 for end in _bounds(ratio, margin * t_quantile))]
    table = summed.select(*columns, "reported_conversions", "reported_cpa", "incomplete", "tracked")
    numbers = pl.col(pl.Float64)
    return table.with_columns(pl.when(numbers.is_finite()).then(numbers).name.keep())


def _metric(name: str) -> list[pl.Expr]:
    """Over a group's days: both sides' metric, and the standard error of the log of their ratio."""
    top, bottom, _ = METRICS[name]

    def total(side: str) -> pl.Expr:
        return pl.col(side + top).sum() / (pl.col(side + bottom).sum() if bottom else 1)

    def influence(side: str) -> pl.Expr:
        own = pl.col(side + top) / pl.col(side + top).sum()
        return own - pl.col(side + bottom) / pl.col(side + bottom).sum() if bottom else own

    error = (influence("") - influence("incumbent_")).std() * pl.len().sqrt()
    return [*(total(side).alias(side + name) for side in _SIDES), error.alias(f"{name}_error")]


def _rate_errors(rows: pl.DataFrame) -> pl.DataFrame:
    """The relative errors that the campaigns' rates leave in each group's sums."""
    ratio, revenue = pl.col("conversion_ratio_error"), pl.col("revenue_per_conversion_error")
    campaigns = rows.group_by("group", "campaign_id").agg(
        pl.col("expected", "earned").sum(), ratio.first(), revenue.first()
    )

    def error(name: str, variance: pl.Expr) -> pl.Expr:
        pooled = (pl.col(name) ** 2 * variance).sum().sqrt() / pl.col(name).sum()
        return pl.when(variance.count() > 0).then(pooled).alias(f"{name}_error")

    return campaigns.group_by("group").agg(
        error("expected", ratio**2), error("earned", ratio**2 + revenue**2)
    )


def _as_reported(rows: pl.DataFrame) -> pl.DataFrame:
    """What the logs themselves show so far."""
    reported = pl.when(pl.col("tracked").any()).then(pl.col("conversions").sum())
    expected = pl.col("incumbent_expected")
    return rows.group_by("group").agg(
        pl.col("budget").sum(),
        pl.col("tracked").any(),
        reported_conversions=reported,
        reported_cpa=pl.col("incumbent_spend").filter("tracked").sum() / reported,
        incomplete=(expected * (MIN_COMPLETENESS - pl.col("completeness"))).sum() > 0,
    )


def _bounds(level: pl.Expr, log_margin: pl.Expr) -> list[pl.Expr]:
    name = level.meta.output_name()
    return [
        (level * (sign * log_margin).exp()).alias(f"{name}_{end}")
        for end, sign in (("low", -1), ("high", 1))
    ]
