"""What each of a campaign's days would have spent and won at any one multiplier."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sorl_data.replay import landscapes
from sorl_data.replay.window import Window
from sorl_data.support.arrays import TINY, Floats, Ints

# In logs from each day's best multiplier: 1% apart there, and reaching 400-fold either way.
_SHIFTS = 0.6 * np.sinh(np.linspace(-3, 3, 361))
_KNOTS = np.arange(len(_SHIFTS), dtype=np.float64)
_SATURATED = 0.999


@dataclass(frozen=True)
class Frontier:
    """The tables are (days, knots), with endless money. A position is a knot, or between two."""

    spend: Floats
    value: Floats

    @classmethod
    def of(cls, window: Window, episodes: pl.DataFrame) -> "Frontier":
        parts = []
        for replay in window.replays(episodes):
            knots = replay.best_multipliers()[:, None] * np.exp(_SHIFTS)
            parts.append(replay.curves(knots).sum(axis=1, dtype=np.float64))
        # Each starts from nothing, so that a tiny budget buys its part of the cheapest auctions.
        days = np.maximum.accumulate(np.concatenate(parts), axis=1) * (_KNOTS > 0)[:, None]
        return cls(days[..., landscapes.SPEND], days[..., landscapes.VALUE])

    def at_spend(self, spend: Floats | float) -> Floats:
        """Each day's position where it spends that much."""
        wanted = np.broadcast_to(spend, len(self.spend))
        return _last_crossing(wanted[:, None] - self.spend)

    def at_cost(self, max_cost_per_value: float) -> Floats:
        """Each day's last position at which a unit of value costs no more than that."""
        return _last_crossing(max_cost_per_value * self.value - self.spend)

    @property
    def saturation(self) -> Floats:
        """Each day's first position that wins all that there is. A higher bid only pays more."""
        all_won = self.value >= _SATURATED * self.value[:, -1:]
        return np.asarray(all_won.argmax(axis=1), dtype=np.float64)

    def outcome(self, position: Floats) -> tuple[Floats, Floats]:
        """Each day's spend and value."""
        spend, value = (
            np.array([np.interp(at, _KNOTS, day) for at, day in zip(position, table, strict=True)])
            for table in (self.spend, self.value)
        )
        return spend, value

    @staticmethod
    def log_multiplier(position: Floats) -> Floats:
        """Less that of the day's best multiplier."""
        return np.interp(position, _KNOTS, _SHIFTS)

    @staticmethod
    def moved(position: Floats, log_factor: float) -> Floats:
        """The positions of multipliers that are `exp(log_factor)` times as high."""
        return np.interp(Frontier.log_multiplier(position) + log_factor, _SHIFTS, _KNOTS)


def _last_crossing(room: Floats) -> Floats:
    """In each row, the last position with `room` of 0 or more, which the first knot always has."""
    rows = np.arange(len(room))
    last: Ints = room.shape[1] - 1 - (room[:, ::-1] >= 0).argmax(axis=1)
    here, beyond = room[rows, last], room[rows, np.minimum(last + 1, room.shape[1] - 1)]
    return np.asarray(last + (beyond < 0) * here / (np.abs(here - beyond) + TINY))
