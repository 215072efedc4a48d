"""Merges the rows of a batch of deliveries into a table, a day at a time.

Most deliveries repeat nothing. Sorting 8-byte hashes of their ids or keys proves that, and the
staged files are then committed as they are. Only rows whose hashes collide are compared in full,
a bucket at a time, and only the files that lose a row are written again.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.contracts import AUCTION_TABLES
from sorl_data.lake.transactions import DataFile, Transaction
from sorl_data.lake.writing.collisions import colliding
from sorl_data.lake.writing.editing import TableEdit
from sorl_data.lake.writing.matching import Identity, Scope, hashed
from sorl_data.lake.writing.overlaps import separate_logs
from sorl_data.lake.writing.retimed import ID, ids_repeat, note_ids
from sorl_data.lake.writing.staging import Span, by_day, lies_apart, read_stored, span
from sorl_data.storage.files import flush, make_folder, temporary_folder
from sorl_data.support.shards import in_threads

# Chosen by hand, so that an ingest of any size stays under 1 GB.
ROWS_PER_BUCKET = 1_000_000
_FILES_AT_ONCE = 2
_LOOK_ALIKES = (
    "Some rows without an impression_id equal stored ones, but its other rows of the same time do "
    "not. So it is taken for another server's log, and all its rows are kept."
)


@dataclass
class Merged:
    """What became of one delivery's rows."""

    stored: int = 0
    duplicates: int = 0
    replaced: int = 0
    days: set[date | None] = field(default_factory=set)
    """The days whose rows it changed."""
    notes: set[str] = field(default_factory=set)


class Merge:
    def __init__(self, writing: Transaction, edit: TableEdit, scopes: Mapping[int, Scope]) -> None:
        self._edit, self._scopes = edit, scopes
        self._folder = writing.staging
        self._settings = writing.workspace.settings
        self._delivered: dict[date | None, Counter[int]] = defaultdict(Counter)
        self._lacking_ids: set[date | None] = set()
        self.spans: dict[date | None, Span] = {}
        """The first and the last `ts` delivered for each day."""
        self.distinct_days: set[date] = set()
        """The days on which `finish` found that no id repeats."""

    def add(self, rows: pl.DataFrame) -> None:
        """Stages rows that have their `ingest_id`, in the order of delivery."""
        for day, part in by_day(rows, self._edit.table, self._settings.timezone):
            self._edit.write(part, day)

    def finish(self, auctions: Sequence[TableEdit] = ()) -> dict[int, Merged]:
        """Settles every staged repeat, and returns what became of each ingest's rows."""
        staged: dict[date | None, list[Path]] = defaultdict(list)
        files = self._edit.flush()
        threads = min(len(files), _FILES_AT_ONCE)
        for file, keys in zip(files, in_threads(self._keys_of, files, threads), strict=True):
            staged[file.day].append(file.path)
            self._note_staged(file.day, keys)
        merged: dict[int, Merged] = defaultdict(Merged)
        for day, new in staged.items():
            settled = self._settle(day, new, auctions)
            for ingest_id, rows in self._delivered[day].items():
                counts, duplicates = merged[ingest_id], settled.duplicates[ingest_id]
                counts.stored += rows - duplicates
                counts.duplicates += duplicates
                counts.replaced += settled.replaced[ingest_id]
                if rows > duplicates or settled.replaced[ingest_id]:
                    counts.days.add(day)
                if ingest_id in settled.apart:
                    counts.notes.add(_LOOK_ALIKES)
        return merged

    def _keys_of(self, file: DataFile) -> pl.DataFrame:
        # The commit needs it on the disk, and here the wait is spent on another file.
        flush(file.path)
        table = self._edit.table
        has_ids = table.name in AUCTION_TABLES
        names = [name for name in ("ingest_id", "ts") if name in table.columns] + ID * has_ids
        rows = pl.read_parquet(file.path, columns=names, glob=False, hive_partitioning=False)
        if has_ids:
            note_ids(file.path, rows, self._folder)
        return rows

    def _note_staged(self, day: date | None, rows: pl.DataFrame) -> None:
        for count, ingest_id in rows["ingest_id"].rle().struct.unnest().iter_rows():
            self._delivered[day][ingest_id] += count
        if "ts" in rows:
            times = [*self.spans.get(day, ()), *span(rows)]
            self.spans[day] = min(times), max(times)
        if self._edit.table.name in AUCTION_TABLES and rows["impression_id"].has_nulls():
            self._lacking_ids.add(day)

    def _settle(
        self, day: date | None, new: list[Path], auctions: Sequence[TableEdit]
    ) -> "_Settling":
        old = [path for path in self._edit.files[day] if path not in new and self._meets(path, day)]
        # Rows without an id are only ever matched with those of another delivery.
        others = bool(old) or len(self._delivered[day]) > 1
        without_id = others and day in self._lacking_ids
        without_id &= self._settings.ingest.match_rows_without_id
        scopes = {number: self._scopes[number] for number in self._delivered[day]}
        settling = _Settling(self._edit, scopes, day, new, old)
        # One search of a day's ids rules out both repeated keys and retimed rows.
        ids_tell = auctions and not old and not without_id
        if day and ids_tell and not ids_repeat(auctions, self._folder, day, self.spans[day]):
            self.distinct_days.add(day)
        else:
            with temporary_folder(self._folder) as folder:
                settling.run(folder, without_id)
        return settling

    def _meets(self, path: Path, day: date | None) -> bool:
        return day not in self.spans or not lies_apart(path, *self.spans[day])


