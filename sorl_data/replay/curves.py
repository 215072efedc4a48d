"""Each step's outcome as a curve in the multiplier, for training.

Training replays a day thousands of times. Curves make that cost the same at any traffic, and
smooth the steps of a thin one. Nothing is ever scored on them: the gate replays the auctions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.bidding.goal import objective
from sorl_data.bidding.history import AUCTIONS, MULTIPLIER, VALUE_OFFERED, StepStats
from sorl_data.bidding.spend_table import PARTS_OF_DAY, part_of_day
from sorl_data.datasets.episodes import Episodes
from sorl_data.replay import landscapes
from sorl_data.replay.corrected import CorrectedReplay, within_reach
from sorl_data.replay.exact import step_stats
from sorl_data.support.arrays import TINY, Floats, Ints, NamedArrays
from sorl_data.support.compiled import compiled

SHIFTS = 0.8 * np.sinh(np.linspace(-2.7, 2.7, 73))
"""The knots, in logs from the episode's best multiplier: 6% apart there, wider further out."""
KNOTS = np.arange(len(SHIFTS), dtype=np.float64)

_objective = compiled(objective)


@dataclass(frozen=True)
class CurveReplay:
    episodes: Episodes
    logged: Floats
    """As `episodes.logged`, with stand-ins for the steps after the money ran out."""
    log_centre: Floats
    curves: NDArray[np.float32]
    """(episodes, steps, knots, [WINS, SPEND, VALUE]), with endless money."""
    volume_response: float

    @classmethod
    def of(cls, replay: CorrectedReplay) -> "CurveReplay":
        episodes = replay.episodes
        # Single precision drops the last bits, which differ with the order of a parallel sum.
        centre = replay.best_multipliers().astype(np.float32).astype(np.float64)
        log_centre = np.log(centre + TINY)
        return cls(
            episodes,
            replay.logged.astype(np.float32).astype(np.float64),
            log_centre,
            replay.curves(np.exp(log_centre[:, None] + SHIFTS)),
            replay.response.volume,
        )

    def take(self, rows: Ints) -> "CurveReplay":
        parts = self.logged[rows], self.log_centre[rows], self.curves[rows]
        return CurveReplay(self.episodes.take(rows), *parts, self.volume_response)

    def to_rows(self) -> pl.DataFrame:
        """A row for each episode, with all but its row of the catalog."""
        episodes = self.episodes
        arrays: NamedArrays = {
            "curves": self.curves,
            "logged": self.logged,
            "own_logged": episodes.logged,
            "behaviour": episodes.behaviour,
            "explored": episodes.explored,
        }
        flat = {name: array.reshape(len(episodes), -1) for name, array in arrays.items()}
        columns = pl.DataFrame(flat | {"log_centre": self.log_centre})
        return columns.with_columns(episodes.table["other_bidding"])

    @classmethod
    def from_rows(
        cls, catalog: pl.DataFrame, rows: pl.DataFrame, volume_response: float
    ) -> "CurveReplay":
        """The inverse of `to_rows`."""

        def array(name: str, *shape: int) -> NDArray[Any]:
            flat = np.concatenate([chunk.to_numpy() for chunk in rows[name].get_chunks()])
            return flat.reshape(len(rows), -1, *shape)

        stats = len(StepStats._fields)
        table = catalog.with_columns(rows["other_bidding"])
        return cls(
            Episodes(table, array("own_logged", stats), array("behaviour"), array("explored")),
            array("logged", stats),
            rows["log_centre"].to_numpy(writable=True),
            array("curves", len(SHIFTS), 3),
            volume_response,
        )

    def outcomes(self, rows: Ints, step: int | slice, log_multiplier: Floats) -> Floats:
        """(rows, [WINS, SPEND, VALUE]); for a slice of steps, those come between the two."""
        position = np.interp(log_multiplier - self.log_centre[rows], SHIFTS, KNOTS)
        knot = np.minimum(position.astype(np.int64), len(SHIFTS) - 2)
        low, high = self.curves[rows, step, knot], self.curves[rows, step, knot + 1]
        return np.asarray(low + ((position - knot) * (high - low).T).T)

    def all_day(self, log_multiplier: Floats) -> Floats:
        """`outcomes` of every step, at one multiplier for each episode."""
        return self.outcomes(np.arange(len(log_multiplier)), slice(None), log_multiplier)

    def seen(self, rows: Ints, step: Ints | int, multiplier: Floats) -> Floats:
        """The logged steps, with as many auctions as this multiplier would have been shown."""
        logged = self.logged[rows, step]
        shift = np.log(multiplier / (np.nan_to_num(logged[..., MULTIPLIER]) + TINY))
        reach = np.exp(self.volume_response * within_reach(shift))
        logged[..., AUCTIONS] *= reach
        logged[..., VALUE_OFFERED] *= reach
        return np.asarray(logged)

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        won = np.zeros((len(rows), 4))
        won[:, :3] = self.outcomes(rows, step, np.log(multiplier))
        won *= np.minimum(money_left / (won[:, landscapes.SPEND] + TINY), 1)[:, None]
        return step_stats(self.seen(rows, step, multiplier), multiplier, won)

    @cached_property
    def ahead(self) -> Floats:
        """(episodes, steps + 1, knots, 3): the outcome of holding a multiplier from a step on."""
        episodes, steps, *shape = self.curves.shape
        ahead = np.zeros((episodes, steps + 1, *shape))
        for step in reversed(range(steps)):
            np.add(ahead[:, step + 1], self.curves[:, step], out=ahead[:, step])
        return ahead

    def best_finish(
        self, rows: Ints, step: int, money_left: Floats, spent: Floats, won: Floats
    ) -> Floats:
        """The day's score if the best multiplier that keeps to its limits is held from `step`."""
        target = self.episodes.goal.max_cost_per_value[rows]
        return _best_finish(self.ahead, rows, step, money_left, spent, won, target)[0]

    @cached_property
    def by_part(self) -> Floats:
        """(episodes, parts of the day, knots, 3): the sums of the curves."""
        steps = self.episodes.steps
        parts = part_of_day(np.arange(steps), steps).astype(np.int64)
        sums = _sums_by_part(self.curves.reshape(*self.curves.shape[:2], -1), parts, PARTS_OF_DAY)
        return sums.reshape(*sums.shape[:2], -1, 3)

    @cached_property
    def whole_day(self) -> Floats:
        """`ahead` at step 0 alone, which is far smaller."""
        return np.asarray(self.by_part.sum(axis=1))

    def best_day(self, budget: Floats) -> tuple[Floats, Floats]:
        """The score of each episode's best multiplier in hindsight, and the log of that."""
        rows, nothing = np.arange(len(budget)), np.zeros(len(budget))
        ahead, target = self.whole_day[:, None], self.episodes.goal.max_cost_per_value[rows]
        score, position = _best_finish(ahead, rows, 0, budget, nothing, nothing, target)
        return score, self.log_centre + np.interp(position, KNOTS, SHIFTS)

    def held_finish(
        self, rows: Ints, step: int, log_multiplier: Floats, money_left: Floats
    ) -> tuple[Floats, Floats]:
        """The spend and value of holding a multiplier from `step` until the money runs out."""
        position = np.interp(log_multiplier - self.log_centre[rows], SHIFTS, KNOTS)
        return _held_finish(self.curves, rows, step, position, money_left)


