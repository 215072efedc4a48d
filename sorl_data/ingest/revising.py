"""Corrects stored impressions at a cost in proportion to the corrections.

A few corrected rows of a large file go to the table `revisions`, which the view `impressions`
applies. Once a day has enough of them, they are written into its files.
"""

from datetime import date
from pathlib import Path

import polars as pl

from sorl_data.ingest.editing import TableEdit
from sorl_data.ingest.staging import conformed

# Files are written again when that costs at most ten rows for each corrected one, or is about as
# cheap as a file of revisions. Both are chosen by hand.
_MAX_ROWS_PER_REVISION = 10
MAX_ROWS_ALWAYS_REWRITTEN = 1000


class DayRevisions:
    """The revisions of one day. With no table for them, files are always written again."""

    def __init__(self, edit: TableEdit, revisions: TableEdit | None, day: date | None) -> None:
        self._edit, self._revisions, self._day = edit, revisions, day
        self._count = 0
        self._latest: dict[str, pl.DataFrame] = {}
        if revisions and revisions.files[day]:
            rows = pl.concat(map(revisions.read, revisions.files[day])).sort("revised_by")
            self._count = rows.height
            latest = rows.unique(["file", "position"], keep="last")
            self._latest = {
                name: part for (name,), part in latest.partition_by("file", as_dict=True).items()
            }

    @property
    def revised_files(self) -> set[Path]:
        return {path for path in self._edit.files[self._day] if path.name in self._latest}

    def read(self, path: Path) -> pl.DataFrame:
        """A data file's rows as they now read, each in its place."""
        rows = self._edit.read(path)
        if (latest := self._latest.get(path.name)) is None:
            return rows
        places = pl.int_range(rows.height, eager=True)
        places.scatter(latest["position"], pl.int_range(latest.height, eager=True) + rows.height)
        return pl.concat([rows, conformed(latest, self._edit.table)])[places]

    def should_defer(self, paths: set[Path], corrections: int) -> bool:
        """Whether corrections to these stored files are better kept as revisions."""
        rows = sum(self._edit.files[self._day][path] for path in paths | self.revised_files)
        affordable = _MAX_ROWS_PER_REVISION * (corrections + self._count)
        return self._revisions is not None and rows > max(affordable, MAX_ROWS_ALWAYS_REWRITTEN)

    def defer(self, rows: pl.DataFrame) -> None:
        """Keeps corrected rows, with the `file` and `position` of those that they replace."""
        assert self._revisions is not None
        self._revisions.write(rows, self._day)

    def clear(self) -> None:
        """Drops the revisions. The caller writes `revised_files` again."""
        if self._revisions:
            self._revisions.drop(self._day, list(self._revisions.files[self._day]))
