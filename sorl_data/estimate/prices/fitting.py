"""Fits the price model to a sample of logged auctions.

A large sample is cut into groups of campaigns, which are fitted apart. After each round, a group
learns what the others have found of the effects that all campaigns share.
"""

import copy
from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from sorl_data.bidding.shading import Segments
from sorl_data.estimate.prices.bounds import Bounds, level_score
from sorl_data.estimate.prices.curves import WinCurves
from sorl_data.estimate.prices.histograms import win_curves
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.prices.regression import Evidence, Regression, Sample
from sorl_data.support.arrays import Floats
from sorl_data.support.shards import spread

# More sweeps than these moved the slope by under 1% on the simulated exchange.
_SWEEPS, _ROUGH_SWEEPS = 6, 2
_MAX_SEGMENTS = 12
# A column must explain this share of the information about prices, and be this many deviations
# above what chance explains.
_MIN_EXPLAINED, _MIN_DEVIATIONS = 0.003, 5.0
# Each refitted model's slopes are off by this many of their deviations. The four have a sample
# variance of 1.
_SLOPE_ERRORS = (-1.15, -0.42, 0.42, 1.15)
# Chosen by hand: a few seconds of work. The sample of up to 500 campaigns stays in one group.
_ROWS_PER_GROUP = 250_000
# The sweeps of each round. Where one group alone had prices, these brought the others' slopes as
# near to the converged ones as `_SWEEPS` do in one group. Three rounds left them 3% lower.
_ROUNDS = (2, 2, 2, 2)


class _Group(NamedTuple):
    number: int
    auctions: pl.DataFrame
    fitted: dict[str, Floats] | None = None
    elsewhere: Evidence | None = None


def fit_price_model(auctions: pl.DataFrame, steps: int) -> PriceModel:
    """Fits rows of `auctions` that also have `wins_only` and `draw`, in order of campaign."""
    # The campaigns of a large sample, thinned evenly to one group's worth, choose its segments.
    thinned = auctions.filter(pl.col("campaign_id").rle_id() % _count_groups(auctions) == 0)
    (model,) = _models(auctions, steps, _choose_segments(thinned, steps), seeds=[0])
    return model


def refitted_models(auctions: pl.DataFrame, steps: int, segments: Segments) -> Iterator[PriceModel]:
    """Models that the logs support about as well: each has resampled days and another slope."""
    return _models(auctions, steps, segments, range(1, len(_SLOPE_ERRORS) + 1))


def _models(
    auctions: pl.DataFrame, steps: int, segments: Segments, seeds: Sequence[int]
) -> Iterator[PriceModel]:
    """Seed 0 gives the best fit, and each other a refitted model."""
    days = tuple(auctions["day"].unique().sort())
    campaigns = tuple(auctions["campaign_id"].unique(maintain_order=True))
    groups = _groups(auctions)
    *early, last = _ROUNDS if len(groups) > 1 else [_SWEEPS]
    for sweeps in early:
        swept = list(spread(partial(_sweep, steps, segments, sweeps), groups, "Fitting prices"))
        total = {name: sum(own[name] for _, own in swept) for name in swept[0][1]}
        groups = [
            group._replace(fitted=fitted, elsewhere={n: total[n] - own[n] for n in own})
            for group, (fitted, own) in zip(groups, swept, strict=True)
        ]
    finish = partial(_finish, steps, segments, last, days, seeds)
    by_group = list(spread(finish, groups, "Fitting prices"))
    for seed, parts in zip(seeds, zip(*by_group, strict=True), strict=True):
        curves = WinCurves._make(map(np.concatenate, zip(*parts, strict=True)))
        yield PriceModel(days, segments, campaigns, curves, seed)


