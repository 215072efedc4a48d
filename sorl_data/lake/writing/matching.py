"""When two rows are the same row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import polars as pl

from sorl_data.contracts import Contract
from sorl_data.lake.writing.staging import stored_schema

PLACE = ["_file", "_row"]
_ORIGIN = ["ingest_id", "line"]


def hashed(columns: Iterable[str]) -> pl.Expr:
    """Good within one process. Hashing a struct of the columns takes several times as long."""
    hashes = (pl.col(name).hash(seed) for seed, name in enumerate(columns, 1))
    return reduce(lambda first, second: first.xor(second), hashes).alias("_hash")


@dataclass(frozen=True)
class Scope:
    """What a delivery's rows speak for. Where they say nothing, a stored value stays."""

    unstated: frozenset[str]
    """Our columns in which an empty cell of theirs says nothing."""
    context: frozenset[str]
    """The user's own columns that they have."""
    last_row_wins: bool
    """Whether a row replaces any earlier one of the delivery that has its key."""


@dataclass(frozen=True)
class Matches:
    repeats: pl.DataFrame
    """The place and `ingest_id` of each new row that repeats one, and if it `_changed` it."""
    revised: pl.DataFrame
    """Changed rows as they end up, with the place, `ingest_id` and `line` that they first had."""


class Identity:
    """A row is known by its key; or, if its id is empty, by all but its late and context columns.

    Such rows may be alike and still distinct, so they pair off one to one: three equal rows
    delivered on top of two stored ones add one.
    """

    def __init__(self, table: Contract, scopes: Mapping[int, Scope]) -> None:
        """`scopes` has each new delivery's, by its `ingest_id`."""
        stored = stored_schema(table)
        self._table, self._scopes = table, scopes
        self._content = [column.name for column in table.inputs if column.name in stored]
        changing = {*table.late, *table.context}
        self._lasting = [name for name in self._content if name not in changing]
        self.key = [name for name in table.key if name in stored]
        self.has_id = pl.col(table.id).is_not_null() if table.id else pl.repeat(True, pl.len())
        unstated = {name for scope in scopes.values() for name in scope.unstated}
        self.likeness = [name for name in self._lasting if name not in unstated]
        """The columns in which a row without an id equals any that it may repeat."""

    def without_own_repeats(self, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Splits rows, in their order, into those that count and `repeats` within a delivery."""
        if new["_hash"].n_unique() == new.height:
            return new, new.clear().select(*PLACE, "ingest_id", _changed=False)
        last_wins = [number for number, each in self._scopes.items() if each.last_row_wins]
        is_last = (
            pl.when(pl.col("ingest_id").is_in(last_wins))
            .then(pl.struct(*self.key, "ingest_id").is_last_distinct())
            .otherwise(
                pl.struct(*self.key, *self._table.told_apart_by, "ingest_id").is_last_distinct()
            )
        )
        counts = new.select(~self.has_id | is_last).to_series()
        return new.filter(counts), new.filter(~counts).select(*PLACE, "ingest_id", _changed=False)

    def match(
        self, new: pl.DataFrame, known: pl.DataFrame, apart: Mapping[int, list[int]]
    ) -> Matches:
        """Merges the deliveries in `new` one after the other.

        `apart` lists for each the ingests that its rows without an id do not repeat.
        """
        new, own = self.without_own_repeats(new.sort(*_ORIGIN, *PLACE))
        repeats, revised, known = [own], [new.clear()], known.sort(*_ORIGIN, *PLACE)
        for (number,), rows in new.group_by("ingest_id", maintain_order=True):
            may_repeat = self.has_id | ~pl.col("ingest_id").is_in(apart.get(number, []))
            is_free = pl.col("_hash").is_in(rows["_hash"].implode()) & may_repeat
            free, untouched = known.filter(is_free), [known.filter(~is_free)]
            for eligible, columns in self._rounds(number):
                ours, theirs = _pairs(rows, free, eligible, columns)
                if ours.len():
                    after, changed = self._corrected(rows[ours], free[theirs], number)
                    repeats.append(rows[ours].select(*PLACE, "ingest_id", _changed=changed))
                    revised.append(after.filter(changed))
                    untouched += [revised[-1], free[theirs].filter(~changed)]
                    rows, free = _without(rows, ours), _without(free, theirs)
            known = pl.concat([*untouched, free, rows])
        return Matches(pl.concat(repeats), pl.concat(revised).unique(PLACE, keep="last"))

    def _rounds(self, number: int) -> list[tuple[pl.Expr, list[str]]]:
        """The closest rows pair off first, so that a late outcome lands on a row that lacks it."""
        table, lacking = self._table, self._lacking(number)
        rounds = [(self.has_id, [*self.key, *table.told_apart_by])] * bool(table.told_apart_by)
        if table.id:
            rounds += [(~self.has_id, self._content), (~self.has_id, self._lasting)]
        stated = [
            (rows, [name for name in names if name in self.key or name not in lacking])
            for rows, names in rounds
        ]
        return [*stated, (self.has_id, self.key)]

    def _lacking(self, number: int) -> set[str]:
        scope = self._scopes[number]
        return {*self._table.context} - scope.context | scope.unstated

    def _corrected(
        self, new: pl.DataFrame, old: pl.DataFrame, number: int
    ) -> tuple[pl.DataFrame, pl.Series]:
        """The old rows as the new ones leave them, and which of them that changes."""
        lacking, kept = self._lacking(number), []
        for column in map(self._table.columns.__getitem__, self._content):
            if column.name in lacking:
                cell = pl.col(column.name)
                given = cell.ne_missing(pl.sql_expr(column.default or "NULL"))
                kept.append(
                    pl.when(given).then(cell).otherwise(old[column.name]).alias(column.name)
                )
        after = new.with_columns(*kept, *old[PLACE + _ORIGIN], revised_by="ingest_id")
        differences = (after[name].ne_missing(old[name]) for name in self._content)
        return after, reduce(lambda first, second: first | second, differences)


def _pairs(
    new: pl.DataFrame, known: pl.DataFrame, eligible: pl.Expr, columns: list[str]
) -> tuple[pl.Series, pl.Series]:
    """The positions of the n-th new and the n-th known row that are equal in `columns`."""
    ours, theirs = (rows.with_row_index("_at").filter(eligible) for rows in (new, known))
    if ours.is_empty() or theirs.is_empty():
        return ours["_at"].clear(), theirs["_at"].clear()
    numbered = [pl.col("_at", *columns), pl.int_range(pl.len()).over(hashed(columns)).alias("_nth")]
    pairs = ours.select(numbered).join(
        theirs.select(numbered), [*columns, "_nth"], nulls_equal=True
    )
    return pairs["_at"], pairs["_at_right"]


def _without(rows: pl.DataFrame, positions: pl.Series) -> pl.DataFrame:
    return rows.filter(pl.repeat(True, rows.height, eager=True).scatter(positions.sort(), False))
