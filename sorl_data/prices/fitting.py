"""Fits the price model to a sample of logged auctions."""

import copy
from collections.abc import Iterator

import numpy as np
import polars as pl

from sorl_data.core.shading import Segments
from sorl_data.prices.bounds import Bounds, level_score
from sorl_data.prices.curves import WinCurves
from sorl_data.prices.histograms import win_curves
from sorl_data.prices.model import PriceModel
from sorl_data.prices.regression import Regression, Sample

# More sweeps than these moved the slope by under 1% on the simulated exchange.
_SWEEPS, _ROUGH_SWEEPS = 6, 2
_MAX_SEGMENTS = 12
# A column must explain this share of the information about prices, and be this many deviations
# above what chance explains.
_MIN_EXPLAINED, _MIN_DEVIATIONS = 0.003, 5.0
# Each refitted model's slopes are off by this many of their deviations. The four have a sample
# variance of 1.
_SLOPE_ERRORS = (-1.15, -0.42, 0.42, 1.15)


def fit_price_model(auctions: pl.DataFrame, steps: int) -> PriceModel:
    """Fits rows of `auctions` that also have `wins_only` and `draw`, in order of campaign."""
    segments = _choose_segments(auctions, steps)
    return _model(auctions, segments, _regression(auctions, steps, segments, _SWEEPS), seed=0)


def refitted_models(auctions: pl.DataFrame, steps: int, segments: Segments) -> Iterator[PriceModel]:
    """Models that the logs support about as well: each has resampled days and another slope."""
    fitted = _regression(auctions, steps, segments, _SWEEPS)
    days = auctions["day"].n_unique()
    for seed, error in enumerate(_SLOPE_ERRORS, 1):
        regression = copy.deepcopy(fitted, {id(fitted.sample): fitted.sample})
        # The Bayesian bootstrap, under which a campaign with a single day is never left out.
        regression.weight = np.random.default_rng(seed).exponential(size=days)[fitted.sample.day]
        regression.turn(error * fitted.log_slope_sd)
        regression.sweep(fit_slope=False)
        yield _model(auctions, segments, regression, seed)


def _regression(auctions: pl.DataFrame, steps: int, segments: Segments, sweeps: int) -> Regression:
    numbers = auctions.select(
        campaign=pl.col("campaign_id").rle_id(), day=pl.col("day").rank("dense") - 1
    )
    campaign, day = numbers.cast(pl.Int64).to_numpy(order="fortran").T
    bounds, draw = Bounds.of(auctions, steps, segments), auctions["draw"].to_numpy()
    regression = Regression(Sample(bounds, campaign, day, draw, len(segments.levels) + 1))
    for _ in range(sweeps):
        regression.sweep()
    return regression


def _model(
    auctions: pl.DataFrame, segments: Segments, regression: Regression, seed: int
) -> PriceModel:
    curves = win_curves(regression, np.random.default_rng(seed))
    return PriceModel(
        tuple(auctions["day"].unique().sort()),
        segments,
        tuple(auctions["campaign_id"].unique(maintain_order=True)),
        WinCurves._make(map(np.array, zip(*curves, strict=True))),
        seed,
    )


def _choose_segments(auctions: pl.DataFrame, steps: int) -> Segments:
    """Adds `x_…` columns one at a time, for as long as a score test finds prices in them."""
    chosen = Segments()
    names = sorted(name for name in auctions.columns if name.startswith("x_"))
    if not names:
        return chosen
    rough = _regression(auctions, steps, chosen, _ROUGH_SWEEPS)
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
