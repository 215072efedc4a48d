"""Merges one file's rows into a table, a day at a time.

Most deliveries repeat nothing. Sorting 8-byte hashes of the keys proves that, and the staged
files are then committed as they are. Only rows whose hashes collide are compared in full, a
bucket at a time, and only the files that lose a row are written again.
"""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from sorl_data.contracts import Contract, contract
from sorl_data.ingest.matching import Identity
from sorl_data.ingest.staging import Stage, context_kinds, read_stored
from sorl_data.lake import snapshot
from sorl_data.lake.transactions import DataFile, Transaction
from sorl_data.workspace import Workspace

ROWS_PER_BUCKET = 1_000_000
HASHES_SORTED_AT_ONCE = 30_000_000


@dataclass
class Merged:
    stored: int = 0
    duplicates: int = 0
    replaced: int = 0
    days: set[date | None] = field(default_factory=set)
    """The days whose files changed."""


class Merge:
    def __init__(
        self, workspace: Workspace, writing: Transaction, table: Contract, ingest_id: int
    ) -> None:
        self._stored = snapshot(workspace, table.name)
        self._table = contract(table.name).with_context(
            [*self._stored.stored_columns, *table.columns]
        )
        self._kinds = dict(self._stored.kinds)
        self._writing = writing
        self._ingest_id = ingest_id
        self._zone = workspace.settings.timezone
        self._identity = Identity(self._table, workspace.settings.ingest.match_rows_without_id)
        self._stage = Stage(writing.staging, self._table, ingest_id, self._note_keys)
        self._times: dict[date | None, list[datetime]] = defaultdict(list)

    def add(self, rows: pl.DataFrame) -> None:
        for day, part in self._by_day(
            rows.with_columns(ingest_id=pl.lit(self._ingest_id, pl.Int64))
        ):
            self._stage.add(part, day)

    def finish(self) -> Merged:
        """Hands the table's change to the transaction."""
        staged: dict[date | None, list[DataFile]] = defaultdict(list)
        for file in self._stage.flush():
            staged[file.day].append(file)
        merged = Merged()
        add: list[DataFile] = []
        remove: list[Path] = []
        for day, files in staged.items():
            new = [file.path for file in files]
            old = [
                path for path in self._stored.files_by_day.get(day, []) if self._meets(path, day)
            ]
            dropped, replaced = self._settle(day, new, old)
            for path, rows in dropped.items():
                if not rows.all():
                    self._stage.add(self._read(path).filter(~rows), day)
            added = [file for file in files if file.path not in dropped] + self._stage.flush()
            add += added
            remove += [path for path in old if path in dropped]
            duplicates = sum(int(dropped[path].sum()) for path in new if path in dropped)
            merged.stored += sum(file.rows for file in files) - duplicates
            merged.duplicates += duplicates
            merged.replaced += replaced
            if added:
                merged.days.add(day)
        self._writing.change(self._table, add, remove, self._kinds)
        return merged

    def _by_day(self, rows: pl.DataFrame) -> Iterator[tuple[date | None, pl.DataFrame]]:
        if not self._table.by_day or rows.is_empty():
            yield None, rows
            return
        if "day" not in rows:
            first, last = (time.astimezone(ZoneInfo(self._zone)).date() for time in _span(rows))
            if first == last:
                yield first, rows
                return
            rows = rows.with_columns(day=pl.col("ts").dt.convert_time_zone(self._zone).dt.date())
        for (day,), part in rows.partition_by("day", as_dict=True).items():
            yield day, part

    def _note_keys(self, file: DataFile, rows: pl.DataFrame) -> None:
        self._identity.hashes(rows).to_numpy().tofile(self._hashes_path(file.path))
        self._kinds = context_kinds(rows, self._table, self._kinds)
        if "ts" in rows:
            self._times[file.day] += _span(rows)

    def _meets(self, path: Path, day: date | None) -> bool:
        """Hashes the stored file's keys, unless its times lie apart from those delivered."""
        if (times := self._times.get(day)) and _lies_apart(path, min(times), max(times)):
            return False
        keys = read_stored(path, self._table, self._identity.key)
        if self._identity.needs_more_than_key(keys):
            keys = self._read(path)
        self._identity.hashes(keys).to_numpy().tofile(self._hashes_path(path))
        return True

    def _settle(
        self, day: date | None, new: list[Path], old: list[Path]
    ) -> tuple[dict[Path, NDArray[np.bool_]], int]:
        """Stages the revised rows. Returns the rows to drop from each file, and the revisions."""
        paths = new + old
        suspects = _colliding([self._hashes_path(path) for path in paths])
        count = sum(int(np.count_nonzero(mask)) for mask in suspects)
        if not count:
            return {}, 0
        buckets = math.ceil(count / ROWS_PER_BUCKET)
        folder = self._writing.staging / "buckets"
        for index, (path, mask) in enumerate(zip(paths, suspects, strict=True)):
            if not mask.any():
                continue
            bucket = np.fromfile(self._hashes_path(path), np.uint64) % np.uint64(buckets)
            rows = self._read(path).with_row_index("_row").with_columns(_file=index, _bucket=bucket)
            for (number,), part in rows.filter(mask).partition_by("_bucket", as_dict=True).items():
                (folder / str(number)).mkdir(parents=True, exist_ok=True)
                part.write_ipc(folder / str(number) / str(index), compression="lz4")

        dropped: dict[Path, NDArray[np.bool_]] = {}
        replaced = 0
        for bucket_folder in sorted(folder.iterdir()):
            rows = pl.concat(pl.read_ipc(part.read_bytes()) for part in bucket_folder.iterdir())
            shutil.rmtree(bucket_folder)
            is_new = pl.col("_file") < len(new)
            matches = self._identity.match(rows.filter(is_new), rows.filter(~is_new))
            for (index,), part in matches.settled.partition_by("_file", as_dict=True).items():
                mask = dropped.setdefault(paths[index], np.zeros_like(suspects[index]))
                mask[part["_row"].to_numpy()] = True
            self._stage.add(matches.revised.sort("ingest_id", "line"), day)
            replaced += matches.revised.height
        return dropped, replaced

    def _read(self, path: Path) -> pl.DataFrame:
        return read_stored(path, self._table)

    def _hashes_path(self, path: Path) -> Path:
        return self._writing.staging / f"{path.stem}.hashes"


