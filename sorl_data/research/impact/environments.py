"""Simulated customers whose true parameters are known, and the auctions they go through."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sorl_data.bidding.impact_planner import FIRST, Integers, Outlook, states
from sorl_data.errors import SorlError
from sorl_data.support.arrays import Flags, Floats


@dataclass(frozen=True)
class Bounds:
    """What a learner is told in advance."""

    max_bid: float = 50.0
    context_norm: float = 4.25
    theta_norm: float = 10.0
    max_carry_over: float = 2.0
    min_rate: float = 0.05


@dataclass(frozen=True)
class Environment:
    theta: Floats
    """(effects, context size): a rate is the context times a row."""
    carry_over: Floats
    """For lags 1 to horizon - 1."""
    beta: Floats
    """(rounds, context size): the mean log price is the context times a row."""
    sigma: Floats
    bounds: Bounds = Bounds()

    @property
    def horizon(self) -> int:
        return len(self.beta)

    @property
    def context_size(self) -> int:
        return int(self.theta.shape[1])

    def contexts(self, customers: int, rng: np.random.Generator) -> Floats:
        return np.minimum(np.abs(rng.standard_normal((customers, self.context_size))) + 0.1, 3.0)

    def outlook(self, contexts: Floats) -> Outlook:
        shape = (len(contexts), self.horizon)
        return Outlook(
            contexts @ self.theta.T,
            np.broadcast_to(np.r_[1.0, self.carry_over], shape),
            contexts @ self.beta.T,
            np.broadcast_to(self.sigma, shape),
        )


def reference(name: str, seed: int = 0) -> Environment:
    """A: cheap ads. B: fatigue. C: the paper's recipe. D: real rates. C and D vary by seed."""
    rng = np.random.default_rng([seed, 1])
    if name == "A":
        return Environment(
            np.array([[0.5, 0.3], [2.26, 3.32], [3.77, 1.97], [3.61, 2.93]]),
            np.array([0.5, 0.29]),
            np.array([[0.2, 0.1], [0.1, 0.2], [0.2, 0.2]]),
            np.array([0.3, 0.4, 0.3]),
        )
    if name == "B":
        return Environment(
            np.array([[1.5, 0.5], [2, 5], [2.5, 1], [4, 3]]),
            np.array([0.8, 0.4]),
            np.array([[0.6, 0.3], [0.3, 0.6], [0.5, 0.5]]),
            np.array([0.5, 0.7, 0.6]),
        )
    if name == "C":
        return Environment(
            5 * np.abs(rng.standard_normal((4, 2))) + 0.1,
            np.abs(rng.standard_normal(2)) + 0.1,
            np.abs(rng.standard_normal((3, 2))) + 0.1,
            np.abs(rng.standard_normal(3)) + 0.1,
            Bounds(theta_norm=25.0, max_carry_over=5.0),
        )
    if name == "D":
        return at_real_rates(rng)
    raise SorlError(f"There is no environment {name!r}: choose A, B, C or D.")


def at_real_rates(
    rng: np.random.Generator, horizon: int = 14, context_size: int = 20
) -> Environment:
    """About 0.2% a round with no ad and 1% with the first. Ads tire, and their effect fades."""
    gaps = np.arange(1, horizon)
    levels = np.r_[0.002, 0.01, 0.01 * (1 - 0.5 * 0.7 ** (gaps - 1))]
    weights = rng.exponential(size=context_size) ** 2 * rng.lognormal(
        0, 0.5, (horizon + 1, context_size)
    )
    return Environment(
        levels[:, None] * weights / weights.sum(axis=1, keepdims=True) / 0.9,
        0.2 + 0.6 * 0.7 ** (gaps - 1),
        np.tile(rng.dirichlet(np.ones(context_size)), (horizon, 1)),
        np.full(horizon, 0.6),
    )


class Rounds(NamedTuple):
    """How some journeys went: (customers, rounds) arrays.

    `effect` and `lag` name the split set of a row. Lag 0 is the set W of that effect, whose rate
    has no carry-over in it; any other lag is the set D of that lag.
    """

    bid: Floats
    won: Flags
    price: Floats
    effect: Integers
    lag: Integers

    def rates(self, truth: Outlook) -> Floats:
        rows = np.arange(len(self.won))[:, None]
        return truth.rates[rows, self.effect] * truth.carry_over[rows, self.lag]

    @property
    def spend(self) -> Floats:
        return np.asarray((self.price * self.won).sum(axis=1))


def draw_prices(truth: Outlook, rng: np.random.Generator) -> Floats:
    noise = rng.standard_normal(truth.log_price_mean.shape)
    return np.exp(truth.log_price_mean + truth.log_price_sd * noise)


def play(bids: Sequence[Floats], prices: Floats, money: Floats | None = None) -> Rounds:
    """Runs the auctions. Each round's bids are (customers, states), or one column for any state.

    With `money`, a bid is capped at what is left of it.
    """
    customers = np.arange(len(prices))
    state = np.zeros(len(prices), dtype=np.int64)
    played = Rounds(
        np.empty(prices.shape),
        np.empty(prices.shape, dtype=np.bool_),
        prices,
        np.empty(prices.shape, dtype=np.int16),
        np.empty(prices.shape, dtype=np.int16),
    )
    for round_index, table in enumerate(bids):
        known = states(round_index)
        bid = table[customers, state] if table.shape[1] > 1 else table[:, 0]
        if money is not None:
            bid = np.minimum(bid, money)
        won = bid > prices[:, round_index]
        if money is not None:
            money = money - won * prices[:, round_index]
        lag = known.lag[state]
        played.bid[:, round_index] = bid
        played.won[:, round_index] = won
        played.effect[:, round_index] = np.where(won, FIRST + lag, known.effect[state])
        played.lag[:, round_index] = lag * ~won
        state = np.where(won, known.after_win[state], state)
    return played
