"""The lake's data files: written a day to a file with few rows in memory, and read back."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import count
from pathlib import Path
from typing import TypeVar

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from sorl_data.contracts import AUCTION_TABLES, Contract
from sorl_data.contracts.dtypes import DTYPES
from sorl_data.errors import SorlError
from sorl_data.lake.batches import BATCH_ROWS
from sorl_data.lake.layout import fingerprint, is_intact
from sorl_data.lake.transactions import DataFile
from sorl_data.storage.cache import fetched
from sorl_data.storage.parquet import as_arrow, write_parquet
from sorl_data.support.zones import local_days

# Both chosen by hand, so that an ingest of any size stays under 1 GB.
ROWS_PER_FILE = 1_000_000
_BYTES_HELD = 200 << 20
# Chosen by hand. This many rows, several megabytes, are worth a data file of their own.
LARGE_ROWS = 250_000
_ROWS_SAMPLED = 20_000

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
Span = tuple[datetime, datetime]


class Stage:
    """Writes rows to files in `folder` whose names start with `prefix`."""

    def __init__(
        self,
        folder: Path,
        table: Contract,
        prefix: str,
        on_write: Callable[[DataFile], None] = lambda file: None,
    ) -> None:
        self.table = table
        """It may gain context columns while rows are held."""
        self._folder = folder
        self._names = (f"{prefix}-{number:05d}" for number in count())
        self._on_write = on_write
        self._held: dict[date | None, list[pl.DataFrame]] = defaultdict(list)
        self._bytes_held: dict[date | None, float] = defaultdict(float)
        self._written: list[DataFile] = []

    def write(self, rows: pl.DataFrame, day: date | None = None) -> None:
        if rows.is_empty():
            return
        self._held[day].append(conformed(rows, self.table))
        # Polars counts the letters of a text, but not the 16 bytes that point to them.
        self._bytes_held[day] += rows.estimated_size() + 16 * rows.height * rows.dtypes.count(
            pl.String()
        )
        if sum(part.height for part in self._held[day]) >= ROWS_PER_FILE:
            self._write_held(day)
        while sum(self._bytes_held.values()) > _BYTES_HELD:
            self._write_held(max(self._bytes_held, key=lambda day: self._bytes_held[day]))

    def adopt(self, file: DataFile) -> None:
        """Takes over a file that another `Stage` wrote."""
        self._place(file, file.path.stem.rpartition("-")[2])

    def flush(self) -> list[DataFile]:
        """Writes what is held, and returns the files written since the last flush."""
        for day in list(self._held):
            self._write_held(day)
        written, self._written = self._written, []
        return written

    def _write_held(self, day: date | None) -> None:
        rows = conformed(pl.concat(self._held.pop(day), how="diagonal"), self.table)
        del self._bytes_held[day]
        if self.table.name in AUCTION_TABLES:  # Most logs leave most columns empty.
            rows = rows[[c.name for c in rows if c.count() or c.name in self.table.key]]
        unnamed = self._folder / "unnamed"
        _write(unnamed, rows)
        self._place(DataFile(unnamed, day, rows.height), fingerprint(unnamed))

    def _place(self, file: DataFile, digest: str) -> None:
        path = self._folder / f"{next(self._names)}-{digest}.parquet"
        shutil.move(file.path, path)  # The workspace's scratch folder may be on another disk.
        self._written.append(DataFile(path, file.day, file.rows))
        self._on_write(self._written[-1])


def _write(path: Path, rows: pl.DataFrame) -> None:
    texts = [column for column in rows if column.dtype == pl.String and column.count()]
    samples = (text.slice(rows.height // 2, _ROWS_SAMPLED) for text in texts)
    write_parquet(
        path,
        as_arrow(rows),
        coded=[text.name for text in samples if text.n_unique() <= len(text) // 2],
        rising=[name for name, kind in rows.schema.items() if kind in (pl.Int64, pl.Datetime)],
        row_group_size=BATCH_ROWS,
        compression="snappy",
        # The range of a text costs as much as writing it, and in a log it rules nothing out.
        write_statistics=list({*rows.columns} - {text.name for text in texts}),
    )


def by_day(
    rows: pl.DataFrame, table: Contract, zone: str
) -> Iterator[tuple[date | None, pl.DataFrame]]:
    """Splits rows by their `day`, or else by the day of their `ts`."""
    if rows.is_empty():
        return
    if not table.by_day:
        yield None, rows
        return
    if "day" not in rows:
        first, last = local_days(pl.Series(span(rows)), zone)
        if first == last:
            yield first, rows
            return
        rows = rows.with_columns(day=local_days(rows["ts"], zone))
    for (day,), part in rows.partition_by("day", as_dict=True).items():
        yield day, part


def span(rows: pl.DataFrame) -> Span:
    """The first and the last `ts`."""
    first, last = rows.select(first=pl.col("ts").min(), last=pl.col("ts").max()).row(0)
    return first, last


def stored_schema(table: Contract) -> dict[str, pl.DataType]:
    """The columns in a data file. Delta keeps the day in the folder's name."""
    return {
        name: DTYPES[column.type]
        for name, column in table.columns.items()
        if not (table.by_day and name == "day")
    }


def read_stored(path: Path, table: Contract, columns: Collection[str] = ()) -> pl.DataFrame:
    """A data file, checked first: damage that was copied to a new file could not be told."""
    if not is_intact(path):
        raise SorlError(
            f"The lake's file {path} is missing or damaged. Restore it from a backup, or ingest "
            "the logs into a new workspace."
        )
    rows = conformed(pl.scan_parquet(path, glob=False, hive_partitioning=False), table)
    return rows.select(columns or pl.all()).collect()


def conformed(rows: Frame, table: Contract) -> Frame:
    """The rows with the columns and types of the table's data files."""
    schema, given = stored_schema(table), rows.collect_schema()
    if list(given.items()) == list(schema.items()):
        return rows
    return rows.select(
        pl.col(name).cast(dtype) if name in given else pl.lit(None, dtype).alias(name)
        for name, dtype in schema.items()
    )


def lies_apart(path: Path, first: datetime, last: datetime) -> bool:
    """Whether the file's footer shows that it has no `ts` from `first` to `last`."""
    with suppress(OSError, pa.ArrowException):  # Damage is reported when the file is read.
        footer = parquet.read_metadata(fetched(path))
        column = footer.schema.names.index("ts")
        groups = map(footer.row_group, range(footer.num_row_groups))
        spans = [group.column(column).statistics for group in groups]
        return all(span.max < first or span.min > last for span in spans)
    return False
