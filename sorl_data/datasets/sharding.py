"""Reads a day's auctions from the lake, once, and splits them into shards of whole campaigns.

The lake keeps rows in the order in which they came, so a shard that picked out its own campaigns
would read the whole day.
"""

import io
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date
from itertools import filterfalse, product
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from sorl_data import lake
from sorl_data.contracts.tables import Column
from sorl_data.datasets.meetings import with_key
from sorl_data.datasets.stored import DamagedBuildError
from sorl_data.errors import SorlError
from sorl_data.lake.batches import CODED, filled_columns, read_batches
from sorl_data.lake.layout import is_intact, table_of
from sorl_data.lake.snapshots import stored_snapshot
from sorl_data.storage.cache import fetch
from sorl_data.storage.files import discard, new_folder
from sorl_data.storage.locks import build_lock
from sorl_data.support.arrays import Ints
from sorl_data.workspace import Workspace

SHARD_ROWS = 1_000_000
"""A shard of this size takes about 400 MB to build, and its fixed cost is a tenth of its time."""
# Every part leaves a file for every shard, so a very large day has larger parts and not more.
_MAX_PARTS = 32
_REQUIRED = ("campaign_id", "ts", "ingest_id", "line", "policy_id", "value", "bid", "won", "cost")
_OPTIONAL = (
    *("market_price", "conversions", "revenue", "converted_at", "exposure"),
    *("prerank_value", "prerank_price", "auction_type", "floor", "impression_id", "slot"),
)
_CODED = ("campaign_id", "policy_id")
_COUNTS = ("ingest_id", "line")


class Days(NamedTuple):
    """The days being built, and where in the lake their rows are."""

    wanted: list[date]
    sources: list[date]
    bounds: pl.DataFrame
    """Their `OwnDays.bounds`."""

    @property
    def are_lake_days(self) -> bool:
        return len(self.bounds) == len(self.wanted)

    def own_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Those in the wanted days, each with its campaign's own `day` in place of the lake's."""
        ids, codes = (
            pl.Series(rows["campaign_id"].dictionary),
            rows["campaign_id"].indices.to_numpy(),
        )
        time, in_lake = (
            rows["ts"].cast(pa.int64()).to_numpy(),
            rows["day"].view(pa.int32()).to_numpy(),
        )
        own = np.full(len(rows), -1, np.int32)
        for bounds in self.bounds.partition_by("day"):
            day, names = bounds["day"].to_physical()[0], ids.to_frame("campaign_id")
            each = names.join(bounds, on="campaign_id", how="left", maintain_order="left")
            start, end = (
                each[name].fill_null(0).to_numpy()[codes] for name in ("start_us", "end_us")
            )
            own[np.where(end > 0, (time >= start) & (time < end), in_lake == day)] = day
        rows = rows.drop_columns("day")
        if len(self.wanted) > 1:
            rows = rows.append_column("day", pa.array(own).view(pa.date32()))
        return rows.filter(own >= 0)


class Shards(NamedTuple):
    """How a day's campaigns are shared out."""

    number: int
    by_budget: pa.Array
    """The ids of the campaigns that have a budget for the day, the largest first."""

    @classmethod
    def of_day(
        cls, workspace: Workspace, campaigns: lake.Snapshot, day: date, number: int
    ) -> "Shards":
        with connected(workspace, [day]) as connection:
            lake.create_view(connection, campaigns, days=[day])
            ids = connection.sql("SELECT campaign_id FROM campaigns ORDER BY budget DESC, 1")
            return cls(number, ids.to_arrow_table()[0].combine_chunks())

    def of(self, campaigns: pa.DictionaryArray) -> Ints:
        """Each row's shard. Budgets go round the shards and back, which evens out their sizes
        better than the hash that places the other campaigns."""
        ids = campaigns.dictionary
        place = pc.index_in(ids, self.by_budget).fill_null(-1).to_numpy().astype(np.int64)
        others = ids.filter(place < 0).cast(pa.binary()).to_pylist()
        place[place < 0] = list(map(zlib.crc32, others))
        turn = place % (2 * self.number)
        shards = np.minimum(turn, 2 * self.number - 1 - turn).astype(np.uint16)
        return np.asarray(shards.take(campaigns.indices.to_numpy()))