def _colliding(files: list[Path]) -> list[NDArray[np.bool_]]:
    """For each file of hashes, those that occur more than once in all the files."""
    masks = [np.zeros(file.stat().st_size // 8, np.bool_) for file in files]
    passes = math.ceil(sum(map(len, masks)) / HASHES_SORTED_AT_ONCE)

    def shares(number: int) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.intp] | slice]]:
        for file in files:
            hashes = np.fromfile(file, np.uint64)
            where = (
                np.flatnonzero(hashes % np.uint64(passes) == number) if passes > 1 else slice(None)
            )
            yield hashes[where], where

    for number in range(passes):
        ordered = np.concatenate([hashes for hashes, _ in shares(number)])
        ordered.sort()
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if repeated.size:
            for mask, (hashes, where) in zip(masks, shares(number), strict=True):
                # Sorted first, the look-ups walk through memory in order.
                order = np.argsort(hashes)
                nearest = np.searchsorted(repeated[:-1], hashes[order])
                found = np.empty(hashes.size, np.bool_)
                found[order] = repeated[nearest] == hashes[order]
                mask[where] = found
    return masks


def _lies_apart(path: Path, first: datetime, last: datetime) -> bool:
    """Looks at the footer alone, so that an hourly file does not read its whole day."""
    with suppress(OSError, pa.ArrowException):  # Damage is reported when the file is read.
        footer = parquet.read_metadata(path)
        column = footer.schema.names.index("ts")
        groups = map(footer.row_group, range(footer.num_row_groups))
        spans = [group.column(column).statistics for group in groups]
        return all(span.max < first or span.min > last for span in spans)
    return False


def _span(rows: pl.DataFrame) -> tuple[datetime, datetime]:
    first, last = rows.select(first=pl.col("ts").min(), last=pl.col("ts").max()).row(0)
    return first, last
