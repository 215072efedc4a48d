"""The policies that need no gradients: the planner, and rules whose gains a search chooses."""

from itertools import product

import numpy as np

from sorl_data.bidding.actor import Planner
from sorl_data.bidding.network import Network, linear_actor
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State, log_multiplier_of
from sorl_data.learn.experience import Days
from sorl_data.replay.playing import play_varied
from sorl_data.support.arrays import TINY, Floats

_SEARCH_DAYS = 400


def fit_even_pacer(days: Days) -> Network:
    """Spreads the money left evenly over the steps left.

    The search is over how hard to chase the even rate, and how far to
    trust the day's and the recent spend.
    """
    trusts = (0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (0.0, 0.5), (0.0, 1.0), (0.3, 0.7)
    return _best(
        days,
        [
            linear_actor(
                even_gap=gain - 1, day_even_spend=1 - day, recent_even_spend=-recent
            ).over_planner()
            for gain, (day, recent) in product((0.7, 1.0, 1.5), trusts)
        ],
    )


def planner(_: Days) -> Planner:
    return Planner()


def fit_pid(days: Days) -> Network:
    """PID on the lead over an even schedule, as a change to the last multiplier."""
    return _best(
        days,
        [
            linear_actor(
                last_action=1, schedule_lead=i, last_pace=-p - d, recent_pace=d
            ).over_planner()
            for p, i, d in product((0.005, 0.015, 0.04, 0.1), (0.0, 0.05, 0.2, 0.6), (0.0, 0.02))
        ],
    )


def _best(days: Days, actors: list[Network]) -> Network:
    """Varied budgets and profiles keep the choice from resting on the luck of a few days."""
    rows, profiles, goal = days.varied(_SEARCH_DAYS, np.random.default_rng(0))
    each = np.tile(np.arange(_SEARCH_DAYS), len(actors))
    linear = np.repeat([actor.linear[:, 0] for actor in actors], _SEARCH_DAYS, axis=0)

    def all_at_once(state: State, profiles: Profiles, _: int) -> Floats:
        return log_multiplier_of((state.features * linear).sum(axis=1), state, profiles)

    played = play_varied(days.replay, all_at_once, rows[each], profiles.take(each), goal.take(each))
    scores = played.score.reshape(len(actors), _SEARCH_DAYS)
    return actors[int((scores / (scores.max(axis=0) + TINY)).mean(axis=1).argmax())]
