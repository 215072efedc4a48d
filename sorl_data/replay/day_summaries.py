"""Sums up each episode as it would have gone at its best multiplier, for `estimate.usual_days`."""

import numpy as np
import polars as pl

from sorl_data.bidding.history import AUCTIONS, MEAN_PRICE, VALUE_OFFERED
from sorl_data.bidding.profiles import PAID_SHARE_RANGE
from sorl_data.bidding.spend_table import KNOT_SHIFTS
from sorl_data.estimate.spend_tables import at_reference
from sorl_data.estimate.usual_days import ELASTICITY_RANGE
from sorl_data.replay import landscapes
from sorl_data.replay.curves import SHIFTS, CurveReplay
from sorl_data.support.arrays import TINY, Floats

_STAND_IN_WEIGHT = 0.05
_SLOPE_SPAN = 0.4
_UNMEASURED_VALUE_VARIANCE = 2.0


def summary_rows(replay: CurveReplay) -> pl.DataFrame:
    """A row for each episode: the scalars of `DaySummaries`, and its arrays laid flat."""
    episodes = replay.episodes
    rows = np.arange(len(episodes))
    budget = episodes.column("budget").astype(np.float32).astype(np.float64)
    at_budget, log_best = replay.best_day(budget)
    at_logged_spend, _ = replay.best_day(episodes.column("spend"))
    # A budget that buys everything makes the dearest auction's multiplier the best one.
    value = replay.whole_day[..., landscapes.VALUE]
    saturated = (value >= 0.995 * value.max(axis=1, keepdims=True)).argmax(axis=1)
    log_saturating = replay.log_centre + SHIFTS[saturated]
    overpays = episodes.column("first_price") * (log_saturating <= log_best)
    log_best = np.minimum(log_best, log_saturating)
    best = replay.all_day(log_best)
    wins, spend, value = (best.sum(axis=1) + TINY).T
    low, high = (
        replay.all_day(log_best + shift)[..., landscapes.SPEND].sum(axis=1) + TINY
        for shift in (-_SLOPE_SPAN, _SLOPE_SPAN)
    )
    offered = replay.seen(rows[:, None], np.arange(episodes.steps), np.exp(log_best)[:, None])
    auctions = offered[..., AUCTIONS].sum(axis=1) + TINY
    volume = offered[..., AUCTIONS] / auctions[:, None]
    priced = volume * np.isfinite(offered[..., MEAN_PRICE])
    value_offered = offered[..., VALUE_OFFERED].sum(axis=1) + TINY
    stand_in = (episodes.logged[..., AUCTIONS] == 0) & (volume > 0)
    curves = [
        np.ones_like(volume),
        best[..., landscapes.SPEND] / spend[:, None],
        volume,
        priced,
        priced * np.nan_to_num(offered[..., MEAN_PRICE]),
        offered[..., VALUE_OFFERED] / value_offered[:, None],
        volume > 0,
    ]
    evidence = np.where(stand_in, _STAND_IN_WEIGHT, 1.0)[..., None]
    return pl.select(
        curves=(np.stack(curves, axis=-1) * evidence).astype(np.float32).reshape(len(rows), -1),
        spend_tables=episode_tables(replay, log_best).reshape(len(rows), -1),
        log_best=log_best,
        best_score=episodes.goal.score(value, spend),
        share_for_logged_spend=(at_logged_spend + TINY) / (at_budget + TINY),
        overpays=overpays,
        log_spend=np.log(spend),
        wins=wins,
        early_share=np.clip(curves[1][:, : episodes.steps // 2].sum(axis=1), 0.02, 0.98),
        slope_below=np.minimum(np.log(spend / low) / _SLOPE_SPAN, ELASTICITY_RANGE[1]),
        slope_above=np.minimum(np.log(high / spend) / _SLOPE_SPAN, ELASTICITY_RANGE[1]),
        cost_ratio=np.clip(spend / (value * np.exp(log_best)), *PAID_SHARE_RANGE),
        auctions=auctions,
        blind=episodes.column("censored"),
        log_value=np.log(value_offered / auctions),
        value_variance=_value_variance(offered),
    )


def _value_variance(offered: Floats) -> Floats:
    """Of the log of a step's mean value, times its auctions, going by changes between steps."""
    auctions, value = offered[..., AUCTIONS] + TINY, offered[..., VALUE_OFFERED]
    change = np.diff(np.log(value / auctions + TINY), axis=1)
    both = (value[:, 1:] > 0) & (value[:, :-1] > 0)
    squares = both * change**2 / (1 / auctions[:, 1:] + 1 / auctions[:, :-1])
    return np.asarray((squares.sum(axis=1) + _UNMEASURED_VALUE_VARIANCE) / (both.sum(axis=1) + 1))


def episode_tables(replay: CurveReplay, log_best: Floats) -> Floats:
    """(episodes, parts, knots): spend at knots around `log_best`, over the day's at that one."""
    by_part = replay.by_part[..., landscapes.SPEND]
    shifts = (log_best - replay.log_centre)[:, None] + KNOT_SHIFTS
    position = np.interp(shifts, SHIFTS, np.arange(len(SHIFTS)))[:, None]
    knot = np.minimum(position.astype(np.int64), len(SHIFTS) - 2)
    low, high = (np.take_along_axis(by_part, at, axis=2) for at in (knot, knot + 1))
    spend = low + (position - knot) * (high - low)
    return np.asarray(spend / (at_reference(spend).sum(axis=1, keepdims=True) + TINY))
