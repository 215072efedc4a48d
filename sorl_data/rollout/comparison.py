"""The canary against the champion, with the campaign as the unit.

Campaigns differ a thousandfold in size, so each is first divided by its own past. What is left is
one index per campaign and measure, near 1, and the arms' mean indices are compared.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

from sorl_data.bidding.goal import objective
from sorl_data.settings.rollout import RolloutSettings
from sorl_data.support.arrays import TINY, Floats

# Each metric is a measure, or one over another. The first decides; the others are for people.
_METRICS = {
    "value": ("score",),
    "BuyCnt": ("conversions",),
    "ROI": ("revenue", "spend"),
    "CPA": ("spend", "conversions"),
    "ConBdg": ("spend",),
}
_MEASURES = ("score", "conversions", "revenue", "spend")
_MIN_CAMPAIGNS = 2
# Chosen by hand. A campaign that was nearly idle before would otherwise outweigh its whole arm.
_MAX_INDEX = 4.0
_MAX_LOG_CHANGE = 10.0


@dataclass(frozen=True)
class Change:
    """The canary's metric over the champion's, less 1."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    days: int
    canary_campaigns: int
    champion_campaigns: int
    changes: dict[str, Change]
    """By metric. One that the logs cannot give is absent."""

    def to_record(self) -> dict[str, Any]:
        record = asdict(self)
        record["changes"] = [{"metric": name} | c for name, c in record["changes"].items()]
        return record


def compare(baseline: pl.DataFrame, live: pl.DataFrame, settings: RolloutSettings) -> Comparison:
    indices, days = _indices(baseline, live), live["day"].n_unique()
    tail = _tail(days, settings)
    changes = {name: _change(indices, measures, tail) for name, measures in _METRICS.items()}
    in_canary = int(indices["in_canary"].sum())
    return Comparison(
        days,
        in_canary,
        len(indices) - in_canary,
        {name: change for name, change in changes.items() if change},
    )


def verdict_on(
    comparison: Comparison, logged_days: int, settings: RolloutSettings, may_promote: bool = True
) -> tuple[str, str]:
    """Decides how a trial goes on: promoted, rolled_back or waiting, with the reason."""
    days, value = comparison.days, comparison.changes.get("value")
    overdue = logged_days > 2 * settings.max_days
    over = days >= settings.max_days or overdue
    if value is None:
        lack = (
            f"each arm needs {_MIN_CAMPAIGNS} campaigns with earlier logs, and the canary has "
            f"{comparison.canary_campaigns}, the champion {comparison.champion_campaigns}"
            if days
            else "no full, healthy day shows both policies serving their own campaigns"
        )
        return ("rolled_back", f"its time is up: {lack}") if over else ("waiting", lack)
    if harm := harm_in(comparison):
        return "rolled_back", harm
    finding = _finding(value, days, "live")
    if overdue and not (may_promote and days >= settings.min_days):
        return "rolled_back", f"{finding}, and its time is up with too many days not counted"
    if not may_promote:
        return "waiting", f"{finding}, and a broken day promotes nothing"
    if value.low > -settings.tolerance and days >= settings.min_days:
        return "promoted", f"{finding}, which rules out a loss of {settings.tolerance:.1%}"
    if not over:
        return "waiting", finding
    verdict = "promoted" if settings.if_undecided == "promote" else "rolled_back"
    return verdict, f"{finding}, and the trial ends with harm neither shown nor ruled out"


def harm_in(comparison: Comparison, kind_of_day: str = "live") -> str | None:
    """The finding, if it is that the canary does harm."""
    value = comparison.changes.get("value")
    if value is None or value.high >= 0:
        return None
    return f"{_finding(value, comparison.days, kind_of_day)}, which is harm"


def _finding(value: Change, days: int, kind_of_day: str) -> str:
    return (
        f"over {days} {kind_of_day} day{'s' * (days > 1)}, value changes by {value.mean:+.1%} "
        f"({value.low:+.1%} to {value.high:+.1%})"
    )


def _tail(days: int, settings: RolloutSettings) -> float:
    """This look's part of the false-alarm rate. The last look knows most, and so gets half."""
    earlier_looks = settings.max_days - 1
    if earlier_looks == 0:
        return settings.false_alarm_rate
    return settings.false_alarm_rate / 2 / (1 if days > earlier_looks else earlier_looks)


def _indices(baseline: pl.DataFrame, live: pl.DataFrame) -> pl.DataFrame:
    """A row per campaign. An index is null where the campaign's past gives no scale."""
    both = _totals(live, "in_canary").join(_totals(baseline), on="campaign_id", suffix="_before")
    # Where a budget is unknown, spend cannot stand in for it: spend is the policy's own doing.
    growth = pl.coalesce(
        pl.col("budget") / pl.col("budget_before"), pl.col("days") / pl.col("days_before")
    )
    return both.sort("campaign_id").select(
        "in_canary",
        *(
            pl.when(pl.col(f"{name}_before") > 0)
            .then((pl.col(name) / pl.col(f"{name}_before") / growth).clip(0, _MAX_INDEX))
            .alias(name)
            for name in _MEASURES
        ),
    )


def _totals(rows: pl.DataFrame, *kept: str) -> pl.DataFrame:
    score = objective(*(rows[name].to_numpy() for name in ("value", "spend", "max_cost_per_value")))
    return (
        rows.with_columns(score=score)
        .group_by("campaign_id", *kept)
        .agg(
            pl.col(_MEASURES).sum(),
            budget=pl.when(pl.col("budget").null_count() == 0).then(pl.col("budget").sum()),
            days=pl.len(),
        )
    )


def _change(indices: pl.DataFrame, measures: tuple[str, ...], tail: float) -> Change | None:
    """A t interval on the log of the ratio, by the delta method."""
    known = indices.drop_nulls(measures)
    arms = [known.filter(in_canary=side).select(measures).to_numpy() for side in (True, False)]
    sizes = np.array([len(arm) for arm in arms])
    if sizes.min() < _MIN_CAMPAIGNS or not arms[1].any(axis=0).all():
        return None
    powers = np.array([1.0, -1.0])[: len(measures)]
    means = [arm.mean(axis=0) + TINY for arm in arms]
    log_ratio = float(np.log(means[0] / means[1]) @ powers)
    variances: Floats = np.array(
        [((arm / mean) @ powers).var(ddof=1) for arm, mean in zip(arms, means, strict=True)]
    )
    # A small arm can look steady by luck, and a bad canary can hurt a few campaigns only. Pooling
    # covers the first and Welch's error the second, so the larger one counts.
    freedom = sizes.sum() - 2
    pooled = variances @ (sizes - 1) / freedom * (1 / sizes).sum()
    margin = stdtrit(freedom, 1 - tail) * np.sqrt(max(pooled, (variances / sizes).sum()))
    logs = np.minimum([log_ratio, log_ratio - margin, log_ratio + margin], _MAX_LOG_CHANGE)
    return Change(*np.expm1(logs).tolist())
