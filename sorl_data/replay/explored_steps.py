"""Replays the explored steps at their planned multipliers, which measures the `Response`."""

from functools import partial

import numpy as np
import polars as pl

from sorl_data.bidding.history import AUCTIONS, MULTIPLIER
from sorl_data.datasets.catalog import batch_tables, over_batches
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.response import (
    MOMENTS,
    QUANTITIES,
    Response,
    estimate_response,
)
from sorl_data.estimate.summaries import SummaryStore, price_knowledge
from sorl_data.replay import landscapes
from sorl_data.replay.exact import ExactReplay
from sorl_data.replay.repricing import load_alone
from sorl_data.support.arrays import TINY, Floats, Ints

_BASELINE_STEPS = 3
# Every episode must be read whole, and a day of 200 already gives thousands of explored steps.
_MAX_EPISODES_A_DAY = 200


def measure_response(
    catalog: pl.DataFrame,
    steps: int,
    prices: PriceModel | None = None,
    store: SummaryStore = SummaryStore(),  # noqa: B008
) -> Response:
    explored = _in_turn(catalog.filter(pl.col("explored_steps") > 0))
    sums = np.zeros(MOMENTS)
    if len(explored):
        work = partial(_moments_by_episode, steps=steps, prices=prices)
        rows = store.summarise("response", explored, work, price_knowledge=price_knowledge(prices))
        sums = rows["moments"].to_numpy().sum(axis=0).reshape(MOMENTS)
    return estimate_response(catalog, sums)


def _in_turn(episodes: pl.DataFrame) -> pl.DataFrame:
    """From each day, a run of campaigns that begins where the last day's ended.

    Neighbours are stored together, so a run is far quicker to read than a scattered sample.
    """
    first = pl.col("day").cast(pl.Int64) * _MAX_EPISODES_A_DAY
    turn = (pl.int_range(pl.len()) - first) % pl.len()
    return episodes.filter(turn.over("day") < _MAX_EPISODES_A_DAY)


def _moments_by_episode(
    episodes: pl.DataFrame, steps: int, prices: PriceModel | None
) -> pl.DataFrame:
    work = partial(_batch_moments, steps=steps, prices=prices)
    parts = over_batches(work, batch_tables(episodes), "Measuring the market's response")
    return pl.DataFrame({"moments": np.concatenate(list(parts))})


def _batch_moments(table: pl.DataFrame, steps: int, prices: PriceModel | None) -> Floats:
    return _moments(len(table), *_trials(load_alone(table, steps, prices)))


def _trials(replay: ExactReplay) -> tuple[Ints, Floats]:
    """For each explored step: its episode, and the draw, outcome and baseline of each quantity."""
    episodes = replay.episodes
    draws = np.log((episodes.logged[..., MULTIPLIER] + TINY) / (episodes.behaviour + TINY))
    draws = np.where(episodes.explored, draws, 0.0)
    step_numbers = np.arange(episodes.steps)
    # The step in which the money runs out is cut short, more often after a high draw.
    whole = step_numbers < episodes.column("last_step")[:, None]
    rows, steps = np.nonzero(episodes.explored & whole & (step_numbers >= _BASELINE_STEPS))
    # A censored log is only complete below its lowest bid.
    lowest = np.exp(draws.min(axis=1) * episodes.column("censored"))
    probe = episodes.behaviour[rows, steps] * lowest[rows]

    def replayed(lag: int) -> Floats:
        won = replay.outcomes(rows, steps - lag, probe)
        auctions = episodes.logged[rows, steps - lag, AUCTIONS]
        return np.stack([auctions, won[:, landscapes.SPEND], won[:, landscapes.VALUE]], axis=1)

    # A win is a unit of evidence, whatever the campaign's money or values are worth.
    wins = episodes.column("wins")
    amounts = [episodes.column(name) for name in ("auctions", "spend", "value")]
    per_win = np.stack([wins / (amount + TINY) for amount in amounts], axis=1)
    per_win[wins == amounts[0], 0] = 0  # A log of wins alone does not count the auctions.
    per_win = per_win[rows]
    baseline = np.mean([replayed(lag + 1) for lag in range(_BASELINE_STEPS)], axis=0)
    draw = np.repeat(draws[rows, steps][:, None], 3, axis=1)
    return rows, np.stack([draw, replayed(0) * per_win, baseline * per_win], axis=1)


def _moments(episodes: int, rows: Ints, trials: Floats) -> Floats:
    """(episodes, quantities × 3 × 6): the sums that the regression needs, which add up.

    They are of 1, the draw and its square, times 1, outcome, baseline and the products of those.
    """
    draw, outcome, baseline = np.ascontiguousarray(trials.transpose(1, 2, 0))
    one = np.ones_like(draw)
    terms = [one, outcome, baseline, outcome**2, outcome * baseline, baseline**2]
    sums = [
        np.bincount(rows, power[quantity] * term[quantity], episodes)
        for quantity in range(len(QUANTITIES))
        for power in (one, draw, draw**2)
        for term in terms
    ]
    return np.stack(sums, axis=1, dtype=np.float64)
