"""Measures how the live market's response to the multiplier differs from the replay's.

SER's draws are a randomised experiment. If the replay were right, replaying a step at its planned
multiplier would give the same outcome whatever had been drawn. The slope of that outcome in the
draw is therefore the elasticity that the replay lacks. Stage 1's columns, where the log has them,
give the prior. Without them it rests on how the number of auctions follows the logged bidder.
"""

from functools import partial

import numpy as np
import polars as pl

from sorl_data.core.arrays import TINY, Floats, Ints
from sorl_data.core.history import AUCTIONS, MULTIPLIER
from sorl_data.prices.model import PriceModel
from sorl_data.replay import landscapes
from sorl_data.replay.catalog import batch_tables, over_batches
from sorl_data.replay.corrected import Response
from sorl_data.replay.exact import ExactReplay
from sorl_data.replay.first_stage import FirstStage
from sorl_data.replay.summaries import SummaryStore, price_knowledge

_QUANTITIES = ("volume", "spend", "value")
_SUMS = (len(_QUANTITIES), 3, 6)
# These were chosen by hand on the simulated markets. The priors and the range are of elasticities.
_PRIOR_SD, _PRIOR_SD_WITH_STAGE1 = 0.7, 0.15
# The auctions that a first stage adds are won less often: spend's power was 0.14 to 0.58 of theirs.
# A bidder's own corrections cannot measure it, since they are made from its spend.
_POWERS_PER_VOLUME = np.array([1, 1 / 3, 1 / 3])
_BASELINE_STEPS = 3
_MIN_STEPS = 30
_PLAUSIBLE = (-0.3, 3.0)
# Every episode must be read whole, and a day of 200 already gives thousands of explored steps.
_MAX_EPISODES_A_DAY = 200


def measure_response(
    catalog: pl.DataFrame,
    steps: int,
    prices: PriceModel | None = None,
    store: SummaryStore = SummaryStore(),  # noqa: B008
) -> Response:
    stage1 = catalog.select(f"stage1_{name}_elasticity" for name in _QUANTITIES).drop_nulls()
    first_stage = FirstStage.of(catalog)
    from_volume = first_stage.elasticity * _POWERS_PER_VOLUME
    prior = stage1.to_numpy().mean(axis=0) if len(stage1) else from_volume
    prior_variance = (_PRIOR_SD_WITH_STAGE1 if len(stage1) else _PRIOR_SD) ** 2

    explored = _in_turn(catalog.filter(pl.col("explored_steps") > 0))
    sums = np.zeros(_SUMS)
    if len(explored):
        work = partial(_moments_by_episode, steps=steps, prices=prices)
        rows = store.summarise("response", explored, work, price_knowledge=price_knowledge(prices))
        sums = rows["moments"].to_numpy().sum(axis=0).reshape(_SUMS)
    count = int(sums[0, 0, 0])
    estimate, span = prior, 0.0
    if count >= _MIN_STEPS:
        slope, variance = _regress(sums)
        # Spend and value move together, and their small difference is what matters: shrink alike.
        variance[2] = variance[1]
        estimate = prior + (slope - prior) * prior_variance / (prior_variance + variance)
        span = round(2 * float(np.sqrt(sums[0, 2, 0] / count)), 6)
    volume, spend, value = np.clip(estimate, *_PLAUSIBLE).round(6).tolist()
    if first_stage.ruled_out and not len(stage1):
        # The draws alone measure it far more loosely, and any volume above 0 has a policy search
        # for auctions behind a first stage.
        volume = 0.0
    return Response(volume, spend, value, count, len(stage1), span, first_stage.ruled_out)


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
    return _moments(len(table), *_trials(ExactReplay.load(table, steps, prices)))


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
        for quantity in range(len(_QUANTITIES))
        for power in (one, draw, draw**2)
        for term in terms
    ]
    return np.stack(sums, axis=1, dtype=np.float64)


def _regress(sums: Floats) -> tuple[Floats, Floats]:
    """The slope of log outcome in the draw, and its variance, for each quantity."""
    plain, by_draw, by_square = sums.transpose(1, 2, 0)
    mean = by_draw[0] / plain[0]
    by_draw, by_square = by_draw - mean * plain, by_square - 2 * mean * by_draw + mean**2 * plain
    # The residual is outcome - level * baseline. The baseline only removes noise: it was settled
    # before the draw, so it cannot bias the slope.
    level = plain[1] / (plain[2] + TINY)
    leverage = np.maximum(by_square[2], 0) + TINY
    slope = (by_draw[1] - level * by_draw[2]) / leverage
    scatter = by_square[3] - 2 * level * by_square[4] + level**2 * by_square[5]
    return slope, np.maximum(scatter, 0) / leverage**2
