"""Fitted Q evaluation: a second opinion, from what really happened.

It learns each policy's Q from logged transitions alone, so a response that the replay gets wrong
cannot mislead it; the replay only shapes the reward. Q is linear in features that are quadratic
in the action, which lets the fixed point be solved for directly.
"""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from sorl_data.bidding.network import Network
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import ACTION_LIMIT
from sorl_data.learn.experience import Days, Transitions, logged_transitions
from sorl_data.replay.curves import CurveReplay
from sorl_data.support.arrays import Floats, Ints

# Chosen by hand. The horizon is about five steps, and the ridge only keeps the system solvable.
_FOLDS = 6
_DISCOUNT = 0.8
_RIDGE = 1e-5


Served = tuple[Network, Profiles]
"""An actor, and the profile that it reads in each episode."""


def second_opinion(
    candidate: Served, champion: Served, replay: CurveReplay, confidence: float
) -> dict[str, Any]:
    """The candidate's gain as a share of the optimum, with a jackknife interval over episodes."""
    known = (candidate[1].known > 0) & (champion[1].known > 0)
    known &= replay.episodes.column("other_bidding") == 0
    explored = np.flatnonzero(replay.episodes.explored.any(axis=1) & known)
    if len(explored) < _FOLDS:
        finding = "too few explored campaign-days: other logs cannot show what other bids would do"
        return {"mean": None, "low": None, "high": None, "finding": finding}
    folds = [explored[fold::_FOLDS] for fold in range(_FOLDS)]
    mean, *without = (
        _values(*candidate, replay, folds) - _values(*champion, replay, folds)
    ).tolist()
    margin = float(stdtrit(_FOLDS - 1, confidence) * np.sqrt((_FOLDS - 1) * np.var(without)))
    low, high = mean - margin, mean + margin
    finding = f"on logged transitions the gain is {mean:+.2%} ({low:+.2%} to {high:+.2%})"
    return {"mean": mean, "low": low, "high": high, "finding": finding}


def _values(actor: Network, profiles: Profiles, replay: CurveReplay, folds: list[Ints]) -> Floats:
    """The actor's value from all the folds, then from all but each."""
    parts = [logged_transitions(Days(replay.take(f), profiles.take(f)), True) for f in folds]
    subsets = [parts, *(parts[:i] + parts[i + 1 :] for i in range(len(parts)))]
    return np.array([fitted_value(actor, Transitions.join(subset)) for subset in subsets])


def fitted_value(actor: Network, logged: Transitions) -> float:
    """The actor's mean reward per step, which is minus its loss as a share of the optimum."""
    if len(logged.action) == 0:
        return 0.0
    state, next_state = (
        np.pad(s, [(0, 0), (1, 0)], constant_values=1) for s in (logged.state, logged.next_state)
    )
    # Actions are measured from the actor's own, so Q(s, actor(s)) is the first block alone.
    shift = logged.action[:, None] - actor(logged.state).clip(-ACTION_LIMIT, ACTION_LIMIT)
    now = np.column_stack([state, state * shift, shift**2])
    later = np.zeros_like(now)
    later[:, : state.shape[1]] = next_state * (1 - logged.done)[:, None]
    system = now.T @ (now - _DISCOUNT * later) + _RIDGE * len(now) * np.eye(now.shape[1])
    weights = np.linalg.solve(system, now.T @ logged.reward)
    return float((1 - _DISCOUNT) * (state @ weights[: state.shape[1]]).mean())