@compiled
def _sums_by_part(curves: NDArray[np.float32], parts: Ints, count: int) -> Floats:
    sums = np.zeros((len(curves), count, curves.shape[2]))
    for row, step in np.ndindex(curves.shape[:2]):
        total, curve = sums[row, parts[step]], curves[row, step]
        for place in range(len(curve)):
            total[place] += curve[place]
    return sums


@compiled
def _best_finish(
    ahead: Floats, rows: Ints, step: int, left: Floats, spent: Floats, won: Floats, target: Floats
) -> tuple[Floats, Floats]:
    scores, positions = np.full(len(rows), -1.0), np.zeros(len(rows))
    for i, row in enumerate(rows):
        spend = value = 0.0
        for knot in range(ahead.shape[2]):
            cost = ahead[row, step, knot, landscapes.SPEND] - spend
            gain = ahead[row, step, knot, landscapes.VALUE] - value
            affordable = min((left[i] - spend) / cost, 1.0) if cost > 0 else 1.0
            share = affordable
            if target[i] > 0 and cost > target[i] * gain:
                slack = target[i] * (won[i] + value) - spent[i] - spend
                share = min(max(slack / (cost - target[i] * gain), 0.0), affordable)
            total = spent[i] + spend + share * cost
            score = _objective(won[i] + value + share * gain, total, target[i])
            if score > scores[i]:
                scores[i], positions[i] = score, knot - 1 + share
            if share < 1:
                break
            spend, value = spend + cost, value + gain
    return scores, positions


@compiled
def _held_finish(
    curves: NDArray[np.float32], rows: Ints, first: int, position: Floats, left: Floats
) -> tuple[Floats, Floats]:
    spend, value = np.zeros(len(rows)), np.zeros(len(rows))
    for i, row in enumerate(rows):
        knot = min(int(position[i]), curves.shape[2] - 2)
        upper = position[i] - knot
        for step in range(first, curves.shape[1]):
            low, high = curves[row, step, knot], curves[row, step, knot + 1]
            cost = (1 - upper) * low[landscapes.SPEND] + upper * high[landscapes.SPEND]
            gain = (1 - upper) * low[landscapes.VALUE] + upper * high[landscapes.VALUE]
            share = min((left[i] - spend[i]) / cost, 1.0) if cost > 0 else 1.0
            spend[i] += share * cost
            value[i] += share * gain
            if share < 1:
                break
    return spend, value
