"""Fits exploration to the loss that the user allows, and bounds that loss."""

from bisect import bisect_left
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.caps import Choice, within
from sorl_data.bidding.exploration import Exploration
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State
from sorl_data.replay import landscapes
from sorl_data.replay.curves import SHIFTS, CurveReplay
from sorl_data.replay.playing import Bidder, actor_bidder, play
from sorl_data.serving.model import Model
from sorl_data.settings.bidding import ExplorationSettings
from sorl_data.support.arrays import TINY, Floats

# These constants were chosen by hand on the simulated markets.
# From bold to timid. A smaller σ teaches too little, so after it the window narrows instead.
_SIGMAS_AND_WINDOWS = (
    *((sigma, 1.0) for sigma in (0.16, 0.12, 0.09, 0.07, 0.055, 0.04, 0.03, 0.02)),
    *((0.02, share) for share in (0.5, 0.25, 0.1)),
)
_ZONE_IN_SIGMAS = 2.0
# The paper's M: the number of equal cells in the safety zone.
_CELLS = 32
# A miss in the last steps can no longer be made up for.
_EXPLORED_SHARE_OF_DAY = 0.92
# The replay is not the market, so exploration is fitted to a share of the allowance: a smaller
# one until the market's response is measured, since a first stage can double the loss.
_MARGIN, _MARGIN_BEFORE_MEASURING = 0.5, 0.3
# A policy with no lead still explores a little, or it would never learn enough to gain one.
_LEAST_SHARE_OF_ALLOWANCE = 1 / 3
_TRIAL_DAYS = 300


def no_exploration(settings: ExplorationSettings) -> Exploration:
    return Exploration(0.0, 1.0, settings.temperature, _CELLS, 0, -1)


def fit_exploration(
    model: Model,
    replay: CurveReplay,
    profiles: Profiles,
    settings: ExplorationSettings,
    response_measured: bool = True,
    lead: float = np.inf,
) -> tuple[Model, dict[str, Any]]:
    """`model` with the boldest exploration that fits, and the evidence for it.

    `lead` is its gain over the incumbent, out of which the exploring has to be paid.
    """
    explored_steps = int(_EXPLORED_SHARE_OF_DAY * profiles.steps)
    allowed = settings.max_loss * (_MARGIN if response_measured else _MARGIN_BEFORE_MEASURING)
    allowed = min(allowed, max(lead, _LEAST_SHARE_OF_ALLOWANCE * allowed))
    calm = play(replay, actor_bidder(model.actor), profiles).score
    choices = []
    for sigma, share in _SIGMAS_AND_WINDOWS if settings.max_loss else ():
        first = int(explored_steps * (1 - share) / 2)
        window = first, explored_steps - 1 - first
        zone = _ZONE_IN_SIGMAS * sigma
        choices.append(Exploration(zone, sigma, settings.temperature, _CELLS, *window))

    @cache
    def loss_of(trial: Exploration) -> tuple[float, float]:
        return exploration_loss(replace(model, exploration=trial), replay, profiles, calm)

    # A bisection ends on one that it has seen to fit, even if noise puts them out of order.
    place = bisect_left(choices, True, key=lambda one: np.dot(loss_of(one), [1, 2]) <= allowed)
    chosen, (loss, error) = no_exploration(settings), (0.0, 0.0)
    if place < len(choices):
        chosen, (loss, error) = choices[place], loss_of(choices[place])
    evidence = {"allowed_loss": settings.max_loss, "measured_loss": loss, "standard_error": error}
    return replace(model, exploration=chosen), evidence | lipschitz_bound(chosen, replay)


def exploring_bidder(model: Model, random: np.random.Generator) -> Bidder:
    def bid(state: State, profiles: Profiles, step: int) -> Floats:
        if not model.exploration.covers(step):
            return model.plan(state, profiles)
        planned = model.plan(state, profiles, draws=True)
        drawn, density = model.draw(state, planned, random.random(len(planned)))
        choice = Choice(np.exp(planned), np.exp(drawn), density)
        limited = within(choice, model.exploration.zone, 0.0, np.exp(state.plan.ceiling), ARRAYS)
        return np.asarray(np.log(limited.multiplier))

    return bid


def exploration_loss(
    model: Model, replay: CurveReplay, profiles: Profiles, calm: Floats
) -> tuple[float, float]:
    """The share of the actor's `calm` scores that exploring loses, and its standard error."""
    count = len(replay.episodes)
    rows = np.arange(max(count, _TRIAL_DAYS)) % count
    calm = calm[rows]
    explored = play(replay, exploring_bidder(model, np.random.default_rng(0)), profiles, rows).score
    optimum = replay.episodes.column("attainable_value")[rows]
    losses = (calm - explored) / optimum / ((calm / optimum).mean() + TINY)
    return float(losses.mean()), float(losses.std() / np.sqrt(len(losses)))


def lipschitz_bound(exploration: Exploration, replay: CurveReplay) -> dict[str, float]:
    """Mou et al.'s bound at γ = 1: ξ · (vM + (k3 + k4) · pM) · (k1 + k2) · ΔT.

    Value is a share of the optimum, money a share of the budget, and the action a log multiplier.
    Each constant is the largest in the episodes of `replay`.
    """
    episodes = replay.episodes
    budget, optimum = episodes.column("budget"), episodes.column("attainable_value")
    inside = np.flatnonzero(np.abs(SHIFTS) <= max(exploration.zone, SHIFTS[SHIFTS > 1e-9][0]))
    wins = replay.curves[:, :, inside, landscapes.WINS]
    # The curves hold both stages; the first lets auctions through in proportion to the wins.
    k1 = max(replay.volume_response, 0) * float(wins.max())
    slopes = np.diff(wins, axis=2) / np.diff(SHIFTS[inside])
    k2 = float((slopes - max(replay.volume_response, 0) * wins[:, :, 1:]).max())

    rows, nothing, nudge = np.arange(len(episodes)), np.zeros(len(episodes)), 0.01

    def best(left: Floats, spent: Floats) -> Floats:
        return replay.best_finish(rows, 0, left * budget, spent * budget, nothing) / optimum

    lefts = [np.full(len(rows), share) for share in (0.1, 0.5, 1.0)]
    k3 = max(float((best(x + nudge, nothing) - best(x, nothing)).max()) for x in lefts) / nudge
    k4 = max(float((best(x, nothing) - best(x, nothing + nudge)).max()) for x in lefts) / nudge
    largest_value = float((episodes.column("largest_value") / optimum).max())
    largest_price = float(np.minimum(episodes.column("largest_price") / budget, 1).max())
    slope = (largest_value + (k3 + k4) * largest_price) * (k1 + k2)
    window = exploration.last_step - exploration.first_step + 1
    return {
        "lipschitz_bound": exploration.zone * slope * window,
        "k1": k1,
        "k2": k2,
        "k3": k3,
        "k4": k4,
        "largest_value": largest_value,
        "largest_price": largest_price,
    }
