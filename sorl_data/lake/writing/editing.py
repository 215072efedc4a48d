"""A table while a transaction changes it."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from pathlib import Path

import polars as pl
from pyarrow import parquet

from sorl_data.contracts import Contract, contract
from sorl_data.contracts.tables import NA
from sorl_data.lake.batches import filled_columns
from sorl_data.lake.transactions import DataFile, Transaction
from sorl_data.lake.writing import staging
from sorl_data.lake.writing.staging import Stage, read_stored

logger = logging.getLogger(__name__)

# This many files of a day, of one order of size, are written again as one. So a row is rewritten
# at most once for each power of ten, and a day has a few dozen small files at most.
FILES_PER_COMPACTION = 10
# A number that loses nothing as a DOUBLE. 007 is not one, nor is an id of more than 15 digits.
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]\d\d?)?$"


class TableEdit:
    """The files that a table is to have: stored ones that it keeps, and staged ones."""

    def __init__(self, writing: Transaction, table: str, ingest_id: int) -> None:
        self._writing = writing
        self._before = before = writing.before(table)
        self.files: dict[date | None, dict[Path, int]] = defaultdict(dict)
        """The rows of each file of each day."""
        for day, paths in before.files_by_day.items():
            self.files[day] = {path: before.rows[path] for path in paths}
        stored = contract(table).with_context(before.stored_columns)
        self._stage = Stage(writing.staging, stored, f"{table}-{ingest_id:06d}", self._note)
        self._kinds = dict(before.kinds)
        self._format = stored.since

    @property
    def table(self) -> Contract:
        return self._stage.table

    @property
    def added(self) -> list[DataFile]:
        return [
            DataFile(path, day, rows)
            for day, files in self.files.items()
            for path, rows in files.items()
            if path not in self._before.rows
        ]

    def write(self, rows: pl.DataFrame, day: date | None = None) -> None:
        """Adds rows, and any context columns that they bring. `files` has them after `flush`."""
        self._stage.write(rows.rename(self.widen(rows.columns)), day)

    def adopt(self, file: DataFile) -> None:
        """Adds a file that is staged elsewhere: as it is, unless it spells a column differently."""
        spellings = self.widen(parquet.read_schema(file.path).names)
        if all(old == new for old, new in spellings.items()):
            self._stage.adopt(file)
        else:
            self.write(pl.read_parquet(file.path.read_bytes()), file.day)

    def widen(self, names: Iterable[str]) -> dict[str, str]:
        """Adds those of `names` that are new context columns. Returns how each is to be spelt."""
        prefix, known = self.table.context_prefix, self.table.columns
        new = [name for name in names if prefix and name.startswith(prefix) and name not in known]
        if not new:
            return {}
        # To Delta and DuckDB, x_Age and x_age are one column. It keeps its first spelling.
        spellings = {name.lower(): name for name in self.table.context}
        renames = {name: spellings.setdefault(name.lower(), name) for name in new}
        self._stage.table = contract(self.table.name).with_context(spellings.values())
        return renames

    def flush(self) -> list[DataFile]:
        """Writes what is held, and returns the files written since the last flush."""
        return self._stage.flush()

    def read(self, path: Path) -> pl.DataFrame:
        return read_stored(path, self.table)

    def drop(self, day: date | None, paths: Iterable[Path]) -> None:
        for path in paths:
            del self.files[day][path]

    def compact(self, day: date | None) -> None:
        """Merges the day's small files.

        Rows keep their `ingest_id` and `line`, and earlier versions keep the old files.
        """
        for size in range(round(math.log10(staging.ROWS_PER_FILE))):
            alike = [
                path
                for path, rows in self.files[day].items()
                if int(math.log10(rows)) == size and rows < staging.LARGE_ROWS
            ]
            if len(alike) >= FILES_PER_COMPACTION:
                for path in alike:
                    self.write(self.read(path), day)
                self.drop(day, alike)
                self.flush()

    def finish(self) -> None:
        """Hands the table's change to the transaction."""
        kept = {path for files in self.files.values() for path in files}
        added, removed = self.added, [path for path in self._before.rows if path not in kept]
        if added or removed:
            self._writing.change(self.table, added, removed, self._kinds, self._format)

    def _note(self, file: DataFile) -> None:
        self.files[file.day][file.path] = file.rows
        columns = self.table.columns
        filled = [name for name in dict.fromkeys(filled_columns(file.path)) if name in columns]
        self._format = max([self._format, *(columns[name].since for name in filled)])
        context = self.table.context if self.table.context_type == "text" else []
        if texts := [name for name in filled if name in context]:
            scan = pl.scan_parquet(file.path, glob=False, hive_partitioning=False)
            for cells in scan.select(texts).collect():
                self._note_kind(cells)

    def _note_kind(self, cells: pl.Series) -> None:
        kind = self._kinds.get(cells.name)
        if kind == "text" or (values := cells.filter(cells != NA).unique()).is_empty():
            return
        words = values.filter(~values.str.contains(_PLAIN_NUMBER))
        self._kinds[cells.name] = "text" if len(words) else "number"
        if kind and len(words):
            logger.warning(
                f"{cells.name} has held numbers, and reads as text from now on: "
                f"it holds {words[0][:60]!r}."
            )
