"""Gives the thin campaigns that a night leaves out the levels that a replay would have found.

The build's own hindsight knows neither the hours after a campaign ran dry nor the prices that were
not reported. The sampled campaigns have both kinds of figure, so the gap is regressed on those.
"""

import numpy as np
import polars as pl

from sorl_data.support.arrays import TINY, Floats

# Chosen by hand, in logs: no day's gap, and nothing that explains one, counts for more.
_MAX_GAP = 3.0


def as_if_replayed(
    rest: pl.DataFrame, rough: pl.DataFrame, exact: pl.DataFrame, volume: Floats
) -> pl.DataFrame:
    """`rough` and `exact` are the sample's rows. `volume` is the pool's auctions by step."""
    causes, gaps = (
        _causes(rough, volume),
        (_levels(exact) - _levels(rough)).clip(-_MAX_GAP, _MAX_GAP),
    )
    # The ridge leaves a cause that the sample lacks without effect.
    slopes = np.linalg.solve(causes.T @ causes + np.eye(causes.shape[1]), causes.T @ gaps)
    best, spend, auctions, wins = (_levels(rest) + _causes(rest, volume) @ slopes).T
    return rest.with_columns(
        log_best=best, log_spend=spend, auctions=np.exp(auctions), wins=np.exp(wins).clip(1)
    )


def _levels(rows: pl.DataFrame) -> Floats:
    counts = (pl.col("auctions", "wins") + TINY).log()
    return rows.select("log_best", "log_spend", counts).to_numpy()


def _causes(rows: pl.DataFrame, volume: Floats) -> Floats:
    by_then = volume.cumsum(dtype=np.float64) / (volume.sum() + TINY)
    usually_seen = pl.Series(by_then).gather(rows["last_step"].cast(pl.Int64))
    seen = pl.col("open_until_last").fill_nan(None).fill_null(usually_seen)
    dry, sighted = pl.col("ran_dry"), 1 - pl.col("blind")
    unseen = -dry * seen.log().clip(-_MAX_GAP, 0)
    unspent = (pl.col("budget").log() - pl.col("log_spend")).clip(0, _MAX_GAP)
    columns = rows.select(
        sighted=sighted,
        blind=1 - sighted,
        unseen=unseen * sighted,
        unseen_and_blind=unseen * (1 - sighted),
        dry_yet_unspent=dry * unspent,
        unpriced="unpriced",
        unpriced_and_unspent=pl.col("unpriced") * (1 - dry) * unspent,
    )
    return np.asarray(np.nan_to_num(columns.to_numpy()))
