"""How a bidder on trial does live, from the audit's figures.

Each campaign-day is measured against hindsight on its own auctions, with every other bid as it was
logged. So the market, and what the arms do to each other's prices, drop out. It is then set
against the same campaign's days before the trial, and the controls' change over those is taken out.
"""

from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import polars as pl

from sorl_data.rollout.audit.table import CHANCE, USUAL_VARIANCE
from sorl_data.rollout.incumbent import COST_OF_PACING
from sorl_data.rollout.intervals import ASSUMED_DAY_SHOCK
from sorl_data.settings.rollout import RolloutSettings

_SPEND, _BUDGET = pl.col("spend"), pl.col("budget")
# A bidder that has no budgets in the logs has not had to pace.
_DECIDING = {
    "value": pl.col("live_share")
    * (1 - COST_OF_PACING * pl.col("budget_is_logged_spend").fill_null(False)),
    "delivery": (_SPEND / pl.col("due_spend")).clip(upper_bound=1),
    "targets": 1 / (1 + pl.col("over_target")),
}
# The paper's measures, which are for people.
_SHOWN = {
    "BuyCnt": pl.col("conversions") / pl.col("hindsight"),
    "revenue": pl.col("revenue") / pl.col("hindsight"),
    "ConBdg": _SPEND / _BUDGET,
}
# All are chosen by hand. A campaign that was nearly idle before would outweigh its whole arm.
_MAX_INDEX = 4.0
# Delivery and targets may be this much worse. Both also count in value.
_SIDE_TOLERANCE = 0.05
# Two policies' exploration may differ by this share of the tolerance, and that is no harm.
_NEGLIGIBLE = 0.25


@dataclass(frozen=True)
class Change:
    """A metric of the bidder on trial over what it would have been without it, less 1."""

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


class _Arm(NamedTuple):
    level: float
    chance: float
    """Its variance by chance alone, as a multiple of that of one unit of `CHANCE`."""
    scatter: float
    """Its variance, going by how its own rows differ."""


def compare(
    baseline: pl.DataFrame, trial: pl.DataFrame, controls: pl.DataFrame, settings: RolloutSettings
) -> Comparison:
    """Each has rows of the audit. There may be no `controls`."""
    days, changes = trial["day"].n_unique(), {}
    quantile = NormalDist().inv_cdf(1 - _tail(days, settings))
    for name, measure in (_DECIDING | _SHOWN if "conversions" in trial else _DECIDING).items():
        before, own, others = (
            _measured(rows, name, measure) for rows in (baseline, trial, controls)
        )
        if change := _change(before, own, others, name in _DECIDING, quantile):
            changes[name] = change
    revenue, spend = changes.pop("revenue", None), changes.pop("ConBdg", None)
    if spend and spend.mean > -1:
        ratios = {"ROI": (revenue, 1), "CPA": (changes.get("BuyCnt"), -1)}
        changes |= {name: _per_spend(c, spend, power) for name, (c, power) in ratios.items() if c}
    changes |= {"ConBdg": spend} if spend else {}
    return Comparison(
        days, trial["campaign_id"].n_unique(), controls["campaign_id"].n_unique(), changes
    )


def compare_arms(
    baseline: pl.DataFrame, live: pl.DataFrame, settings: RolloutSettings
) -> Comparison:
    """`compare`, for the rows of `live` that are `in_canary` against its others."""
    return compare(baseline, live.filter(in_canary=True), live.filter(in_canary=False), settings)


def verdict_on(
    comparison: Comparison, logged_days: int, settings: RolloutSettings, may_promote: bool = True
) -> tuple[str, str]:
    """Decides how a trial goes on: promoted, rolled_back or waiting, with the reason."""
    days, changes = comparison.days, comparison.changes
    overdue = logged_days > 2 * settings.max_days
    over = days >= settings.max_days or overdue
    if "value" not in changes:
        lack = (
            "there are no earlier logs to compare it with"
            if days
            else "no healthy day shows it bidding"
        )
        return ("rolled_back", f"its time is up: {lack}") if over else ("waiting", lack)
    if harm := harm_in(comparison, settings):
        return "rolled_back", harm
    finding = _finding(comparison, "value", "live")
    if overdue and not (may_promote and days >= settings.min_days):
        return "rolled_back", f"{finding}, and its time is up with too many days not counted"
    if not may_promote:
        return "waiting", f"{finding}, and a broken day promotes nothing"
    doubted = [name for name in ("delivery", "targets") if changes[name].mean < -_SIDE_TOLERANCE]
    if doubted:
        finding += f", but {_finding(comparison, doubted[0], 'live').partition(', ')[2]}"
    elif changes["value"].low > -settings.tolerance and days >= settings.min_days:
        loss = f"a loss of {settings.tolerance:.1%}" if settings.tolerance else "any loss"
        return "promoted", f"{finding}, which rules out {loss}"
    if not over:
        return "waiting", finding
    verdict = "promoted" if settings.if_undecided == "promote" else "rolled_back"
    return verdict, f"{finding}, and the trial ends with harm neither shown nor ruled out"


