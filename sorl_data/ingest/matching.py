"""When two rows are the same row."""

from dataclasses import dataclass

import polars as pl

from sorl_data.contracts import Contract
from sorl_data.ingest.staging import stored_schema

PLACE = ["_file", "_row"]
_ORIGIN = ["ingest_id", "line"]


@dataclass(frozen=True)
class Matches:
    settled: pl.DataFrame
    """The places of rows to leave out: repeats, and both sides of each revision."""
    revised: pl.DataFrame
    """Changed rows, with the `ingest_id` and `line` of the rows that they replace."""


class Identity:
    """A row is known by its key; or, if its id is empty, by everything but its late columns.

    Rows without an id may be equal and still distinct, so they pair off one to one: three equal
    rows delivered on top of two stored ones add one.
    """

    def __init__(self, table: Contract, match_without_id: bool) -> None:
        stored = stored_schema(table)
        self._id = table.id
        self._match_without_id = match_without_id
        self._content = [column.name for column in table.inputs if column.name in stored]
        self._lasting = [
            name for name in self._content if name not in (*table.late, *table.context)
        ]
        self.key = [name for name in table.key if name in stored]

    def needs_more_than_key(self, keys: pl.DataFrame) -> bool:
        return self._id is not None and keys[self._id].has_nulls()

    def hashes(self, rows: pl.DataFrame) -> pl.Series:
        """Equal for rows that may be the same row. Good within one process only."""
        hashes = rows.select(self.key).hash_rows()
        if self._id is None or not self.needs_more_than_key(rows):
            return hashes
        return hashes.zip_with(rows[self._id].is_not_null(), rows.select(self._lasting).hash_rows())

    def match(self, new: pl.DataFrame, stored: pl.DataFrame) -> Matches:
        has_id = pl.col(self._id).is_not_null() if self._id else pl.lit(True)
        keyed = new.filter(has_id).sort("line")
        is_last = keyed.select(pl.struct(self.key).is_last_distinct()).to_series()
        rounds = [self._pairs(keyed.filter(is_last), stored.filter(has_id), self.key)]
        if self._id and self._match_without_id:
            new, stored = new.filter(~has_id), stored.filter(~has_id)
            # Equal rows pair off first, so that a late outcome lands on a row that lacks it.
            for columns in (self._content, self._lasting):
                pairs = self._pairs(
                    _numbered(new, columns), _numbered(stored, columns), [*columns, "_nth"]
                )
                new = new.join(pairs, PLACE, "anti")
                stored = stored.join(pairs.select(_of_stored(PLACE)), PLACE, "anti")
                rounds.append(pairs)
        pairs = pl.concat(rounds)
        changed = pairs.filter("_changed")
        repeats = keyed.filter(~is_last).select(PLACE)
        return Matches(
            pl.concat([repeats, pairs.select(PLACE), changed.select(_of_stored(PLACE))]),
            changed.select(*self._content, *_of_stored(_ORIGIN), revised_by="ingest_id"),
        )

    def _pairs(self, new: pl.DataFrame, stored: pl.DataFrame, on: list[str]) -> pl.DataFrame:
        differences = [
            pl.col(name).ne_missing(pl.col(f"{name} stored"))
            for name in self._content
            if name not in on
        ]
        return new.join(stored, on, nulls_equal=True, suffix=" stored").select(
            *self._content,
            *PLACE,
            "ingest_id",
            *(f"{name} stored" for name in PLACE + _ORIGIN),
            _changed=pl.any_horizontal(False, *differences),
        )


def _numbered(rows: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    return rows.sort(_ORIGIN).with_columns(_nth=pl.int_range(pl.len()).over(columns))


def _of_stored(names: list[str]) -> list[pl.Expr]:
    return [pl.col(f"{name} stored").alias(name) for name in names]
