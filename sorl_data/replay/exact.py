"""The virtual auction system: logged auctions, bid on again."""

from typing import Protocol

import numpy as np
import polars as pl

from sorl_data.bidding.history import MULTIPLIER, SPEND, VALUE_WON, WINS
from sorl_data.bidding.shading import Segments, Shading
from sorl_data.datasets.auctions import Auctions, parts_of
from sorl_data.datasets.episodes import Episodes, load_episodes
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.replay import landscapes
from sorl_data.replay.drawn_prices import load_auctions
from sorl_data.replay.landscapes import Landscapes, Scales
from sorl_data.replay.shaded_bids import apply_shading
from sorl_data.support.arrays import TINY, Flags, Floats, Ints

# A replayed step is a StepStats row and two more columns.
CONVERSIONS = 7
COVERED_VALUE = 8
"""The value won, with whatever lies above the logged and explored range taken at its worst."""

# Shading raises the best log multiplier by about 0.4, and by 3 where a few auctions hold the value.
_SHADED_SHIFTS = np.array([0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0])
# Logged steps whose log multipliers must move by more than this were bid by another rule.
_SAME_BIDDING = 0.1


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
    def __init__(self, episodes: Episodes, land: Landscapes) -> None:
        self.episodes = episodes
        self._land = land
        self.shaded: Flags = land.bidding.points_per_log[:: episodes.steps] > 0
        """Whether each episode's first-price bids are shaded."""

    @classmethod
    def load(
        cls,
        table: pl.DataFrame,
        steps: int,
        prices: PriceModel | None = None,
        shading: Shading | None = None,
    ) -> "ExactReplay":
        """Replays a batch of a catalog's rows, with unknown prices drawn from `prices`."""
        auctions = load_auctions(table, steps, prices, shading.segments if shading else Segments())
        return cls.of(load_episodes(table, steps), auctions, shading)

    @classmethod
    def of(cls, episodes: Episodes, auctions: Auctions, shading: Shading | None) -> "ExactReplay":
        table, steps = episodes.table, episodes.steps
        bidding = apply_shading(table, steps, auctions, shading)
        episode = np.repeat(np.arange(len(table)), table["auctions"].to_numpy())
        sizes = np.bincount(episode * steps + auctions.step, minlength=len(table) * steps)
        episodes = _in_own_multipliers(episodes, auctions, bidding.points_per_log[::steps] > 0)
        land = Landscapes.of(np.concatenate([[0], sizes.cumsum()]), auctions, bidding)
        return cls(episodes, land)

    def outcomes(
        self, rows: Ints, steps: Ints | int, multiplier: Floats, money_left: Floats | None = None
    ) -> Floats:
        """Wins, spend, value and conversions; with no `money_left`, as if money were endless."""
        left = (
            np.full(len(rows), np.inf) if money_left is None else np.array(money_left, np.float64)
        )
        places = rows * self.episodes.steps + steps
        return landscapes.outcomes(self._land, places, np.array(multiplier, np.float64), left)

    def fill_curves(
        self,
        rows: Ints,
        steps: Ints,
        multipliers: Floats,
        scales: tuple[Scales, Scales],
        curves: Scales,
    ) -> None:
        """`landscapes.fill_curves`, for these (rows, steps)."""
        places = rows[:, None] * self.episodes.steps + steps
        landscapes.fill_curves(self._land, places, multipliers, *scales, curves)

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        won = self.outcomes(rows, step, multiplier, money_left)
        return step_stats(self.episodes.logged[rows, step], multiplier, won)

    def best_multipliers(self) -> Floats:
        """Each episode's `optimal_multiplier` or, if shaded, the one that spends as much."""
        best, steps = self.episodes.column("optimal_multiplier").copy(), self.episodes.steps
        for row in np.flatnonzero(self.shaded).tolist():
            multipliers = (best[row] * np.exp(_SHADED_SHIFTS)).repeat(steps)
            every_step = np.arange(len(multipliers)) % steps
            won = self.outcomes(np.full(len(multipliers), row), every_step, multipliers)
            spend = won[:, landscapes.SPEND].reshape(-1, steps).sum(axis=1)
            wanted = min(self.episodes.column("optimal_spend")[row], 0.99 * spend[-1])
            best[row] *= np.exp(np.interp(wanted, spend, _SHADED_SHIFTS))
        return best


def _in_own_multipliers(episodes: Episodes, auctions: Auctions, shaded: Flags) -> Episodes:
    """Restates the logged multipliers where the log and the replay turn them into bids differently.

    They are scaled until they win as many auctions in the replay as they did in the log.
    """
    scale = np.ones(len(episodes))
    differs = (shaded | (episodes.column("bids_shaded") > 0)) & (episodes.column("wins") > 0)
    for row, part in enumerate(parts_of(episodes.table)):
        if differs[row]:
            logged = episodes.logged[row, auctions.step[part], MULTIPLIER] + TINY
            needed = auctions.multiplier_to_win[part] / logged
            last = int(min(episodes.column("wins")[row], np.isfinite(needed).sum())) - 1
            scale[row] = np.partition(needed, last)[last] if last >= 0 else 1.0
    other = np.abs(np.log(scale + TINY)) > _SAME_BIDDING
    logged, behaviour = episodes.logged.copy(), episodes.behaviour * scale[:, None]
    logged[..., MULTIPLIER] *= scale[:, None]
    table = episodes.table.with_columns(other_bidding=other)
    return Episodes(table, logged, behaviour, episodes.explored)
