"""Learners that bid for one customer after another. Each steps several runs at once."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from sorl_data.bidding.impact_planner import Outlook, plan, states
from sorl_data.research.impact.environments import Bounds, Rounds
from sorl_data.research.impact.estimators import CarryOverRatio, PriceRidge, TruncatedNewton, Widths
from sorl_data.research.impact.joint import fit_jointly, unpack
from sorl_data.support.arrays import Floats

_GROWTH_BETWEEN_FITS = 1.1
_SHORT_BLOCK = 2


class Learner(Protocol):
    def bids(self, contexts: Floats) -> list[Floats]:
        """For the next customer of each run: (runs, states) for each round."""

    def observe(self, contexts: Floats, rounds: Rounds, conversions: Floats) -> None: ...


def exploration_bids(
    customers_seen: int, block: int, runs: int, horizon: int, max_bid: float
) -> list[Floats] | None:
    """Block j shows an ad in the first round and j rounds later; the last block shows none."""
    if customers_seen >= (horizon + 1) * block:
        return None
    gap = customers_seen // block
    shown = (0, gap) if gap < horizon else ()
    return [
        np.full((runs, len(states(index).lag)), max_bid * (index in shown))
        for index in range(horizon)
    ]


class TwoStageLearner:
    """The paper's algorithm: explore, then plan on the best corner of the confidence sets."""

    def __init__(
        self, runs: int, horizon: int, context_size: int, bounds: Bounds, widths: Widths
    ) -> None:
        self._horizon, self._bounds, self._widths = horizon, bounds, widths
        self._effects = TruncatedNewton(
            runs, horizon + 1, context_size, bounds.theta_norm, widths.truncation
        )
        self._carry_over = CarryOverRatio(runs, horizon, bounds.min_rate)
        self._prices = PriceRidge(runs, horizon, context_size)
        self._seen = 0

    def bids(self, contexts: Floats) -> list[Floats]:
        bounds, widths = self._bounds, self._widths
        forced = exploration_bids(
            self._seen, widths.block, len(contexts), self._horizon, bounds.max_bid
        )
        if forced:
            return forced
        bonus = widths.theta_radius * self._effects.uncertainty(contexts)
        max_rate = bounds.context_norm * bounds.theta_norm
        outlook = Outlook(
            np.clip(self._effects.rates(contexts) + bonus, bounds.min_rate, max_rate),
            self._carry_over.upper_bound(widths.carry_over_width, bounds.max_carry_over),
            self._prices.mean(contexts),
            self._prices.sigma,
        )
        return plan(outlook, bounds.max_bid).bids

    def observe(self, contexts: Floats, rounds: Rounds, conversions: Floats) -> None:
        for index in range(self._horizon):
            direct = rounds.lag[:, index, None] == 0
            self._effects.update(rounds.effect[:, index], contexts * direct, conversions[:, index])
        self._carry_over.update(rounds, conversions, self._effects.rates(contexts))
        self._prices.update(contexts, rounds.price)
        self._seen += 1


class ThompsonLearner:
    """Fits everything jointly, and plans for each customer on a draw from the posterior."""

    def __init__(
        self,
        seeds: Sequence[int],
        horizon: int,
        context_size: int,
        bounds: Bounds,
    ) -> None:
        self._horizon, self._bounds = horizon, bounds
        self._rngs = [np.random.default_rng([seed, 2]) for seed in seeds]
        self._prices = PriceRidge(len(seeds), horizon, context_size)
        self._history: list[tuple[np.ndarray, ...]] = []
        self._fitted_on = 0
        self._mean: Floats | None = None
        self._root = np.empty(0)

    def bids(self, contexts: Floats) -> list[Floats]:
        bounds, seen = self._bounds, len(self._history)
        forced = exploration_bids(seen, _SHORT_BLOCK, len(contexts), self._horizon, bounds.max_bid)
        if forced:
            return forced
        if self._mean is None or seen >= _GROWTH_BETWEEN_FITS * self._fitted_on:
            self._mean, self._root = self._refit()
            self._fitted_on = seen
        noise = np.array([rng.standard_normal(self._mean.shape[1]) for rng in self._rngs])
        draw = self._mean + np.vecdot(self._root, noise[:, None])
        theta, carry_over = unpack(draw, self._horizon)
        carry_over[:, 1:] = np.clip(carry_over[:, 1:], 0, bounds.max_carry_over)
        outlook = Outlook(
            np.maximum(np.vecdot(theta, contexts[:, None]), bounds.min_rate),
            carry_over,
            self._prices.mean(contexts),
            self._prices.sigma,
        )
        return plan(outlook, bounds.max_bid).bids

    def observe(self, contexts: Floats, rounds: Rounds, conversions: Floats) -> None:
        self._history.append((contexts, rounds.effect, rounds.lag, conversions))
        self._prices.update(contexts, rounds.price)

    def _refit(self) -> tuple[Floats, Floats]:
        """Each run's posterior mean, and a square root of its covariance."""
        columns = (np.stack(column, axis=1) for column in zip(*self._history, strict=True))
        starts = [None] * len(self._rngs) if self._mean is None else self._mean
        maxima = [fit_jointly(*run) for run in zip(*columns, starts, strict=True)]
        return np.array([each.point for each in maxima]), np.array([each.root for each in maxima])
