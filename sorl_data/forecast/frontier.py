"""What each of a campaign's days would have spent and won at any one multiplier."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sorl_data.replay import landscapes
from sorl_data.replay.equilibrium import goal_in_log, settle
from sorl_data.replay.repricing import multipliers_in
from sorl_data.replay.shared_day import SharedDay
from sorl_data.replay.window import Window
from sorl_data.support.arrays import TINY, Floats, Ints

# In logs from each day's best multiplier: 1% apart there, and reaching 400-fold either way.
_SHIFTS = 0.6 * np.sinh(np.linspace(-3, 3, 361))
_KNOTS = np.arange(len(_SHIFTS), dtype=np.float64)
_SATURATED = 0.999
_ANSWERED_SHIFTS, _ROUNDS_FROM_NEARBY = np.array([0.1, 0.25, 0.5, 1.0, 2.0]), 20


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
        totals = np.concatenate(parts)
        for row in np.flatnonzero(episodes["shared"]).tolist():
            totals[row] *= _with_rivals_answering(window, episodes[row])
        # Each starts from nothing, so that a tiny budget buys its part of the cheapest auctions.
        days = np.maximum.accumulate(totals, axis=1) * (_KNOTS > 0)[:, None]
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


def _with_rivals_answering(window: Window, episode: pl.DataFrame) -> Floats:
    """(knots, 3): the factor on an episode's outcomes once our other campaigns have answered.

    When it bids more, they pay more and win less, and move their own bids to meet their terms.
    """
    day = SharedDay.load(episode, window.steps, window.prices, window.shading)
    others = window.on([episode["day"][0]]).filter(
        "shared", pl.col("campaign_id") != episode["campaign_id"][0]
    )
    (own,), seats, goal = (
        day.seats_of(episode),
        day.seats_of(others),
        goal_in_log(others, window.steps)[0],
    )
    settled, factors = multipliers_in(day, window.settled(window.shading)), {0.0: np.ones(3)}
    for direction in (-1, 1):
        held, answered = settled.copy(), settled.copy()
        for shift in direction * _ANSWERED_SHIFTS:
            held[own] = answered[own] = settled[own] * np.exp(shift)
            answered, totals = settle(day, answered, seats, goal, _ROUNDS_FROM_NEARBY)
            before = day.play(held)[own, :3]
            factors[shift] = np.divide(totals[own, :3], before, out=np.ones(3), where=before > 0)
    shifts = sorted(factors)
    columns = np.array([factors[shift] for shift in shifts]).T
    return np.column_stack([np.interp(_SHIFTS, shifts, column) for column in columns])


def _last_crossing(room: Floats) -> Floats:
    """In each row, the last position with `room` of 0 or more, which the first knot always has."""
    rows = np.arange(len(room))
    last: Ints = room.shape[1] - 1 - (room[:, ::-1] >= 0).argmax(axis=1)
    here, beyond = room[rows, last], room[rows, np.minimum(last + 1, room.shape[1] - 1)]
    return np.asarray(last + (beyond < 0) * here / (np.abs(here - beyond) + TINY))