def harm_in(
    comparison: Comparison,
    settings: RolloutSettings,
    kind_of_day: str = "live",
    leeway: float = _NEGLIGIBLE,
) -> str | None:
    """The finding, if it shows harm. Value may fall by `leeway` times the tolerance."""
    tolerance = leeway * settings.tolerance
    for name in _DECIDING:
        change = comparison.changes.get(name)
        if change and change.high < -(tolerance if name == "value" else _SIDE_TOLERANCE):
            return f"{_finding(comparison, name, kind_of_day)}, which is harm"
    return None


def _finding(comparison: Comparison, name: str, kind_of_day: str) -> str:
    change, days = comparison.changes[name], comparison.days
    return (
        f"over {days} {kind_of_day} day{'s' * (days > 1)}, "
        f"{'keeping to targets' if name == 'targets' else name} changes by {change.mean:+.1%} "
        f"({change.low:+.1%} to {change.high:+.1%})"
    )


def _tail(days: int, settings: RolloutSettings) -> float:
    """This look's part of the false-alarm rate. The last look knows most, and so gets half."""
    earlier_looks = settings.max_days - 1
    if earlier_looks == 0:
        return settings.false_alarm_rate
    return settings.false_alarm_rate / 2 / (1 if days > earlier_looks else earlier_looks)


def _measured(rows: pl.DataFrame, name: str, measure: pl.Expr) -> pl.DataFrame:
    # The tighter a target, the less could be spent within it, and the more a miss can cost.
    money = pl.max_horizontal("spendable", _SPEND) if name == "targets" else "spendable"
    found = rows.select("day", "campaign_id", money=money, chance=CHANCE, x=measure)
    return found.filter(pl.col("x").is_finite(), pl.col("money") > 0)


def _change(
    baseline: pl.DataFrame,
    trial: pl.DataFrame,
    controls: pl.DataFrame,
    pools: bool,
    quantile: float,
) -> Change | None:
    """With `pools`, a campaign that has no past is set against the others'."""
    x, money, campaign = pl.col("x"), pl.col("money"), pl.col("campaign_id")
    usual = (
        baseline.group_by(campaign).agg(usual=x.mean(), seen=pl.len()).filter(pl.col("usual") > 0)
    )
    if usual.is_empty():
        return None
    pooled = baseline.select((x * money).sum() / money.sum()).item() if pools else None
    own, others = (_arm(rows, usual, pooled) for rows in (trial, controls))
    if own is None or (others and not others.level):
        return None
    past = baseline.join(usual, on="campaign_id").filter(pl.col("seen") > 1)
    squares = (x / pl.col("usual") - 1) ** 2 * pl.col("seen") / (pl.col("seen") - 1)
    unit = past.select(((money * squares).sum() / (money * pl.col("chance")).sum()).fill_nan(0))
    unit_variance, others = max(unit.item(), USUAL_VARIANCE), others or _Arm(1.0, 0.0, 0.0)
    mean = own.level / others.level - 1
    shared = ASSUMED_DAY_SHOCK**2 / trial["day"].n_unique()
    shared += max(unit_variance * others.chance, others.scatter) * (1 + mean) ** 2
    # Harm is what chance would not do to a sound bidder. To be cleared, it must also be steady.
    by_chance = unit_variance * own.chance
    below, above = (
        quantile * (v + shared) ** 0.5 for v in (max(by_chance, own.scatter), by_chance)
    )
    return Change(mean, max(mean - below, -1.0), mean + above)


def _arm(rows: pl.DataFrame, usual: pl.DataFrame, pooled: float | None) -> _Arm | None:
    rows = rows.join(usual, on="campaign_id", how="left").with_columns(
        pl.col("usual").fill_null(pl.lit(pooled)), pl.col("seen").fill_null(1)
    )
    rows = rows.drop_nulls("usual").with_columns(
        weight=pl.col("money") / pl.col("money").sum(),
        index=(pl.col("x") / pl.col("usual")).clip(0, _MAX_INDEX),
    )
    if rows.is_empty():
        return None
    weight, index = pl.col("weight"), pl.col("index")
    mean = (weight * index).sum()
    # A campaign's days all share the error of its baseline.
    of_baseline = weight * weight.sum().over("campaign_id") / pl.col("seen")
    squares = (weight**2 * (index - mean) ** 2).sum() / (1 - (weight**2).sum()).clip(
        lower_bound=0.1
    )
    chance = ((weight**2 + of_baseline) * pl.col("chance")).sum()
    return _Arm._make(rows.select(index=mean, chance=chance, scatter=squares).row(0))


def _per_spend(change: Change, spend: Change, power: int) -> Change:
    """The change over that of spend, or its inverse."""
    mean, *ends = (
        (max(1 + each, 1 / _MAX_INDEX**2) / (1 + spend.mean)) ** power - 1
        for each in (change.mean, change.low, change.high)
    )
    return Change(mean, *sorted(ends))