class Piece(NamedTuple):
    """The rows that one part of a day has for one shard."""

    path: Path
    crc: int
    rows: int


def rows_by_day(workspace: Workspace, impressions: lake.Snapshot) -> dict[date | None, int]:
    """The auctions of each day, by the lake's log."""
    rows = dict(impressions.rows)
    if "bids" in impressions.part_versions:
        rows |= stored_snapshot(workspace, "bids", impressions.part_versions["bids"]).rows
    by_day = impressions.files_by_day
    return {day: sum(rows.get(path, 0) for path in paths) for day, paths in by_day.items()}


def parts_of(impressions: lake.Snapshot, days: Days, shards: int) -> list[lake.Snapshot]:
    return [part for day in days.sources for part in _parts_of_day(impressions, day, shards)]


def _parts_of_day(impressions: lake.Snapshot, day: date, shards: int) -> list[lake.Snapshot]:
    """Parts that can be read apart. Events and revisions are joined with all of a day's rows."""
    files = impressions.files_by_day[day]
    is_joined = any(table_of(path) != "impressions" for path in files)
    count = 1 if is_joined else min(shards, _MAX_PARTS)
    size = math.ceil(len(files) / count)
    return [
        replace(impressions, files_by_day={day: files[start : start + size]}, rows={})
        for start in range(0, len(files), size)
    ]


def lake_damage(snapshots: Iterable[lake.Snapshot], days: Iterable[date]) -> SorlError | None:
    """An error that names the first damaged file of these days, if there is one."""
    for snapshot, day in product(snapshots, days):
        for path in filterfalse(is_intact, snapshot.files_by_day.get(day, ())):
            return SorlError(
                f"The lake file {path} is damaged or missing. Restore it from a backup, or "
                f"leave its day out: skip_days = [{day}] under [health] in sorl.toml."
            )
    return None


@contextmanager
def connected(workspace: Workspace, days: Iterable[date]) -> Iterator[duckdb.DuckDBPyConnection]:
    """A database with one thread, so that rows keep their order and sums their last bits."""
    try:
        with lake.connect(workspace) as connection:
            connection.execute("SET threads = 1")
            yield connection
    except duckdb.Error as error:
        raise SorlError(f"Could not build {', '.join(map(str, days))}: {error}") from None


def logged_rows(
    connect: Callable[[], duckdb.DuckDBPyConnection],
    impressions: lake.Snapshot,
    days: Days,
) -> pa.RecordBatchReader:
    """What a build needs of these days' impressions. They have a `day` if there are several."""
    rows = read_batches(connect, impressions, days.sources, _columns(impressions, days), _CODED)
    if not days.are_lake_days:
        rows = _mapped(days.own_rows, rows)
    return _mapped(with_key, rows) if "impression_id" in rows.schema.names else rows


def _mapped(
    change: Callable[[pa.RecordBatch], pa.RecordBatch], rows: pa.RecordBatchReader
) -> pa.RecordBatchReader:
    schema = change(pa.RecordBatch.from_pylist([], rows.schema)).schema
    return pa.RecordBatchReader.from_batches(schema, map(change, rows))


def bytes_per_row(impressions: lake.Snapshot, days: Days) -> float:
    """The most that a row of a shard takes, which is infinite where it has a text of any length."""

    def width(column: Column) -> float:
        if column.name in (*_CODED, *_COUNTS):
            return 4
        if column.type == "text" and column.name != "impression_id":
            return 4 + max(map(len, column.choices)) if column.choices else math.inf
        return 1 if column.type == "boolean" else 8

    return sum(map(width, _columns(impressions, days)))


