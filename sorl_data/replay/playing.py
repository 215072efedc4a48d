"""Plays whole days in a replay, many episodes and policies at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sorl_data.core.arrays import TINY, Floats, Ints
from sorl_data.core.history import MULTIPLIER, SPEND, VALUE_WON
from sorl_data.core.network import Network
from sorl_data.core.profiles import Profiles
from sorl_data.core.state import State, advance, empty_memory, log_multiplier_of, observe
from sorl_data.replay.exact import COVERED_VALUE, Replay

Bidder = Callable[[State, Profiles, int], Floats]
"""From a state, its profiles and the step, to a log multiplier for each row."""

# Logs round their bids, so a logged multiplier is only known to about this share.
_LOGGED_PRECISION = 1e-4


def cpa_score(value: Floats, spend: Floats, cpa_target: Floats) -> Floats:
    """value × min(1, (target / CPA)²), where a target of 0 means none."""
    within = np.minimum(cpa_target * value / np.maximum(spend, TINY), 1)
    return value * np.where((cpa_target > 0) & (spend > 0), within**2, 1)


@dataclass(frozen=True)
class Played:
    steps: Floats
    """(rows, steps, the columns of a replayed step)"""
    logged_multiplier: Floats
    cpa_target: Floats

    def total(self, column: int) -> Floats:
        return np.asarray(self.steps[..., column].sum(axis=1))

    @property
    def score(self) -> Floats:
        return cpa_score(self.total(VALUE_WON), self.total(SPEND), self.cpa_target)

    @property
    def covered_score(self) -> Floats:
        return cpa_score(self.total(COVERED_VALUE), self.total(SPEND), self.cpa_target)

    @property
    def covered_spend(self) -> Floats:
        """What was spent in steps bid at or below the logged multiplier."""
        covered = self.steps[..., MULTIPLIER] <= self.logged_multiplier * (1 + _LOGGED_PRECISION)
        return np.asarray((self.steps[..., SPEND] * covered).sum(axis=1))


def actor_bidder(actor: Network) -> Bidder:
    return lambda state, profiles, _: log_multiplier_of(
        actor(state.features)[:, 0], state, profiles
    )


def play(replay: Replay, bidder: Bidder, profiles: Profiles, rows: Ints | None = None) -> Played:
    """Runs `bidder` on `rows` (default: each episode once). `profiles` has a row per episode."""
    rows = np.arange(len(replay.episodes)) if rows is None else rows
    budget = replay.episodes.column("budget")[rows]
    return play_varied(replay, bidder, rows, profiles.take(rows), budget)


def play_varied(
    replay: Replay, bidder: Bidder, rows: Ints, profiles: Profiles, budget: Floats
) -> Played:
    """`play`, with a profile and a budget for each of `rows`."""
    episodes = replay.episodes
    cpa_target = episodes.column("cpa_target")[rows]
    memory = empty_memory(len(rows))
    steps = []
    for step in range(episodes.steps):
        state = observe(memory, step, budget, cpa_target, profiles)
        multiplier = np.exp(bidder(state, profiles, step))
        steps.append(replay.step(rows, step, multiplier, state.money_left))
        memory = advance(memory, steps[-1], profiles, step)
    return Played(np.stack(steps, axis=1), episodes.logged[rows, :, MULTIPLIER], cpa_target)


def play_multipliers(replay: Replay, rows: Ints, multipliers: Floats) -> Played:
    """Holds one multiplier all day in each of `rows`."""
    episodes = replay.episodes
    budget = episodes.column("budget")[rows]
    spent = np.zeros(len(rows))
    steps = []
    for step in range(episodes.steps):
        steps.append(replay.step(rows, step, multipliers, np.maximum(budget - spent, 0)))
        spent += steps[-1][:, SPEND]
    logged = episodes.logged[rows, :, MULTIPLIER]
    return Played(np.stack(steps, axis=1), logged, episodes.column("cpa_target")[rows])
