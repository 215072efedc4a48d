"""The lake's data files: written a day to a file with few rows in memory, and read back."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import date
from itertools import count
from pathlib import Path

import polars as pl

from sorl_data.contracts import Contract
from sorl_data.contracts.validation import DTYPES
from sorl_data.errors import SorlError
from sorl_data.lake.layout import fingerprint, is_intact
from sorl_data.lake.transactions import DataFile

ROWS_PER_FILE = 1_000_000
_BYTES_HELD = 400 << 20
# A number that loses nothing as a DOUBLE. 007 is not one, nor is an id of more than 15 digits.
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]\d\d?)?$"


class Stage:
    def __init__(
        self,
        folder: Path,
        table: Contract,
        ingest_id: int,
        on_write: Callable[[DataFile, pl.DataFrame], None] = lambda file, rows: None,
    ) -> None:
        self._folder = folder
        self._names = (f"{table.name}-{ingest_id:06d}-{number:05d}" for number in count())
        self._on_write = on_write
        self._schema = stored_schema(table)
        self._held: dict[date | None, list[pl.DataFrame]] = defaultdict(list)
        self._bytes_held: dict[date | None, float] = defaultdict(float)
        self._written: list[DataFile] = []

    def add(self, rows: pl.DataFrame, day: date | None = None) -> None:
        if rows.is_empty():
            return
        self._held[day].append(_conformed(rows, self._schema))
        # Polars counts the letters of a text, but not the 16 bytes that point to them.
        self._bytes_held[day] += rows.estimated_size() + 16 * rows.height * rows.dtypes.count(
            pl.String()
        )
        if sum(part.height for part in self._held[day]) >= ROWS_PER_FILE:
            self._write(day)
        while sum(self._bytes_held.values()) > _BYTES_HELD:
            self._write(max(self._bytes_held, key=lambda day: self._bytes_held[day]))

    def flush(self) -> list[DataFile]:
        """Writes what is held, and returns the files written since the last flush."""
        for day in list(self._held):
            self._write(day)
        written, self._written = self._written, []
        return written

    def _write(self, day: date | None) -> None:
        rows = pl.concat(self._held.pop(day))
        del self._bytes_held[day]
        unnamed = self._folder / "unnamed"
        rows.write_parquet(unnamed, compression="snappy")
        path = unnamed.rename(self._folder / f"{next(self._names)}-{fingerprint(unnamed)}.parquet")
        self._written.append(DataFile(path, day, rows.height))
        self._on_write(self._written[-1], rows)


def stored_schema(table: Contract) -> dict[str, pl.DataType]:
    """The columns in a data file. Delta keeps the day in the folder's name."""
    return {
        name: DTYPES[column.type]
        for name, column in table.columns.items()
        if not (table.by_day and name == "day")
    }


def context_kinds(rows: pl.DataFrame, table: Contract, known: Mapping[str, str]) -> dict[str, str]:
    """Whether each context column stored as text holds `number`s or `text`, given `rows` too."""
    kinds = dict(known)
    for name in table.context if table.context_type == "text" else ():
        if kinds.get(name) != "text" and (values := rows[name].drop_nulls().unique()).len():
            kinds[name] = "number" if values.str.contains(_PLAIN_NUMBER).all() else "text"
    return kinds


def read_stored(path: Path, table: Contract, columns: list[str] | None = None) -> pl.DataFrame:
    """A data file, checked first: damage that was copied to a new file could not be told."""
    if not is_intact(path):
        raise SorlError(
            f"The lake's file {path} is missing or damaged. Restore it from a backup, or ingest "
            "the logs into a new workspace."
        )
    rows = pl.read_parquet(path, columns=columns, glob=False, hive_partitioning=False)
    return rows if columns else _conformed(rows, stored_schema(table))


def _conformed(rows: pl.DataFrame, schema: dict[str, pl.DataType]) -> pl.DataFrame:
    return rows.select(
        pl.col(name).cast(dtype) if name in rows else pl.lit(None, dtype).alias(name)
        for name, dtype in schema.items()
    )
