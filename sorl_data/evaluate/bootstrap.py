"""Intervals for a mean over campaign-days, which are not independent of one another."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr, stdtrit

from sorl_data.core.arrays import Floats

_RESAMPLES = 2000
_MIN_CLUSTERS = 5


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def bootstrap_mean(episodes: pl.DataFrame, column: str, confidence: float) -> Estimate:
    """Each bound is one-sided at `confidence`.

    Days share shocks and campaigns share habits, so whole days and whole campaigns are resampled
    too, where there are enough of them, and the widest interval counts.
    """
    numbered = episodes.with_row_index("episode")
    bounds = [
        _bounds(clusters["total"].to_numpy(), clusters["size"].to_numpy(), confidence)
        for unit in ("episode", "day", "campaign_id")
        for clusters in [
            numbered.group_by(unit, maintain_order=True).agg(
                total=pl.col(column).sum(), size=pl.len()
            )
        ]
        if unit == "episode" or len(clusters) >= _MIN_CLUSTERS
    ]
    lows, highs = zip(*bounds, strict=True)
    return Estimate(float(episodes[column].to_numpy().mean()), min(lows), max(highs))


def _bounds(totals: Floats, sizes: Floats, confidence: float) -> tuple[float, float]:
    count, random = len(totals), np.random.default_rng(0)
    means = []
    for _ in range(_RESAMPLES):
        drawn = random.integers(count, size=count)
        means.append(totals[drawn].sum() / sizes[drawn].sum())
    # Plain percentiles are too narrow for small samples, so they are widened as a t interval is.
    freedom = max(count - 1, 1)
    tail = ndtr(-np.sqrt(count / freedom) * stdtrit(freedom, confidence))
    low, high = np.quantile(means, [tail, 1 - tail])
    return float(low), float(high)
