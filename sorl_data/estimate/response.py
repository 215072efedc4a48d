"""Measures how the live market's response to the multiplier differs from the replay's.

SER's draws are a randomised experiment. If the replay were right, replaying a step at its planned
multiplier would give the same outcome whatever had been drawn. The slope of that outcome in the
draw is therefore the elasticity that the replay lacks. Stage 1's columns, where the log has them,
give the prior. Without them it rests on how the number of auctions follows the logged bidder.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sorl_data.estimate.first_stage import FirstStage
from sorl_data.support.arrays import TINY, Floats

QUANTITIES = ("volume", "spend", "value")
MOMENTS = (len(QUANTITIES), 3, 6)
# These were chosen by hand on the simulated markets. The priors and the range are of elasticities.
_PRIOR_SD, _PRIOR_SD_WITH_STAGE1 = 0.7, 0.15
# The auctions that a first stage adds are won less often: spend's power was 0.14 to 0.58 of theirs.
# A bidder's own corrections cannot measure it, since they are made from its spend.
_POWERS_PER_VOLUME = np.array([1, 1 / 3, 1 / 3])
_MIN_STEPS = 30
_PLAUSIBLE = (-0.3, 3.0)


_ENOUGH_EXPLORED_STEPS = 500
# Wider than any policy's range, in logs.
_ANY_SPAN = 10.0


@dataclass(frozen=True)
class Response:
    """By how much the live market's elasticities in the multiplier exceed the replay's."""

    volume: float = 0.0
    spend: float = 0.0
    value: float = 0.0
    explored_steps: int = 0
    stage1_episodes: int = 0
    explored_span: float = 0.0
    """How far the draws went from the planned multiplier, in logs: twice their deviation."""
    no_first_stage: bool = False
    """The logs show that the multiplier does not decide which auctions are seen."""

    @property
    def measured(self) -> bool:
        return self.explored_steps >= _ENOUGH_EXPLORED_STEPS or self.stage1_episodes > 0

    @property
    def tested_span(self) -> float:
        """How far above a logged multiplier, in logs, the correction rests on evidence."""
        if self.no_first_stage:
            return _ANY_SPAN
        return self.explored_span if self.explored_steps >= _ENOUGH_EXPLORED_STEPS else 0.0


def estimate_response(catalog: pl.DataFrame, sums: Floats) -> Response:
    """From the episodes' own columns, and the `MOMENTS` of their explored steps."""
    stage1 = catalog.select(f"stage1_{name}_elasticity" for name in QUANTITIES).drop_nulls()
    first_stage = FirstStage.of(catalog)
    from_volume = first_stage.elasticity * _POWERS_PER_VOLUME
    prior = stage1.to_numpy().mean(axis=0) if len(stage1) else from_volume
    prior_variance = (_PRIOR_SD_WITH_STAGE1 if len(stage1) else _PRIOR_SD) ** 2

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
