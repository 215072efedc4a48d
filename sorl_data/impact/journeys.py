"""Journeys in memory, as the fits take them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.impact_parameters import ContextMap, is_known
from sorl_data.bidding.impact_planner import BASE, FIRST, Integers
from sorl_data.support.arrays import Flags, Floats

Features = NDArray[np.float32]

_ROWS_AT_ONCE = 8192
_MIN_VARIANCE = 1e-9
# Chosen by hand, so that only a code or a fault lies outside the fences.
_TAIL, _FENCE_IN_BULKS = 0.005, 100.0


class Rows(NamedTuple):
    """One entry per round of a journey, in journey order. Rounds count from 0."""

    context: Integers
    """The round's row in `Journeys.contexts`. It never falls."""
    round: Integers
    effect: Integers
    lag: Integers
    """Rounds since the last ad, in a round without one. 0 with an ad, and before the first."""
    bid: Floats
    price: Floats
    """NaN where it is only known to be above a lost bid, or no more than a winning one."""
    conversions: Floats

    @property
    def won(self) -> Flags:
        return np.asarray((self.lag == 0) & (self.effect != BASE))

    def within(self, horizon: int) -> "Rows":
        """As a model with that horizon sees them, in training and in serving.

        An older ad is forgotten, and every later round counts as the last.
        """
        forgotten = self.lag >= horizon
        effect = np.where(self.effect > horizon, FIRST, self.effect) * ~forgotten
        last = np.minimum(self.round, horizon - 1).astype(np.int8)
        return self._replace(round=last, effect=effect, lag=self.lag * ~forgotten)


@dataclass(frozen=True)
class Journeys:
    columns: tuple[str, ...]
    contexts: Floats
    """A row for each stretch of a journey in which its context stays the same; NaN is unknown."""
    customer: Integers
    """Numbers each context's customer, in ascending order."""
    rows: Rows
    horizon: int
    auction_chance: float = 1.0
    first_price_share: float = 0.0
    rounds_left_out: int = 0
    crowded_rounds: int = 0
    """Rounds built from more than one auction."""
    forgets_early: bool = False
    """Whether the horizon was shortened because too few rounds were free of ads."""

    @property
    def customers(self) -> int:
        return int(self.customer[-1]) + 1


def batches(count: int) -> Iterator[slice]:
    """Slices small enough that the arrays worked out from them stay in the processor's cache."""
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE))


def whiten(contexts: Floats) -> tuple[ContextMap, Features]:
    """Drops constant and collinear directions, so that no column's unit or origin matters."""
    count, width = contexts.shape
    fences = np.array([_fences(column) for column in contexts.T]).reshape(width, 2).T
    low, high, mean = np.zeros((3, width))
    for index, column in enumerate(contexts.T):
        if len(known := column[is_known(column, fences[:, index])]):
            low[index], high[index], mean[index] = known.min(), known.max(), known.mean()
    # Measured in its own range first, a column's squares can neither overflow nor vanish.
    span = np.where(high > low, high - low, 1.0)
    centring = ContextMap(fences, low, high, np.clip(mean, low, high), span, np.eye(width))
    covariance = np.zeros((width, width))
    for batch in batches(count):
        centred = centring.features(contexts[batch])[:, 1:]
        covariance += centred.T @ centred / count
    spread = np.sqrt(np.diag(covariance))
    spread = np.where(spread > 0, spread, 1.0)
    variance, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    kept = variance > _MIN_VARIANCE
    context_map = centring._replace(
        unit=span * spread, rotation=axes[:, kept] / np.sqrt(variance[kept])
    )
    features = np.empty((count, 1 + kept.sum()), dtype=np.float32)
    for batch in batches(count):
        features[batch] = context_map.features(contexts[batch])
    return context_map, features


def _fences(column: Floats) -> tuple[float, float]:
    """Far beyond the bulk of a column: one stray 999999 would flatten all the rest of it."""
    known = column[~np.isnan(column)]
    if not len(known):
        return -np.inf, np.inf
    low = float(np.quantile(known, _TAIL, method="higher"))
    high = float(np.quantile(known, 1 - _TAIL, method="lower"))
    reach = _FENCE_IN_BULKS * (high - low) if high > low else np.inf
    return low - reach, high + reach
