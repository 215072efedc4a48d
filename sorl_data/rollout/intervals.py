"""Means over campaign-days, weighed by money, with bounds that allow for shared days.

The bounds are for the same campaigns on other days. So a lasting difference between campaigns is
part of the mean, and only the change from day to day is chance.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri, stdtrit

from sorl_data.support.arrays import TINY, Floats

EPISODE = ["day", "campaign_id"]
# A single day cannot show how much days differ, so this deviation is assumed. It is the largest
# that was seen in the default simulated market, between V-CQL and the even pacer.
ASSUMED_DAY_SHOCK = 0.005


class Estimate(NamedTuple):
    """A mean and its bounds, each of which is one-sided at the confidence that was asked for."""

    mean: float
    low: float
    high: float


def paired_gain(
    candidate: pl.DataFrame,
    rival: pl.DataFrame,
    confidence: float,
    column: str = "share",
    earlier: pl.DataFrame | None = None,
) -> Estimate:
    """Estimates by how much `column` is higher for the candidate, weighing episodes by money.

    Each frame has `day`, `campaign_id`, `spend` and `column`, for the same episodes in the same
    order. If either has `<column>_draws`, its value under each refitted price model, the bounds
    also allow for the spread of the gain across those models. `earlier` is their `pair` on other
    days, as `weighted_mean` takes it.
    """
    paired = pair(candidate, rival, column)
    draws = _draws(candidate, column) - _draws(rival, column)
    return weighted_mean(paired, "gain", confidence, draws, earlier)


def pair(candidate: pl.DataFrame, rival: pl.DataFrame, column: str = "share") -> pl.DataFrame:
    """A row per episode: its `money`, the candidate's `gain` in `column`, and the most `wins`."""
    if not candidate.select(EPISODE).equals(rival.select(EPISODE)):
        raise ValueError("Paired scores must hold the same episodes in the same order.")
    wins = (each.get_column("wins", default=pl.Series([np.inf])) for each in (candidate, rival))
    return candidate.select(EPISODE).with_columns(
        money=money_at_stake(candidate, rival),
        gain=candidate[column] - rival[column],
        wins=np.maximum(*(each.to_numpy() * np.ones(len(candidate)) for each in wins)),
    )


def money_at_stake(*scores: pl.DataFrame) -> Floats:
    """Each episode's weight: the most that any of these policies, or the optimum, spends in it.

    That is the budget, unless the budget is more than the campaign's auctions can take. An episode
    that has a `stake` is weighed by that. A sampled one counts `weight` times.
    """
    spends = [frame.select(pl.col("^(optimal_)?spend$")).to_numpy() for frame in scores]
    stake = scores[0].get_column("stake", default=pl.Series([np.nan])).to_numpy()
    money = np.where(np.isnan(stake), np.hstack(spends).max(axis=1), stake)
    weight = scores[0].get_column("weight", default=pl.Series([1.0])).to_numpy()
    return np.asarray(money * weight + TINY, dtype=np.float64)


def mean_share(scores: pl.DataFrame) -> float:
    """One policy's share of the best single multiplier's value, weighed by money."""
    return float(np.average(scores["share"].to_numpy(), weights=money_at_stake(scores)))


def weighted_mean(
    episodes: pl.DataFrame,
    column: str,
    confidence: float,
    draws: Floats | None = None,
    earlier: pl.DataFrame | None = None,
) -> Estimate:
    """Estimates the mean of `column`, a share, from rows with `day`, `campaign_id` and `money`.

    The variance has up to three parts: each campaign's own noise, what the campaigns of a day
    share, and the spread across the columns of `draws`. Each part gets the t quantile of its own
    degrees of freedom, and the margins add in squares. Rows of `earlier` days help to measure the
    first two parts, and count in the mean only where they are `held_out`.
    """
    rows = counted = every_day = _weighted(episodes, column)
    if earlier is not None:
        columns = [*EPISODE, "money", column]
        counted, every_day = (
            _weighted(pl.concat([more[columns], episodes[columns]]), column)
            for more in (earlier.filter("held_out"), earlier)
        )
    mean = _mean_of(counted)
    fewer_days = np.sqrt(_effective_days(every_day) / _effective_days(counted))
    margins = [margin * fewer_days for margin in _margins(every_day, confidence)]
    if draws is not None and draws.shape[1] > 1:
        means = rows["weight"].to_numpy() @ draws
        margins.append(stdtrit(len(means) - 1, confidence) * means.std(ddof=1))
    margin = float(np.linalg.norm(margins))
    return Estimate(mean, mean - margin, mean + margin)