def _count_groups(auctions: pl.DataFrame) -> int:
    return max(len(auctions) // _ROWS_PER_GROUP, 1)


def _groups(auctions: pl.DataFrame) -> list[_Group]:
    """Runs of whole campaigns, with about as many rows in each."""
    sizes = auctions["campaign_id"].rle().struct.field("len").to_numpy().astype(np.int64)
    starts = sizes.cumsum() - sizes
    _, firsts = np.unique(starts * _count_groups(auctions) // len(auctions), return_index=True)
    spans = pairwise([*starts[firsts].tolist(), len(auctions)])
    return [_Group(number, auctions[start:end]) for number, (start, end) in enumerate(spans)]


def _sweep(
    steps: int, segments: Segments, sweeps: int, group: _Group
) -> tuple[dict[str, Floats], Evidence]:
    regression = _regression(group, steps, segments, sweeps)
    return regression.fitted(), regression.evidence


def _finish(
    steps: int,
    segments: Segments,
    sweeps: int,
    days: Sequence[date],
    seeds: Sequence[int],
    group: _Group,
) -> list[WinCurves]:
    """For each seed, the curves of the group's campaigns."""
    fitted = _regression(group, steps, segments, sweeps)
    day = pl.Series(days).search_sorted(group.auctions["day"]).to_numpy()
    curves = []
    for seed in seeds:
        regression = fitted
        if seed:
            regression = copy.deepcopy(fitted, {id(fitted.sample): fitted.sample})
            # The Bayesian bootstrap, under which a campaign with a single day is never left out.
            regression.weight = np.random.default_rng(seed).exponential(size=len(days))[day]
            regression.turn(_SLOPE_ERRORS[seed - 1] * fitted.log_slope_sd)
            regression.sweep(fit_slope=False)
        each = win_curves(regression, np.random.default_rng([seed, group.number]))
        curves.append(WinCurves._make(map(np.array, zip(*each, strict=True))))
    return curves


def _regression(group: _Group, steps: int, segments: Segments, sweeps: int) -> Regression:
    auctions = group.auctions
    numbers = auctions.select(
        campaign=pl.col("campaign_id").rle_id(), day=pl.col("day").rank("dense") - 1
    )
    campaign, day = numbers.cast(pl.Int64).to_numpy(order="fortran").T
    bounds, draw = Bounds.of(auctions, steps, segments), auctions["draw"].to_numpy()
    sample = Sample(bounds, campaign, day, draw, len(segments.levels) + 1)
    regression = Regression(sample, group.elsewhere)
    if group.fitted:
        regression.resume(group.fitted)
    for _ in range(sweeps):
        regression.sweep()
    return regression


def _choose_segments(auctions: pl.DataFrame, steps: int) -> Segments:
    """Adds `x_…` columns one at a time, for as long as a score test finds prices in them."""
    chosen = Segments()
    names = sorted(name for name in auctions.columns if name.startswith("x_"))
    if not names:
        return chosen
    rough = _regression(_Group(0, auctions), steps, chosen, _ROUGH_SWEEPS)
    score, information = level_score(
        rough.sample.bounds, rough.odds(), rough.downstream_loss_by_row
    )
    rows = auctions.select("campaign_id", *names).with_columns(score=score, information=information)
    explained = 0.0
    while names:
        trials = [_trial(rows, (*chosen.columns, name)) for name in names]
        gain, segments = max(trials, key=lambda trial: trial[0])
        if gain < explained + _MIN_EXPLAINED * information.sum():
            break
        explained, chosen = gain, segments
        names.remove(chosen.columns[-1])
    return chosen


def _trial(rows: pl.DataFrame, columns: tuple[str, ...]) -> tuple[float, Segments]:
    """The commonest levels of these columns, and the information that they explain."""
    common = (
        rows.drop_nulls(columns)
        .group_by(columns)
        .len()
        .sort("len", *columns, descending=[True] + [False] * len(columns))
        .head(_MAX_SEGMENTS)
        .drop("len")
    )
    sums = (
        rows.join(common, on=columns)
        .group_by("campaign_id", *columns)
        .agg(pl.col("score", "information").sum())
        .filter(pl.col("information") > 1)
    )
    statistic = float((sums["score"] ** 2 / sums["information"]).sum())
    by_chance = len(sums) + _MIN_DEVIATIONS * np.sqrt(2 * len(sums))
    return statistic - by_chance, Segments(columns, tuple(common.rows()))
