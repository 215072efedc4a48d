"""When two rows are the same row."""

from dataclasses import dataclass

import polars as pl

from sorl_data.contracts import Contract
from sorl_data.ingest.staging import stored_schema

PLACE = ["_file", "_row"]
_ORIGIN = ["ingest_id", "line"]


@dataclass(frozen=True)
class Matches:
    repeats: pl.DataFrame
    """The place and `ingest_id` of each new row that repeats one, and if it `_changed` it."""
    revised: pl.DataFrame
    """Changed rows as they end up, with the place, `ingest_id` and `line` that they first had."""


class Identity:
    """A row is known by its key; or, if its id is empty, by all but its late and context columns.

    Rows without an id may be equal and still distinct, so they pair off one to one: three equal
    rows delivered on top of two stored ones add one.
    """

    def __init__(self, table: Contract) -> None:
        stored = stored_schema(table)
        self._id = table.id
        self._content = [column.name for column in table.inputs if column.name in stored]
        changing = {*table.late, *table.context}
        self._lasting = [name for name in self._content if name not in changing]
        self.key = [name for name in table.key if name in stored]
        self.has_id = pl.col(table.id).is_not_null() if table.id else pl.repeat(True, pl.len())

    def needs_more_than_key(self, keys: pl.DataFrame) -> bool:
        return self._id is not None and keys[self._id].has_nulls()

    def hashes(self, rows: pl.DataFrame) -> pl.Series:
        """Equal for rows that may be the same row. Good within one process only."""
        hashes = rows.select(self.key).hash_rows()
        if self._id is None or not self.needs_more_than_key(rows):
            return hashes
        return hashes.zip_with(rows[self._id].is_not_null(), rows.select(self._lasting).hash_rows())

    def last_of_each_delivery(self, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Splits rows, in their order, into those that count and `repeats` of a later one."""
        counts = ~self.has_id | pl.struct(*self.key, "ingest_id").is_last_distinct()
        mask = new.select(counts).to_series()
        return new.filter(mask), new.filter(~mask).select(*PLACE, "ingest_id", _changed=False)

    def match(self, new: pl.DataFrame, stored: pl.DataFrame) -> Matches:
        """Gives what the deliveries in `new` would, were they merged one after the other."""
        new, early = self.last_of_each_delivery(new.sort(*_ORIGIN, *PLACE))
        rounds = [self._by_key(new.filter(self.has_id), stored.filter(self.has_id))]
        known = stored.filter(~self.has_id)
        for delivery in new.filter(~self.has_id).partition_by("ingest_id"):
            known, matches = self._pair_off(delivery, known)
            rounds += matches
        revised = pl.concat(matches.revised.select(new.columns) for matches in rounds)
        return Matches(
            pl.concat([early, *(matches.repeats for matches in rounds)]),
            revised.unique(PLACE, keep="last"),
        )

    def _by_key(self, new: pl.DataFrame, stored: pl.DataFrame) -> Matches:
        """Compares each new row with the version of its key that came just before it."""
        number = pl.col("_number")
        versions = pl.concat([stored, new]).with_row_index("_number")
        versions = versions.with_columns(_first=number.min().over(self.key))
        before = number.shift().over("_first")
        versions = versions.with_columns(_before=before).with_columns(
            *(pl.col(name).gather("_first").alias(f"{name} stored") for name in PLACE + _ORIGIN)
        )
        differences = [
            pl.col(name).ne_missing(pl.col(name).gather("_before"))
            for name in self._content
            if name not in self.key
        ]
        versions = versions.with_columns(_changed=pl.any_horizontal(False, *differences))
        return _matches(versions.slice(stored.height).drop_nulls("_before"))

    def _pair_off(
        self, new: pl.DataFrame, known: pl.DataFrame
    ) -> tuple[pl.DataFrame, list[Matches]]:
        """Matches one delivery's rows without an id. Returns the rows known after it too."""
        free, rounds = known.filter(pl.col("_hash").is_in(new["_hash"].implode())), []
        # Equal rows pair off first, so that a late outcome lands on a row that lacks it.
        for columns, changed in ((self._content, False), (self._lasting, True)):
            on = [*columns, "_nth"]
            others = _numbered(free, columns).select(
                *on, *(pl.col(name).alias(f"{name} stored") for name in PLACE + _ORIGIN)
            )
            pairs = _numbered(new, columns).join(others, on, nulls_equal=True)
            new = new.join(pairs, PLACE, "anti")
            free = free.join(pairs.select(_of_stored(PLACE)), PLACE, "anti")
            rounds.append(_matches(pairs.with_columns(_changed=changed)))
        revised = rounds[-1].revised.select(known.columns)
        if revised.height:
            known = known.join(revised, PLACE, "anti")
        return pl.concat([known, revised, new]), rounds


def _matches(pairs: pl.DataFrame) -> Matches:
    revised = pairs.filter("_changed").with_columns(
        _of_stored(PLACE + _ORIGIN), revised_by="ingest_id"
    )
    return Matches(pairs.select(*PLACE, "ingest_id", "_changed"), revised)


def _numbered(rows: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    return rows.sort(_ORIGIN).with_columns(_nth=pl.int_range(pl.len()).over(columns))


def _of_stored(names: list[str]) -> list[pl.Expr]:
    return [pl.col(f"{name} stored").alias(name) for name in names]