def _weighted(episodes: pl.DataFrame, column: str) -> pl.DataFrame:
    return episodes.select(*EPISODE, weight=pl.col("money") / pl.col("money").sum(), x=column)


def _mean_of(rows: pl.DataFrame) -> float:
    return float(rows["weight"].dot(rows["x"]) or 0)


def _effective_days(rows: pl.DataFrame) -> float:
    """Kish's effective sample size, in days."""
    weight = rows.group_by("day", maintain_order=True).agg(pl.sum("weight"))["weight"].to_numpy()
    return 1 / float(weight @ weight)


def _margins(rows: pl.DataFrame, confidence: float) -> list[float]:
    """For each campaign's own noise, and for what a day's campaigns share."""
    mean = _mean_of(rows)
    own, own_freedom = _variance_within_campaigns(rows, mean)
    shared = ndtri(confidence) * ASSUMED_DAY_SHOCK
    if rows["day"].n_unique() > 1:
        total, freedom = _variance_between_days(rows, mean)
        shared = stdtrit(freedom, confidence) * np.sqrt(max(total - own, 0))
    return [stdtrit(own_freedom, confidence) * np.sqrt(own), shared]


def _variance_within_campaigns(rows: pl.DataFrame, mean: float) -> tuple[float, float]:
    """The mean's variance if campaigns shared nothing, and Satterthwaite's degrees of freedom."""
    weight, x = rows["weight"].to_numpy(), rows["x"].to_numpy()
    campaign = rows["campaign_id"].rank("dense").to_numpy().astype(np.int64) - 1
    days, total = np.bincount(campaign), np.bincount(campaign, weight)
    # A campaign that is seen once has no mean of its own to differ from.
    repeated = days[campaign] > 1
    centre = np.where(repeated, (np.bincount(campaign, weight * x) / total)[campaign], mean)
    leverage = np.where(repeated, weight / total[campaign], weight)
    parts = np.bincount(campaign, _squared_influence(weight, x - centre, leverage))
    variance = float(parts.sum())
    spread = float((parts**2 / np.maximum(days - 1, 1)).sum())
    return variance, variance**2 / spread if spread else 1.0


def _variance_between_days(rows: pl.DataFrame, mean: float) -> tuple[float, float]:
    """The mean's variance with each day as one observation, and its degrees of freedom."""
    day = rows["day"].rank("dense").to_numpy().astype(np.int64) - 1
    weight = np.bincount(day, rows["weight"].to_numpy()).astype(np.float64)
    means = np.bincount(day, (rows["weight"] * rows["x"]).to_numpy()) / weight
    variance = float(_squared_influence(weight, means - mean, weight).sum())
    return variance, max(_effective_days(rows) - 1, 1.0)


def _squared_influence(weight: Floats, residual: Floats, leverage: Floats) -> Floats:
    """A residual is too small by the share that its own value has in the mean it is taken from."""
    return (weight * residual) ** 2 / np.maximum(1 - leverage, TINY)


def _draws(scores: pl.DataFrame, column: str) -> Floats:
    """(episodes, models). Scores that rest on no price model are the same under each."""
    name = f"{column}_draws" if f"{column}_draws" in scores.columns else column
    return np.asarray(scores[name].to_numpy(), dtype=np.float64).reshape(len(scores), -1)
