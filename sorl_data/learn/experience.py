"""The transitions that a learner sees, logged and replayed.

The reward is shaped by a potential: the day's score if, from here on, the best multiplier in
hindsight were held. A step then earns what it loses against hindsight, in units of an average
step's value. Over a day these rewards sum to the score less a constant, so the best policy is
unchanged, and the day's luck, which would drown one step's advantage, is gone.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.goal import Goal
from sorl_data.bidding.history import MULTIPLIER
from sorl_data.bidding.network import Network
from sorl_data.bidding.notices import laws_of
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import (
    ACTION_LIMIT,
    log_multiplier_of,
)
from sorl_data.replay.curves import CurveReplay
from sorl_data.replay.walk import Hearing, Walk
from sorl_data.support.arrays import TINY, Floats, Ints, clip

_SPENT_OUT = 1e-3
_ROWS_IN_CACHE = 1_000
# The rest were chosen by hand on the simulated markets. Spreads and errors are deviations in logs.
_BUDGET_SPREAD = 0.3
_PROFILE_ERROR = 0.25
_RESTLESS_INERTIA = 0.03
_SPEND_SPREAD_OF_TRIALS = 0.35
# Each pair of tried actions lies this share of the drawn distance from the actor's.
_TRIALS = (1.0, 0.4)
_LOGGED_TRUST = 3.0
# These shares of the replayed days have notices that are later than usual, and a shock. A shock
# scales the day's volume, prices or values by up to so much, in logs.
_LATE_DAYS, _SHOCKED_DAYS, _SHOCKS = 0.25, 0.2, np.array([1.5, 1.1, 2.3])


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
    money: Floats
    """What is at stake in its day, as a share of all the days'."""

    def take(self, rows: Ints) -> "Transitions":
        return Transitions(*(column[rows] for column in self))

    def single(self) -> "Transitions":
        """In single precision, which is what the networks learn in."""
        return Transitions._make(column.astype(np.float32) for column in self)

    @staticmethod
    def join(parts: "list[Transitions]") -> "Transitions":
        return Transitions(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Days:
    """Campaign-days to learn from, each with the profile it would have been served with."""

    replay: CurveReplay
    profiles: Profiles
    _logged: dict[bool, Transitions] = field(default_factory=dict, init=False, repr=False)

    def logged(self, shaped: bool) -> Transitions:
        """`logged_transitions`, which each of a night's training runs asks for."""
        if shaped not in self._logged:
            self._logged[shaped] = logged_transitions(self, shaped)
        return self._logged[shaped]

    @cached_property
    def usual(self) -> Profiles:
        """`profiles`, each for its episode's day of the week and hours."""
        return self.replay.episodes.of_day(self.profiles)

    @cached_property
    def money(self) -> Floats:
        """Each day's share of all that is at stake, which is what their optima spend."""
        column = self.replay.episodes.column
        money = _rounded(column("optimal_spend") * column("weight")) + TINY
        return np.asarray(money / money.sum())

    def varied(self, count: int, random: np.random.Generator) -> tuple[Ints, Profiles, Goal]:
        """`count` episodes drawn by their money, with a profile and a goal for each.

        Budgets are drawn apart from the day. Otherwise money left tells of the day's luck, and a
        critic learns that having spent more is good.
        """
        rows = random.choice(len(self.money), size=count, p=self.money)
        goal = _goal(self).take(rows)
        budget = goal.budget * np.exp(random.normal(0, _BUDGET_SPREAD, count))
        return rows, _mistaken(self.usual.take(rows), random), goal._replace(budget=budget)


class _Rewards:
    """Turns the steps of a walk into transitions, with their rewards."""

    def __init__(self, days: Days, rows: Ints, start: Walk, shaped: bool) -> None:
        self._replay, self._rows, self._shaped = days.replay, rows, shaped
        self._money = days.money[rows]
        self.spread = np.minimum(_SPEND_SPREAD_OF_TRIALS / start.profiles.elasticity, 0.3)
        self._optimum = self.best(start) + TINY

    def transitions(
        self,
        walk: Walk,
        after: Walk,
        hindsight: Floats,
        log_multiplier: Floats,
        behaviour: Floats,
    ) -> tuple[Transitions, Floats]:
        """From `walk`, whose `best` is `hindsight`, by bidding `log_multiplier`; and `after`'s."""
        steps = walk.profiles.steps
        done = (after.step == steps) | (after.spent >= (1 - _SPENT_OUT) * walk.goal.budget)
        best_after = self.best(after)
        if self._shaped:
            gained = best_after - hindsight
        else:
            # Less an even share of the optimum, so that Q needs no large offset.
            even_share = np.where(done, steps - walk.step, 1) * self._optimum / steps
            gained = after.score - walk.score - even_share
        held_spend, held_value = self._replay.held_finish(
            self._rows,
            after.step,
            np.minimum(log_multiplier, walk.state.plan.ceiling),
            after.money_left,
        )
        held = walk.goal.score(after.won + held_value, after.spent + held_spend) - hindsight
        at_stake = self._optimum * max(1 - walk.step / steps, 0.1)
        # Under a tight target the optimum may be next to nothing. No step counts for over a day.
        tried = Transitions(
            walk.state.features,
            log_multiplier - walk.state.anchor,
            behaviour - walk.state.anchor,
            clip(gained / self._optimum, -1.0, 1.0) * steps,
            after.state.features,
            done.astype(np.float64),
            clip(held, -self._optimum, self._optimum) / at_stake,
            self.spread,
            self._money,
        )
        return tried, best_after

    def best(self, walk: Walk) -> Floats:
        """The day's score if the best multiplier in hindsight is held from here on."""
        return self._replay.best_finish(
            self._rows, walk.step, walk.money_left, walk.spent, walk.won
        )


def _usable(walk: Walk) -> NDArray[np.bool_]:
    """Which rows have money left, may bid and carry out an actor's action."""
    acts = (walk.profiles.known > 0) & (walk.profiles.open_share[:, walk.step] > 0)
    return (walk.money_left > _SPENT_OUT * walk.goal.budget) & acts


def logged_transitions(days: Days, shaped: bool) -> Transitions:
    """What the behaviour policies really did and won, oldest day first within each step."""
    episodes = days.replay.episodes
    walk = Walk.start(_goal(days), days.usual)
    rewards = _Rewards(days, np.arange(len(episodes)), walk, shaped)
    logged, behaviour = map(_rounded, (episodes.logged, episodes.behaviour))
    hindsight, parts = rewards.best(walk), []
    for step in range(episodes.steps):
        # A multiplier that the log does not show becomes 0, whose action is out of range.
        bid = np.log(np.nan_to_num(logged[:, step, MULTIPLIER]) + TINY)
        after = walk.after_logged(logged[:, step])
        planned = np.log(behaviour[:, step] + TINY)
        tried, hindsight = rewards.transitions(walk, after, hindsight, bid, planned)
        # What was won by another bidding rule says nothing of this one's multipliers.
        in_range = (np.abs(tried.action) <= ACTION_LIMIT) & (episodes.column("other_bidding") == 0)
        parts.append(tried.take(np.flatnonzero(_usable(walk) & in_range)))
        walk = after
    return Transitions.join(parts)


def replayed_transitions(
    days: Days, actor: Network, count: int, shaped: bool, random: np.random.Generator
) -> Transitions:
    """Plays `count` days near `actor`, trying several actions from every state on the way.

    The tried actions come in pairs of rows, equally far above and below the actor's. They may pass
    the action's limit, since an actor that is stuck there could not otherwise learn. But what is
    bid for them keeps to the targets.
    """
    rows, profiles, goal = days.varied(count, random)
    # A day has a row for each tried action, and a last one for the action that it goes on with.
    branches = 2 * len(_TRIALS) + 1
    day = np.repeat(np.arange(count), branches)
    taken, is_tried = day * branches + branches - 1, np.arange(len(day)) % branches < branches - 1
    hearing = Hearing._make(part[..., day] for part in _sometimes_late(profiles, random))
    rows, walk = rows[day], Walk.start(goal.take(day), profiles.take(day), hearing)
    rewards = _Rewards(days, rows, walk, shaped)
    both_ways = np.outer(_TRIALS, [1, -1]).ravel()
    hindsight, drift, parts = rewards.best(walk), np.zeros(count), []
    for step in range(walk.profiles.steps):
        action = actor(walk.state.features[::branches])[day, 0]
        planned = log_multiplier_of(action, walk.state, walk.profiles)
        distance = np.abs(random.normal(size=count))
        drift = 0.9 * drift + random.normal(0, 0.25, count)
        shifts = np.column_stack([np.outer(distance, both_ways), drift]).ravel()
        bid = planned + shifts * rewards.spread
        sent = np.exp(np.minimum(bid, walk.state.plan.ceiling))
        after = walk.after(days.replay.step(rows, step, sent, walk.money_left))
        tried, hindsight = rewards.transitions(walk, after, hindsight, bid, planned)
        parts.append(tried.take(np.flatnonzero(_usable(walk) & is_tried)).single())
        walk, hindsight = after.following(taken), hindsight[taken]
    return Transitions.join(parts)


def near(transitions: Transitions, actor: Network) -> Transitions:
    """The rows whose action is close enough to `actor`'s for a parabola to describe both."""
    parts = np.array_split(transitions.state, len(transitions.state) // _ROWS_IN_CACHE + 1)
    distance = np.abs(transitions.action - np.concatenate([actor(part)[:, 0] for part in parts]))
    return transitions.take(np.flatnonzero(distance <= _LOGGED_TRUST * transitions.spread))


def _sometimes_late(profiles: Profiles, random: np.random.Generator) -> Hearing:
    count, laws = len(profiles.known), laws_of(profiles.steps).heard_at
    usual = Hearing.usual(profiles).by_age
    usual = np.pad(usual, ((0, laws.shape[1] - len(usual)), (0, 0)))
    unusual = laws[random.integers(len(laws), size=count)].T
    by_age = np.where(random.random(count) < _LATE_DAYS, unusual, usual)
    return Hearing(by_age, random.random(count) < 0.5)


def _mistaken(profiles: Profiles, random: np.random.Generator) -> Profiles:
    """Profiles that are a little off, so that a network cannot know a day by its levels.

    Some are far off, which makes their days look like shocks.
    """

    # A campaign whose days are alike has much inertia, and should not learn to distrust them.
    size = _PROFILE_ERROR * np.minimum(np.sqrt(_RESTLESS_INERTIA / profiles.inertia), 1)

    def error(scale: float | Floats) -> Floats:
        return np.exp(scale * random.normal(size=len(size)))

    shocked = random.random((len(_SHOCKS), len(size))) < _SHOCKED_DAYS / len(_SHOCKS)
    shocks = np.exp(shocked * _SHOCKS[:, None] * random.uniform(-1, 1, shocked.shape))
    volume, price, value = shocks * [error(size), error(size / 2), error(size / 2)]
    slope = error(0.12)
    return profiles._replace(
        log_reference=profiles.log_reference + np.log(price / value),
        win_cost=profiles.win_cost * price,
        usual_spend=profiles.usual_spend * volume * price,
        inertia=profiles.inertia * error(0.5),
        elasticity=profiles.elasticity * slope,
        elasticity_kink=profiles.elasticity_kink * slope,
        step_response=profiles.step_response * slope[:, None],
        rest_response=profiles.rest_response * slope[:, None],
        per_auction=profiles.per_auction / volume,
        per_price=profiles.per_price / price[:, None],
        per_value=profiles.per_value / value[:, None],
    )


def _goal(days: Days) -> Goal:
    goal = days.replay.episodes.goal
    return goal._replace(budget=_rounded(goal.budget))


def _rounded(sums: Floats) -> Floats:
    """Without the last bits, which differ with the order of a parallel sum."""
    return sums.astype(np.float32).astype(np.float64)
