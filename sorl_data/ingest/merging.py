"""Merges the rows of a batch of deliveries into a table, a day at a time.

Most deliveries repeat nothing. Sorting 8-byte hashes of their ids or keys proves that, and the
staged files are then committed as they are. Only rows whose hashes collide are compared in full,
a bucket at a time, and only the files that lose a row are written again.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.contracts import AUCTION_TABLES
from sorl_data.ingest.collisions import colliding
from sorl_data.ingest.editing import TableEdit
from sorl_data.ingest.matching import Identity
from sorl_data.ingest.retimed import ID, ids_repeat, note_ids
from sorl_data.ingest.revising import DayRevisions
from sorl_data.ingest.staging import Span, by_day, lies_apart, read_stored, span
from sorl_data.lake.transactions import DataFile, Transaction
from sorl_data.storage.files import flush, make_folder, temporary_folder
from sorl_data.support.shards import in_threads

# Chosen by hand, so that an ingest of any size stays under 1 GB.
ROWS_PER_BUCKET = 1_000_000
_FILES_AT_ONCE = 2


@dataclass
class Merged:
    """What became of one delivery's rows."""

    stored: int = 0
    duplicates: int = 0
    replaced: int = 0
    days: set[date | None] = field(default_factory=set)
    """The days whose rows it changed."""


class Merge:
    def __init__(
        self, writing: Transaction, edit: TableEdit, revisions: TableEdit | None = None
    ) -> None:
        self._edit, self._revisions = edit, revisions
        self._folder = writing.staging
        self._settings = writing.workspace.settings
        self._delivered: dict[date | None, Counter[int]] = defaultdict(Counter)
        self._lacking_ids: set[date | None] = set()
        self.spans: dict[date | None, Span] = {}
        """The first and the last `ts` delivered for each day."""
        self.distinct_days: set[date] = set()
        """The days on which `finish` found that no id repeats."""
        if revisions:  # A context column may so far have come in corrections alone.
            edit.widen(revisions.table.context)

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
            duplicates, replaced = self._settle(day, new, auctions)
            for ingest_id, rows in self._delivered[day].items():
                counts = merged[ingest_id]
                counts.stored += rows - duplicates[ingest_id]
                counts.duplicates += duplicates[ingest_id]
                counts.replaced += replaced[ingest_id]
                if rows > duplicates[ingest_id] or replaced[ingest_id]:
                    counts.days.add(day)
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
        self._delivered[day].update(dict(rows["ingest_id"].value_counts().iter_rows()))
        if "ts" in rows:
            times = [*self.spans.get(day, ()), *span(rows)]
            self.spans[day] = min(times), max(times)
        if self._edit.table.name in AUCTION_TABLES and rows["impression_id"].has_nulls():
            self._lacking_ids.add(day)

    def _settle(
        self, day: date | None, new: list[Path], auctions: Sequence[TableEdit]
    ) -> tuple[Counter[int], Counter[int]]:
        """How many rows of each ingest repeat a row of the day, and how many of them change it."""
        old = [path for path in self._edit.files[day] if path not in new and self._meets(path, day)]
        # Rows without an id are only ever matched with those of another delivery.
        others = bool(old) or len(self._delivered[day]) > 1
        without_id = others and self._settings.ingest.match_rows_without_id
        # One search of a day's ids rules out both repeated keys and retimed rows.
        ids_tell = auctions and not old and not (without_id and day in self._lacking_ids)
        if day and ids_tell and not ids_repeat(auctions, self._folder, day, self.spans[day]):
            self.distinct_days.add(day)
            return Counter(), Counter()
        with temporary_folder(self._folder) as folder:
            settling = _Settling(self._edit, self._revisions, day, new, old, folder)
            settling.run([self._hashed_keys(path, folder) for path in new + old], without_id)
        return settling.duplicates, settling.replaced

    def _meets(self, path: Path, day: date | None) -> bool:
        return day not in self.spans or not lies_apart(path, *self.spans[day])

    def _hashed_keys(self, path: Path, folder: Path) -> Path:
        """A new file in `folder`, with the hash of each row's key."""
        identity, hashes = Identity(self._edit.table), folder / f"{path.stem}.hashes"
        keys = read_stored(path, self._edit.table, identity.key)
        rows = self._edit.read(path) if identity.needs_more_than_key(keys) else keys
        identity.hashes(rows).to_numpy().tofile(hashes)
        return hashes


