"""The transitions that a learner sees, logged and replayed.

The reward is shaped by a potential: the day's score if, from here on, the best multiplier in
hindsight were held. A step then earns what it loses against hindsight, in units of an average
step's value. Over a day these rewards sum to the score less a constant, so the best policy is
unchanged, and the day's luck, which would drown one step's advantage, is gone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.core.arrays import TINY, Floats, Ints
from sorl_data.core.history import MULTIPLIER, SPEND, VALUE_WON
from sorl_data.core.network import Network
from sorl_data.core.profiles import Profiles
from sorl_data.core.state import (
    ACTION_LIMIT,
    State,
    advance,
    empty_memory,
    log_multiplier_of,
    observe,
)
from sorl_data.replay.curves import CurveReplay
from sorl_data.replay.playing import cpa_score

_SPENT_OUT = 1e-3
_BUDGET_SPREAD = 0.3
_PROFILE_ERROR = 0.25
_RESTLESS_INERTIA = 0.03
_SPEND_SPREAD_OF_TRIALS = 0.35
_TRIALS = (1.0, 0.4)
_LOGGED_TRUST = 3.0


class Transitions(NamedTuple):
    state: Floats
    action: Floats
    behaviour_action: Floats
    """What the row's own behaviour policy does in this state, before any exploration."""
    reward: Floats
    next_state: Floats
    done: Floats
    held_return: Floats
    """What holding the action's multiplier to the day's end loses against hindsight, as a share."""
    spread: Floats
    """How far the action must move to change spend by a set share."""

    def take(self, rows: Ints) -> "Transitions":
        return Transitions(*(column[rows] for column in self))

    @staticmethod
    def join(parts: "list[Transitions]") -> "Transitions":
        return Transitions(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Days:
    """Campaign-days to learn from, each with the profile it would have been served with."""

    replay: CurveReplay
    profiles: Profiles

    def varied(self, count: int, random: np.random.Generator) -> tuple[Ints, Profiles, Floats]:
        """`count` episodes drawn at random, with a profile and a budget for each.

        Budgets are drawn apart from the day. Otherwise money left tells of the day's luck, and a
        critic learns that having spent more is good.
        """
        rows = random.integers(len(self.replay.episodes), size=count)
        budget = _budgets(self)[rows] * np.exp(random.normal(0, _BUDGET_SPREAD, count))
        return rows, _mistaken(self.profiles.take(rows), random), budget


class _Walk:
    """Campaign-days in progress, which can try a step without taking it."""

    def __init__(
        self, replay: CurveReplay, rows: Ints, profiles: Profiles, budget: Floats, shaped: bool
    ) -> None:
        self.replay, self.rows, self.profiles, self.budget = replay, rows, profiles, budget
        self._shaped = shaped
        self._target = replay.episodes.column("cpa_target")[rows]
        self.spread = np.minimum(_SPEND_SPREAD_OF_TRIALS / profiles.elasticity, 0.3)
        self.step = 0
        self._memory = empty_memory(len(rows))
        self._spent, self._won = np.zeros(len(rows)), np.zeros(len(rows))
        self.state = observe(self._memory, 0, budget, self._target, profiles)
        self._optimum = self._hindsight = self._best(0, self._spent, self._won) + TINY

    def replayed(self, log_multiplier: Floats) -> Floats:
        return self.replay.step(self.rows, self.step, np.exp(log_multiplier), self.state.money_left)

    def attempt(self, stats: Floats, behaviour: Floats) -> tuple[Transitions, NDArray[np.bool_]]:
        """The transitions that `stats` make, and which are of a known campaign with money left."""
        steps, after = self.profiles.steps, self.step + 1
        log_multiplier = np.log(stats[:, MULTIPLIER] + TINY)
        spent, won = self._spent + stats[:, SPEND], self._won + stats[:, VALUE_WON]
        done = (after == steps) | (spent >= (1 - _SPENT_OUT) * self.budget)
        if self._shaped:
            gained = self._best(after, spent, won) - self._hindsight
        else:
            # Less an even share of the optimum, so that Q needs no large offset.
            even_share = np.where(done, steps - self.step, 1) * self._optimum / steps
            gained = self._score(spent, won) - self._score(self._spent, self._won) - even_share
        memory = advance(self._memory, stats, self.profiles, self.step)
        next_state = self._observe(memory, after)

        held_spend, held_value = self.replay.held_finish(
            self.rows, after, log_multiplier, next_state.money_left
        )
        held = self._score(spent + held_spend, won + held_value) - self._hindsight
        at_stake = self._optimum * max(1 - self.step / steps, 0.1)
        action = log_multiplier - self.state.anchor
        transitions = Transitions(
            self.state.features,
            action,
            behaviour - self.state.anchor,
            gained * steps / self._optimum,
            next_state.features,
            done.astype(np.float64),
            held / at_stake,
            self.spread,
        )
        has_money = self.state.money_left > _SPENT_OUT * self.budget
        return transitions, has_money & (self.profiles.known > 0)

    def attempt_both_ways(self, planned: Floats, distance: Floats) -> Transitions:
        """In pairs of rows: `distance` above `planned`, and as far below it.

        They may pass the action's limit. An actor that is stuck there could not otherwise learn.
        """
        above, usable = self.attempt(self.replayed(planned + distance), planned)
        below, _ = self.attempt(self.replayed(planned - distance), planned)
        kept = np.flatnonzero(usable)
        return Transitions.join([above, below]).take(np.ravel(kept[:, None] + [0, len(planned)]))

    def take(self, stats: Floats) -> None:
        self._memory = advance(self._memory, stats, self.profiles, self.step)
        self._spent, self._won = self._spent + stats[:, SPEND], self._won + stats[:, VALUE_WON]
        self.step += 1
        self.state = self._observe(self._memory, self.step)
        self._hindsight = self._best(self.step, self._spent, self._won)

    def _observe(self, memory: Floats, step: int) -> State:
        # The state after the last step is never acted on, so the last step's stands in for it.
        step = min(step, self.profiles.steps - 1)
        return observe(memory, step, self.budget, self._target, self.profiles)

    def _score(self, spent: Floats, won: Floats) -> Floats:
        return cpa_score(won, spent, self._target)

    def _best(self, step: int, spent: Floats, won: Floats) -> Floats:
        left = np.maximum(self.budget - spent, 0)
        return self.replay.best_finish(self.rows, step, left, spent, won)


def logged_transitions(days: Days, shaped: bool) -> Transitions:
    """What the behaviour policies really did and won, oldest day first within each step."""
    episodes = days.replay.episodes
    walk = _Walk(days.replay, np.arange(len(episodes)), days.profiles, _budgets(days), shaped)
    logged, behaviour = map(_rounded, (episodes.logged, episodes.behaviour))
    parts = []
    for step in range(episodes.steps):
        stats = logged[:, step].copy()
        seen = np.isfinite(stats[:, MULTIPLIER])
        stats[:, MULTIPLIER] = np.where(seen, stats[:, MULTIPLIER], np.exp(walk.state.anchor))
        unseen_is_dropped = stats.copy()
        unseen_is_dropped[~seen, MULTIPLIER] = 0
        tried, usable = walk.attempt(unseen_is_dropped, np.log(behaviour[:, step] + TINY))
        parts.append(tried.take(np.flatnonzero(usable & (np.abs(tried.action) <= ACTION_LIMIT))))
        walk.take(stats)
    return Transitions.join(parts)


def replayed_transitions(
    days: Days, actor: Network, count: int, shaped: bool, random: np.random.Generator
) -> Transitions:
    """Plays `count` days near `actor`, trying several actions from every state on the way."""
    walk = _Walk(days.replay, *days.varied(count, random), shaped)
    drift = np.zeros(count)
    parts = []
    for _ in range(walk.profiles.steps):
        planned = log_multiplier_of(actor(walk.state.features)[:, 0], walk.state, walk.profiles)
        distance = walk.spread * np.abs(random.normal(size=count))
        parts += [walk.attempt_both_ways(planned, trial * distance) for trial in _TRIALS]
        drift = 0.9 * drift + random.normal(0, 0.25, count) * walk.spread
        walk.take(walk.replayed(planned + drift))
    return Transitions.join(parts)


def near(transitions: Transitions, actor: Network) -> Transitions:
    """The rows whose action is close enough to `actor`'s for a parabola to describe both."""
    distance = np.abs(transitions.action - actor(transitions.state)[:, 0])
    return transitions.take(np.flatnonzero(distance <= _LOGGED_TRUST * transitions.spread))


def _mistaken(profiles: Profiles, random: np.random.Generator) -> Profiles:
    """Profiles that are a little off, so that a network cannot know a day by its levels."""

    # A campaign whose days are alike has much inertia, and should not learn to distrust them.
    size = _PROFILE_ERROR * np.minimum(np.sqrt(_RESTLESS_INERTIA / profiles.inertia), 1)

    def error(scale: float | Floats) -> Floats:
        return np.exp(scale * random.normal(size=len(size)))

    volume, price, value, slope = error(size), error(size / 2), error(size / 2), error(0.12)
    return profiles._replace(
        log_reference=profiles.log_reference + np.log(price / value),
        usual_spend=profiles.usual_spend * volume * price,
        inertia=profiles.inertia * error(0.5),
        elasticity=profiles.elasticity * slope,
        bend=profiles.bend * slope,
        per_auction=profiles.per_auction / volume,
        per_price=profiles.per_price / price[:, None],
        per_value=profiles.per_value / value[:, None],
    )


def _budgets(days: Days) -> Floats:
    return _rounded(days.replay.episodes.column("budget"))


def _rounded(sums: Floats) -> Floats:
    """Without the last bits, which differ with the order of a parallel sum."""
    return sums.astype(np.float32).astype(np.float64)
