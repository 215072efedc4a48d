"""Tells from a log whether a first auction stage hides auctions from it.

Behind a first stage, a higher multiplier brings more auctions into the log. A bidder sets each
step's multiplier before that step's auctions arrive. So, once the time of day and the steps just
before are allowed for, a change in the multiplier moves their number only through a first stage.
This needs no exploration: a pacer's own corrections are enough.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from sorl_data.datasets.catalog import read_steps
from sorl_data.support.arrays import Floats

# Chosen by hand on the simulated market. There a reserve price alone gives an elasticity of 0.1 to
# 0.2, and a first stage that passes 2 to 5 of 8 advertisers gives 0.8 to 2.
_NEGLIGIBLE_ELASTICITY = 0.35
_STANDARD_ERRORS = 2
_LAGS = 3
_MAX_EPISODES = 600
_MIN_STEPS = 200


class FirstStage(NamedTuple):
    """What a log shows. It may show neither that there is one nor that there is none."""

    ruled_out: bool
    elasticity: float
    """Of the number of auctions in the multiplier, or 0 unless it is clearly more than that."""

    @classmethod
    def of(cls, catalog: pl.DataFrame) -> "FirstStage":
        slope, error = elasticity_of(catalog, pl.col("auctions"))
        margin = _STANDARD_ERRORS * error
        if slope - margin <= _NEGLIGIBLE_ELASTICITY:
            return cls(abs(slope) + margin < _NEGLIGIBLE_ELASTICITY, 0.0)
        # The rows of a log that keeps few of its losses follow the multiplier in any market. But
        # only a first stage makes a higher bid lose more auctions.
        of_losses, error = elasticity_of(catalog, pl.col("auctions") - pl.col("wins"))
        return cls(False, slope if of_losses > _STANDARD_ERRORS * error else 0.0)


def elasticity_of(catalog: pl.DataFrame, count: pl.Expr) -> tuple[float, float]:
    """The slope of a step's log `count` in its log multiplier, and its standard error."""
    rows = _lagged_steps(catalog, count) if len(catalog) else np.empty(0)
    if len(rows) < _MIN_STEPS:
        return 0.0, np.inf
    now, earlier = rows[:, :2], rows[:, 2:]
    auctions, multiplier = (now - earlier @ np.linalg.lstsq(earlier, now)[0]).T
    variation = float(multiplier @ multiplier)
    if variation < 1e-9:
        return 0.0, np.inf
    slope = float(multiplier @ auctions) / variation
    return slope, float(np.linalg.norm(multiplier * (auctions - slope * multiplier))) / variation


def _lagged_steps(catalog: pl.DataFrame, count: pl.Expr) -> Floats:
    """Log count and log multiplier at a step, then at the steps before, less their usual."""
    episodes = catalog.gather_every(-(-len(catalog) // _MAX_EPISODES)).with_row_index("row")
    steps = (
        read_steps(episodes.drop("row"), ("campaign_id", "step", "auctions", "wins", "action"))
        .with_columns(auctions=count)
        .join(episodes.select("row", "last_paid_step"), on="row")
        # The step in which the money runs out is cut short, more often after a high multiplier.
        .filter(pl.col("step") < pl.col("last_paid_step"))
        .filter(pl.col("auctions") > 0, pl.col("action") > 0)
        .sort("row", "step")
    )
    lagged = [
        pl.col(name).log().shift(lag).alias(f"{name}_{lag}")
        for lag in range(_LAGS + 1)
        for name in ("auctions", "action")
    ]
    unbroken = (pl.col("row").diff(_LAGS) == 0) & (pl.col("step").diff(_LAGS) == _LAGS)
    usual = "campaign_id", "step"
    logs = pl.exclude(usual)
    return (
        steps.select(*usual, *lagged)
        .filter(steps.select(unbroken).to_series())
        .select(logs - logs.mean().over(usual))
        .to_numpy()
    )
