"""Plays whole days in a replay, many episodes and policies at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from sorl_data.bidding.actor import Actor
from sorl_data.bidding.goal import Goal
from sorl_data.bidding.history import MULTIPLIER, SPEND, VALUE_WON
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State, log_multiplier_of
from sorl_data.replay.exact import COVERED_VALUE, Replay
from sorl_data.replay.walk import Walk, rows_of
from sorl_data.support.arrays import Floats, Ints

Bidder = Callable[[State, Profiles, int], Floats]
"""From a state, its profiles and the step, to a log multiplier for each row."""

# Logs round their bids, so a logged multiplier is only known to about this share.
_LOGGED_PRECISION = 1e-4


class Player(NamedTuple):
    """A bidder, with its profile and its budget for each episode."""

    bid: Bidder
    profiles: Profiles
    budget: Floats


@dataclass(frozen=True)
class Played:
    steps: Floats
    """(rows, steps, the columns of a replayed step)"""
    logged_multiplier: Floats
    goal: Goal

    def total(self, column: int) -> Floats:
        return np.asarray(self.steps[..., column].sum(axis=1))

    @property
    def score(self) -> Floats:
        return self.goal.score(self.total(VALUE_WON), self.total(SPEND))

    @property
    def covered_score(self) -> Floats:
        return self.goal.score(self.total(COVERED_VALUE), self.total(SPEND))

    @property
    def covered_spend(self) -> Floats:
        """What was spent in steps bid at or below the logged multiplier."""
        covered = self.steps[..., MULTIPLIER] <= self.logged_multiplier * (1 + _LOGGED_PRECISION)
        return np.asarray((self.steps[..., SPEND] * covered).sum(axis=1))


def actor_bidder(actor: Actor) -> Bidder:
    return lambda state, profiles, _: log_multiplier_of(actor.act(state, profiles), state, profiles)


def play(replay: Replay, bidder: Bidder, profiles: Profiles, rows: Ints | None = None) -> Played:
    """Runs `bidder` on `rows` (default: each episode once). `profiles` has a row per episode."""
    rows = np.arange(len(replay.episodes)) if rows is None else rows
    profiles = replay.episodes.of_day(profiles)
    return play_varied(replay, bidder, rows, profiles.take(rows), replay.episodes.goal.take(rows))


def play_each(replay: Replay, players: Sequence[Player]) -> list[Played]:
    """`play` for each of them. One walk for all is about twice as fast."""
    episodes, count = replay.episodes, len(replay.episodes)
    parts = [slice(number * count, (number + 1) * count) for number in range(len(players))]
    profiles = [episodes.of_day(player.profiles) for player in players]

    def together(state: State, _: Profiles, step: int) -> Floats:
        each = zip(players, parts, profiles, strict=True)
        return np.concatenate(
            [player.bid(rows_of(state, part), own, step) for player, part, own in each]
        )

    rows = np.tile(np.arange(count), len(players))
    budget = np.concatenate([player.budget for player in players])
    goal = episodes.goal.take(rows)._replace(budget=budget)
    steps = play_varied(replay, together, rows, reduce(Profiles.join, profiles), goal).steps
    logged = episodes.logged[..., MULTIPLIER]
    return [Played(steps[part], logged, rows_of(goal, part)) for part in parts]


def play_varied(
    replay: Replay, bidder: Bidder, rows: Ints, profiles: Profiles, goal: Goal
) -> Played:
    """`play`, with a goal and the profile of its day for each of `rows`."""
    walk, steps = Walk.start(goal, profiles), []
    for step in range(replay.episodes.steps):
        multiplier = np.exp(bidder(walk.state, walk.profiles, step))
        steps.append(replay.step(rows, step, multiplier, walk.money_left))
        walk = walk.after(steps[-1])
    return Played(np.stack(steps, axis=1), replay.episodes.logged[rows, :, MULTIPLIER], goal)


def play_multipliers(replay: Replay, rows: Ints, multipliers: Floats) -> Played:
    """Holds one multiplier all day in each of `rows`."""
    episodes = replay.episodes
    goal = episodes.goal.take(rows)
    spent = np.zeros(len(rows))
    steps = []
    for step in range(episodes.steps):
        steps.append(replay.step(rows, step, multipliers, np.maximum(goal.budget - spent, 0)))
        spent += steps[-1][:, SPEND]
    logged = episodes.logged[rows, :, MULTIPLIER]
    return Played(np.stack(steps, axis=1), logged, goal)
