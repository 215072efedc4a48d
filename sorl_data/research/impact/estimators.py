"""The paper's online estimators. Each keeps several independent runs, on its first axis."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from sorl_data.bidding.impact_planner import Integers
from sorl_data.impact.prices import MIN_PRICE_SD
from sorl_data.research.impact.environments import Bounds, Rounds
from sorl_data.support.arrays import Floats


@dataclass(frozen=True)
class Widths:
    """The confidence sets. The defaults are tuned, and carry no guarantee."""

    theta_radius: float = 2.0
    carry_over_width: float = 1.0
    truncation: float = 100_000.0
    block: int = 600
    """Customers in each of the horizon + 1 blocks of forced exploration."""

    @classmethod
    def from_theory(
        cls, bounds: Bounds, horizon: int, context_size: int, customers: int, risk: float = 0.05
    ) -> "Widths":
        """Sets that hold the truth with chance 1 - `risk`. They are too wide to bid by."""
        max_rate, size = bounds.context_norm * bounds.theta_norm, context_size
        volume = math.log(1 + customers / (2 * size))
        confidence = math.log(4 * customers / risk)
        spread = size * max_rate * (1 + max_rate) * volume
        gamma = 896 * spread * confidence + 2 * max_rate**2 + 48 * size * max_rate * volume
        peak = math.e * bounds.max_carry_over * max_rate
        from_theta = 4 * horizon * bounds.max_carry_over * math.sqrt(size * volume * gamma)
        return cls(
            theta_radius=math.sqrt(gamma),
            carry_over_width=(from_theta + math.sqrt(2 * peak * math.log(2 / risk)))
            / bounds.min_rate,
            truncation=2 * math.sqrt(spread / confidence),
            block=math.ceil(32 * math.log(horizon * customers) / (peak * bounds.min_rate**2)),
        )


class TruncatedNewton:
    """Online Newton steps for each effect's theta, with outsize counts set to zero."""

    def __init__(
        self, runs: int, effects: int, context_size: int, max_norm: float, truncation: float
    ) -> None:
        self.theta = np.zeros((runs, effects, context_size))
        self.inverse_design = np.tile(np.eye(context_size), (runs, effects, 1, 1))
        self._runs = np.arange(runs)
        self._max_norm = max_norm
        self._truncation = truncation

    def update(self, effect: Integers, contexts: Floats, conversions: Floats) -> None:
        """One row for each run. A context of zeros changes nothing."""
        chosen = self._runs, effect
        inverse = _add_to_inverse(self.inverse_design[chosen], contexts, 0.5)
        direction = np.einsum("rij,rj->ri", inverse, contexts)
        outsize = conversions * np.sqrt(np.vecdot(direction, contexts)) > self._truncation
        theta = self.theta[chosen]
        theta += direction * (conversions * ~outsize - np.vecdot(theta, contexts))[:, None]
        for run in np.flatnonzero(np.vecdot(theta, theta) > self._max_norm**2 * (1 + 1e-9)):
            theta[run] = nearest_in_ball(theta[run], inverse[run], self._max_norm)
        self.inverse_design[chosen], self.theta[chosen] = inverse, theta

    def rates(self, contexts: Floats) -> Floats:
        return np.asarray(np.vecdot(self.theta, contexts[:, None]))

    def uncertainty(self, contexts: Floats) -> Floats:
        """How far a rate moves when theta moves by one in its design norm."""
        return np.asarray(
            np.sqrt(np.einsum("ri,rkij,rj->rk", contexts, self.inverse_design, contexts))
        )


def nearest_in_ball(point: Floats, inverse_metric: Floats, radius: float) -> Floats:
    """The point of the Euclidean ball that is nearest to an outside `point` in the metric."""
    softness, axes = np.linalg.eigh(inverse_metric)
    along = axes.T @ point
    pull = brentq(
        lambda pull: np.linalg.norm(along / (1 + pull * softness)) - radius,
        0.0,
        np.linalg.norm(point) / (radius * softness[0]),
    )
    return np.asarray(axes @ (along / (1 + pull * softness)))


class CarryOverRatio:
    """Conversions after an ad, over that ad's rate as it was estimated at the time."""

    def __init__(self, runs: int, horizon: int, min_rate: float) -> None:
        self.rows, self._conversions, self._rates = np.zeros((3, runs, horizon))
        self._runs = np.arange(runs)[:, None]
        self._min_rate = min_rate

    def update(self, rounds: Rounds, conversions: Floats, rates: Floats) -> None:
        # Rows of the sets W fall in column 0, which nothing reads.
        cells = self._runs, rounds.lag
        np.add.at(self.rows, cells, 1.0)
        np.add.at(self._conversions, cells, conversions)
        np.add.at(self._rates, cells, np.maximum(rates[self._runs, rounds.effect], self._min_rate))

    def upper_bound(self, width: float, ceiling: float) -> Floats:
        """By lag, from lag 0."""
        estimate = self._conversions / np.maximum(self._rates, self._min_rate)
        bound = np.minimum(estimate + width / np.sqrt(np.maximum(self.rows, 1)), ceiling)
        bound[self.rows == 0] = ceiling
        bound[:, 0] = 1.0
        return np.asarray(bound)


class PriceRidge:
    """Ridge regression of each round's log price, for auctions that reveal it even on a loss."""

    def __init__(self, runs: int, horizon: int, context_size: int) -> None:
        self.beta = np.zeros((runs, horizon, context_size))
        self.sigma = np.ones((runs, horizon))
        self._inverse_design = np.tile(np.eye(context_size), (runs, 1, 1))
        self._moments = np.zeros_like(self.beta)
        self._squares = np.zeros((runs, horizon))
        self._customers = 0

    def update(self, contexts: Floats, prices: Floats) -> None:
        log_prices = np.log(prices)
        self._inverse_design = _add_to_inverse(self._inverse_design, contexts, 1.0)
        self._moments += log_prices[:, :, None] * contexts[:, None]
        self.beta = self._moments @ self._inverse_design
        self._squares += (log_prices - self.mean(contexts)) ** 2
        self._customers += 1
        self.sigma = np.maximum(np.sqrt(self._squares / self._customers), MIN_PRICE_SD)

    def mean(self, contexts: Floats) -> Floats:
        return np.asarray(np.vecdot(self.beta, contexts[:, None]))


def _add_to_inverse(inverse: Floats, contexts: Floats, weight: float) -> Floats:
    """The inverse after weight × xx' is added to the matrix (Sherman and Morrison)."""
    image = np.einsum("rij,rj->ri", inverse, contexts)
    scaled = image / (1 / weight + np.vecdot(image, contexts))[:, None]
    return np.asarray(inverse - image[:, :, None] * scaled[:, None])
