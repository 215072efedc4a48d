"""The virtual auction system: logged auctions, bid on again."""

from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np

from sorl_data.core.arrays import Floats, Ints
from sorl_data.core.history import MULTIPLIER, SPEND, VALUE_WON, WINS
from sorl_data.replay import landscapes
from sorl_data.replay.episodes import Episodes
from sorl_data.replay.landscapes import (
    Arrivals,
    Landscapes,
    limit_to_money,
    unlimited_curves,
    unlimited_outcomes,
)

# A replayed step is a StepStats row and two more columns.
CONVERSIONS = 7
COVERED_VALUE = 8
"""The value won, with whatever lies above the logged and explored range taken at its worst."""


class Replay(Protocol):
    @property
    def episodes(self) -> Episodes: ...

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        """What each of `rows`, which may repeat, wins in this step of its episode."""


def step_stats(logged: Floats, multiplier: Floats, won: Floats) -> Floats:
    """Logged steps with another multiplier, and its outcome `won`, in place of their own."""
    stats = np.empty((len(logged), COVERED_VALUE + 1))
    stats[:, :CONVERSIONS] = logged
    stats[:, MULTIPLIER] = multiplier
    stats[:, WINS] = won[:, landscapes.WINS]
    stats[:, SPEND] = won[:, landscapes.SPEND]
    stats[:, VALUE_WON] = stats[:, COVERED_VALUE] = won[:, landscapes.VALUE]
    stats[:, CONVERSIONS] = won[:, landscapes.CONVERSIONS]
    return stats


class ExactReplay:
    def __init__(
        self, episodes: Episodes, land: Landscapes, arrivals: Callable[[], Arrivals]
    ) -> None:
        self.episodes = episodes
        self._land = land
        self._arrivals = cache(arrivals)

    def outcomes(
        self, rows: Ints, steps: Ints | int, multiplier: Floats, money_left: Floats | None = None
    ) -> Floats:
        """Wins, spend, value and conversions; with no `money_left`, as if money were endless."""
        places = rows * self.episodes.steps + steps
        won = unlimited_outcomes(self._land, places, multiplier)
        if money_left is not None:
            limit_to_money(won, self._land, self._arrivals(), places, multiplier, money_left)
        return won

    def curves(self, row: int, steps: Ints, multipliers: Floats) -> Floats:
        """(steps, multipliers, [WINS, SPEND, VALUE]) of one episode. The multipliers rise."""
        return unlimited_curves(self._land, row * self.episodes.steps + steps, multipliers)

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        won = self.outcomes(rows, step, multiplier, money_left)
        return step_stats(self.episodes.logged[rows, step], multiplier, won)