class _Settling:
    """Takes the repeats out of one day's `new` files, and applies those that correct a row."""

    def __init__(
        self,
        edit: TableEdit,
        scopes: Mapping[int, Scope],
        day: date | None,
        new: list[Path],
        old: list[Path],
    ) -> None:
        self.duplicates: Counter[int] = Counter()
        self.replaced: Counter[int] = Counter()
        self.apart: dict[int, list[int]] = {}
        """The ingests whose rows without an id only look like those of others."""
        self._edit, self._day, self._scopes = edit, day, scopes
        self._identity = Identity(edit.table, scopes)
        self._paths, self._new = new + old, len(new)
        self._dropped: dict[Path, NDArray[np.bool_]] = {}

    def run(self, folder: Path, without_id: bool) -> None:
        is_new = pl.col("_file") < self._new
        for bucket in self._buckets(folder, without_id):
            rows = pl.concat(pl.read_ipc(part.read_bytes()) for part in bucket.iterdir())
            matches = self._identity.match(rows.filter(is_new), rows.filter(~is_new), self.apart)
            self._drop_repeats(matches.repeats)
            self._drop(matches.revised)
            self._edit.write(matches.revised.sort("ingest_id", "line"), self._day)
        for path, dropped in self._dropped.items():
            if not dropped.all():
                self._edit.write(self._edit.read(path).filter(~dropped), self._day)
        self._edit.drop(self._day, self._dropped)
        self._edit.flush()

    def _hashes(self, folder: Path, without_id: bool) -> list[Path]:
        """A file of each data file's hashes, which are equal for rows that may be the same row."""
        identity, files, samples = self._identity, [], []
        rows_in_all = sum(self._edit.files[self._day][path] for path in self._paths)
        is_sampled = pl.col("_hash") % math.ceil(rows_in_all / ROWS_PER_BUCKET) == 0
        for path in self._paths:
            row_hash = hashed(identity.key)
            if without_id:
                row_hash = (
                    pl.when(identity.has_id).then(row_hash).otherwise(hashed(identity.likeness))
                )
            columns = {*identity.key, "ingest_id", *identity.likeness * without_id}
            rows = read_stored(path, self._edit.table, columns).with_columns(_hash=row_hash)
            files.append(folder / f"{path.stem}.hashes")
            rows["_hash"].to_numpy().tofile(files[-1])
            if without_id:
                samples.append(
                    rows.filter(~identity.has_id, is_sampled)["ingest_id", "ts", "_hash"]
                )
        if samples:
            self.apart = separate_logs(pl.concat(samples), self._scopes)
        return files

    def _buckets(self, folder: Path, without_id: bool) -> list[Path]:
        """Writes the rows that may be repeats to folders, with rows of equal hash in the same."""
        suspects = colliding(hashes := self._hashes(folder, without_id))
        count = math.ceil(sum(int(np.count_nonzero(mask)) for mask in suspects) / ROWS_PER_BUCKET)
        buckets: set[Path] = set()
        for index, (path, mask) in enumerate(zip(self._paths, suspects, strict=True)):
            if not mask.any():
                continue
            rows = self._edit.read(path).with_row_index("_row")
            rows = rows.with_columns(_file=index, _hash=np.fromfile(hashes[index], np.uint64))
            rows = rows.filter(mask).filter(self._identity.has_id | without_id)
            if index < self._new:  # Millions of rows with one key would not fit in a bucket.
                rows, repeats = self._identity.without_own_repeats(rows)
                self._drop_repeats(repeats)
            for (number,), part in rows.group_by(pl.col("_hash").mod(count).alias("_bucket")):
                buckets.add(bucket := make_folder(folder / str(number)))
                part.write_ipc(bucket / str(index), compression="lz4")
        return sorted(buckets)

    def _drop_repeats(self, repeats: pl.DataFrame) -> None:
        self._drop(repeats)
        counts = repeats.group_by("ingest_id").agg(pl.len(), pl.col("_changed").sum())
        for ingest_id, rows, changed in counts.iter_rows():
            self.duplicates[ingest_id] += rows
            self.replaced[ingest_id] += changed

    def _drop(self, rows: pl.DataFrame) -> None:
        """Marks rows to leave out of their files, which are then written again."""
        for (index,), part in rows.select("_file", "_row").group_by("_file", maintain_order=True):
            path = self._paths[index]
            mask = np.zeros(self._edit.files[self._day][path], np.bool_)
            self._dropped.setdefault(path, mask)[part["_row"].to_numpy()] = True
