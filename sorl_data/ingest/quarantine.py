"""A file's bad rows: counted and explained."""

from collections import Counter

import polars as pl

from sorl_data.ingest.readers.escapes import ESCAPE_ADVICE, ESCAPED
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.rows import Rows
from sorl_data.ingest.totals import TOTALS
from sorl_data.settings.ingest import IngestSettings

# A file that starts with this many rows, all bad, is being read the wrong way.
_ROWS_BEFORE_GIVING_UP = 100_000
_ADVICE = {
    "is not a time": "A mapping file can give the column's format, or the origin that it counts "
    "seconds from. --date-order gives the order of a date, and --log-timezone the zone that an "
    "abbreviation such as EST belongs to.",
    "is not in 1971": "If it counts seconds from some start, give that start as the column's "
    'origin in a mapping file, such as origin = "2026-03-02T00:00:00Z".',
    "has rounded it": "Export the ids as text or as integers.",
    ESCAPED: ESCAPE_ADVICE,
    "is not a date": "A mapping file can give the column's format, and --date-order its order.",
    "slot is not": "slot is a position from 1. If yours names a placement, write in a mapping file "
    'slot = { sql = "NULL" } and impression_id = { from = ["impression_id", "slot"] }.',
    "SQL for": "TRY_CAST gives NULL where a cast fails.",
    "is not a number": "--decimal gives the decimal mark, and --null another word for empty.",
    "is not true or false": "A mapping file can translate the column's values.",
}


class Faults:
    def __init__(self, settings: IngestSettings, max_bad_share: float | None) -> None:
        self.rows_read = self.filtered = 0
        self._allowed_share = settings.max_bad_share if max_bad_share is None else max_bad_share
        self._in_repeated_hour = 0
        self._causes: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    @property
    def bad_rows(self) -> int:
        return self._causes.total()

    def count(self, rows: Rows) -> None:
        self.rows_read += rows.good.height + rows.bad.height + rows.filtered
        self.filtered += rows.filtered
        self._in_repeated_hour += rows.in_repeated_hour
        self.count_bad(rows.bad)
        if self.bad_rows == self.rows_read >= _ROWS_BEFORE_GIVING_UP and (why := self.refusal()):
            raise RefusedError(why)

    def count_bad(self, bad: pl.DataFrame) -> None:
        if bad.is_empty():
            return
        cause = pl.col("reason").str.split(": ").list.first().alias("cause")
        causes = bad.group_by(cause, maintain_order=True).agg(pl.len(), pl.first("line", "reason"))
        for name, rows, line, reason in causes.iter_rows():
            self._causes[name] += rows
            self._examples.setdefault(name, f"line {line}: {reason}")

    def refusal(self) -> str | None:
        """Why the file is refused, if too many of its rows are bad."""
        # A spreadsheet's totals say nothing against the rows above them.
        faulty = self.bad_rows - self._causes[TOTALS]
        taken = self.rows_read - self.filtered
        if not faulty or faulty / taken <= self._allowed_share:
            return None
        summary = (
            f"{self.bad_rows:,} of {taken:,} rows are bad, more than max_bad_share "
            f"({self._allowed_share:g}) allows: {self._commonest_causes()}."
        )
        return " ".join([summary, *self._advice()])

    def notes(self) -> list[str]:
        notes = [f"Bad rows: {self._commonest_causes()}.", *self._advice()] if self.bad_rows else []
        if self.filtered == self.rows_read > 0:
            notes.append("No row meets the mapping's where.")
        if self._in_repeated_hour:
            notes.append(
                f"{self._in_repeated_hour:,} times have no offset and fall in the hour that the "
                "clocks repeat; they are read as its first occurrence."
            )
        return notes

    def _advice(self) -> list[str]:
        commonest = self._causes.most_common(1)[0][0]
        return [text for cause, text in _ADVICE.items() if cause in commonest]

    def _commonest_causes(self) -> str:
        return "; ".join(
            self._examples[cause] + (f" (and {rows - 1:,} like it)" if rows > 1 else "")
            for cause, rows in self._causes.most_common(3)
        )
