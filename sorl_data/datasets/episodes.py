"""Campaign-days with their logged steps, as arrays."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from sorl_data.bidding.goal import Goal
from sorl_data.bidding.history import MEAN_PRICE, MULTIPLIER, StepStats
from sorl_data.bidding.profiles import Profiles
from sorl_data.datasets.catalog import read_steps
from sorl_data.datasets.schedules import open_shares
from sorl_data.support.arrays import Flags, Floats, Ints

_LOGGED_COLUMNS = ("action", *StepStats._fields[1:])


@dataclass(frozen=True)
class Episodes:
    """Campaign-days with their logged steps. Arrays have a row for each row of `table`."""

    table: pl.DataFrame
    logged: Floats
    """(episodes, steps, StepStats). The multiplier is NaN where the log does not show it."""
    behaviour: Floats
    """(episodes, steps): the logged multiplier before exploration."""
    explored: Flags
    _columns: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def steps(self) -> int:
        return int(self.logged.shape[1])

    def column(self, name: str) -> Floats:
        """A column of the `episodes` table, with 0 for null."""
        if name not in self._columns:
            numbers = self.table[name].cast(pl.Float64).fill_null(0)
            self._columns[name] = numbers.to_numpy(writable=True)
        return self._columns[name]

    @property
    def goal(self) -> Goal:
        return Goal._make(map(self.column, Goal._fields))

    @property
    def weekday(self) -> Ints:
        """From 0 for Monday."""
        return self.table["day"].dt.weekday().to_numpy().astype(np.int64) - 1

    @property
    def open_share(self) -> Floats:
        """(episodes, steps): how much of each step lies within the campaign's hours."""
        return open_shares(self.table, self.steps)

    def of_day(self, profiles: Profiles) -> Profiles:
        """A profile for each episode, made that of its weekday and its hours."""
        return profiles.on(self.weekday).within(self.open_share.T)

    def take(self, rows: Ints) -> "Episodes":
        return Episodes(
            self.table[rows], self.logged[rows], self.behaviour[rows], self.explored[rows]
        )


def load_episodes(table: pl.DataFrame, steps: int) -> Episodes:
    """The logged steps of these rows of a catalog."""
    transitions = read_steps(table, ("step", *_LOGGED_COLUMNS, "behaviour_action", "density"))
    place = transitions["row"].to_numpy(), transitions["step"].to_numpy()
    logged = np.zeros((len(table), steps, len(_LOGGED_COLUMNS)))
    logged[..., [MULTIPLIER, MEAN_PRICE]] = np.nan
    logged[place] = transitions.select(pl.col(_LOGGED_COLUMNS).cast(pl.Float64)).to_numpy()
    behaviour = np.full((len(table), steps), np.nan)
    behaviour[place] = transitions["behaviour_action"].to_numpy()
    explored = np.zeros((len(table), steps), dtype=np.bool_)
    explored[place] = transitions["density"].is_not_null().to_numpy()
    return Episodes(table.with_columns(other_bidding=False), logged, behaviour, explored)