def _columns(impressions: lake.Snapshot, days: Days) -> list[Column]:
    """Optional columns that the logs lack are left out: a null costs as much as a number."""
    contract = impressions.contract
    paths = fetch(path for day in days.sources for path in impressions.files_by_day.get(day, ()))
    filled = {name for path in paths for name in filled_columns(path)}
    filled |= {"conversions", "converted_at"} if impressions.counts_conversions else set()
    names = [*_REQUIRED, *(name for name in (*_OPTIONAL, *contract.context) if name in filled)]
    names += ["day"] if len(days.wanted) > 1 or not days.are_lake_days else []
    return [contract.columns[name] for name in names]


def split(
    workspace: Workspace, days: Days, shards: Shards, part: lake.Snapshot
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The rows of a part of the day, a few at a time, each batch with the shard that it is for."""
    if error := lake_damage([part], days.sources):
        raise error
    with ExitStack() as stack:
        # Only a day whose rows must be joined needs a database, which is slow to start.
        rows = logged_rows(
            lambda: stack.enter_context(connected(workspace, days.wanted)), part, days
        )
        for batch in rows:
            yield from _by_shard(batch, shards.of(batch["campaign_id"]))
    workspace.evict(path for paths in part.files_by_day.values() for path in paths)


def split_to_files(
    workspace: Workspace, days: Days, shards: Shards, part: tuple[Path, lake.Snapshot]
) -> dict[int, Piece]:
    """Writes what `split` gives to a new folder, in a file for each shard."""
    folder, impressions = part
    files: dict[int, _ShardFile] = {}
    with workspace.lock(build_lock(days.wanted[0], folder.name)):
        discard(folder)
        with new_folder(folder) as staged:
            for shard, rows in split(workspace, days, shards, impressions):
                files.setdefault(shard, _ShardFile(staged / f"{shard}.arrow")).append(rows)
    workspace.evict(folder.iterdir())
    return {n: Piece(folder / file.path.name, file.crc, file.rows) for n, file in files.items()}


def read_pieces(files: Sequence[Piece]) -> pa.Table:
    tables = []
    fetch(file.path for file in files)
    for path, crc, _ in files:
        content = pa.memory_map(str(path)).read_buffer()
        if zlib.crc32(content) != crc:
            raise DamagedBuildError(path)
        streams = pa.BufferReader(content)
        while streams.tell() < content.size:
            tables.append(pa.ipc.open_stream(streams).read_all())
    return joined(tables)


def joined(pieces: list[pa.Table]) -> pa.Table:
    """A shard's pieces as one table. Their counts differ in width."""
    return pa.concat_tables(pieces, promote_options="permissive")


def _by_shard(rows: pa.RecordBatch, shard_of: Ints) -> Iterator[tuple[int, pa.RecordBatch]]:
    for name in _COUNTS:
        rows = rows.set_column(rows.schema.get_field_index(name), name, _narrowed(rows[name]))
    order, end = np.argsort(shard_of, kind="stable"), 0
    for shard, count in enumerate(np.bincount(shard_of).tolist()):
        if count:
            yield shard, pc.take(rows, order[end : end + count], boundscheck=False)
            end += count


class _ShardFile(io.RawIOBase):
    """A run of Arrow streams, so that it need not stay open. Columns are written where they lie."""

    def __init__(self, path: Path) -> None:
        self.path, self.crc, self.rows = path, 0, 0

    def append(self, rows: pa.RecordBatch) -> None:
        batch = pa.record_batch(list(map(_with_own_codes, rows.columns)), rows.schema)
        with self.path.open("ab") as self._file, pa.ipc.new_stream(self, rows.schema) as stream:
            stream.write_batch(batch)
        self.rows += len(rows)

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.crc = zlib.crc32(content, self.crc)
        return self._file.write(content)


def _narrowed(counts: pa.Array) -> pa.Array:
    numbers = counts.to_numpy()
    return pa.array(numbers.astype(np.min_scalar_type(numbers.max(initial=0))))


def _with_own_codes(column: pa.Array) -> pa.Array:
    """A stream holds a coded column's whole list of texts, so a few rows are coded afresh."""
    if column.type == CODED and len(column.dictionary) > len(column) // 4:
        return column.dictionary_decode().dictionary_encode()
    return column