class _Settling:
    """Takes the repeats out of one day's `new` files, and applies those that correct a row."""

    def __init__(
        self,
        edit: TableEdit,
        revisions: TableEdit | None,
        day: date | None,
        new: list[Path],
        old: list[Path],
        folder: Path,
    ) -> None:
        self.duplicates: Counter[int] = Counter()
        self.replaced: Counter[int] = Counter()
        self._edit, self._day, self._folder = edit, day, folder
        self._revisions = DayRevisions(edit, revisions, day)
        self._identity = Identity(edit.table)
        self._paths, self._new = new + old, len(new)
        self._dropped: dict[Path, NDArray[np.bool_]] = {}

    def run(self, hashes: list[Path], without_id: bool) -> None:
        is_new = pl.col("_file") < self._new
        corrections: list[Path] = []
        for bucket in self._buckets(hashes, without_id):
            rows = pl.concat(pl.read_ipc(part.read_bytes()) for part in bucket.iterdir())
            matches = self._identity.match(rows.filter(is_new), rows.filter(~is_new))
            self._drop_repeats(matches.repeats)
            self._drop(matches.revised)
            revised = matches.revised.sort("ingest_id", "line")
            self._edit.write(revised.filter(is_new), self._day)
            if (of_stored := revised.filter(~is_new)).height:
                corrections.append(bucket / "corrections")
                of_stored.write_ipc(corrections[-1], compression="lz4")
        if corrections:
            self._correct(corrections)
        for path, dropped in self._dropped.items():
            if not dropped.all():
                self._edit.write(self._revisions.read(path).filter(~dropped), self._day)
        self._edit.drop(self._day, self._dropped)
        self._edit.flush()

    def _buckets(self, hashes: list[Path], without_id: bool) -> list[Path]:
        """Writes the rows that may be repeats to folders, with rows of equal hash in the same."""
        suspects = colliding(hashes)
        count = math.ceil(sum(int(np.count_nonzero(mask)) for mask in suspects) / ROWS_PER_BUCKET)
        buckets: set[Path] = set()
        for index, (path, mask) in enumerate(zip(self._paths, suspects, strict=True)):
            if not mask.any():
                continue
            rows = self._revisions.read(path).with_row_index("_row")
            rows = rows.with_columns(_file=index, _hash=np.fromfile(hashes[index], np.uint64))
            rows = rows.filter(mask).filter(self._identity.has_id | without_id)
            if index < self._new:  # Millions of rows with one key would not fit in a bucket.
                rows, repeats = self._identity.last_of_each_delivery(rows)
                self._drop_repeats(repeats)
            parts = rows.with_columns(_bucket=pl.col("_hash") % count).partition_by(
                "_bucket", as_dict=True
            )
            for (number,), part in parts.items():
                buckets.add(bucket := make_folder(self._folder / str(number)))
                part.write_ipc(bucket / str(index), compression="lz4")
        return sorted(buckets)

    def _correct(self, corrections: list[Path]) -> None:
        """Writes the corrections of stored rows as revisions, or with the rest of their files."""
        corrected = set(self._paths[self._new :]) & self._dropped.keys()
        count = sum(int(self._dropped[path].sum()) for path in corrected)
        parts = (pl.read_ipc(path.read_bytes()) for path in corrections)
        if self._revisions.should_defer(corrected, count):
            names = pl.Series([path.name for path in self._paths])
            for rows in parts:
                self._revisions.defer(rows.with_columns(file=names[rows["_file"]], position="_row"))
            for path in corrected:
                del self._dropped[path]
            return
        for rows in parts:
            self._edit.write(rows, self._day)
        for path in sorted(self._revisions.revised_files):
            self._mask(path)
        self._revisions.clear()

    def _drop_repeats(self, repeats: pl.DataFrame) -> None:
        self._drop(repeats)
        counts = repeats.group_by("ingest_id").agg(pl.len(), pl.col("_changed").sum())
        for ingest_id, rows, changed in counts.iter_rows():
            self.duplicates[ingest_id] += rows
            self.replaced[ingest_id] += changed

    def _drop(self, rows: pl.DataFrame) -> None:
        places = rows.select("_file", "_row").partition_by("_file", as_dict=True)
        for (index,), part in places.items():
            self._mask(self._paths[index])[part["_row"].to_numpy()] = True

    def _mask(self, path: Path) -> NDArray[np.bool_]:
        """The rows to drop from a file, which is then written again."""
        rows = self._edit.files[self._day][path]
        return self._dropped.setdefault(path, np.zeros(rows, np.bool_))
