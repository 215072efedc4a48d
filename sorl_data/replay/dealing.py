"""Reads a day's auctions from the lake, once, and deals them into shards of whole campaigns.

The lake keeps rows in the order in which they came, so a shard that picked out its own campaigns
would read the whole day.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from itertools import filterfalse, product
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.lake.connection import identifier
from sorl_data.lake.layout import is_intact, table_of
from sorl_data.lake.snapshots import stored_snapshot
from sorl_data.replay.stored import DamagedBuildError
from sorl_data.resources import sql_text
from sorl_data.storage.cache import fetch
from sorl_data.storage.files import discard, new_folder
from sorl_data.storage.locks import build_lock
from sorl_data.workspace import Workspace

SHARD_ROWS = 1_000_000
"""A shard of this size takes about 400 MB to build, and its fixed cost is a tenth of its time."""
# Every part leaves a file for every shard, so a very large day has larger parts and not more.
_MAX_PARTS = 32
_BATCH_ROWS = 250_000
_REQUIRED = ("day", "step", "ts", "ingest_id", "line", "campaign_id", "value", "bid", "won", "cost")


class Dealt(NamedTuple):
    """The rows that one part of a day has for one shard."""

    path: Path
    crc: int


def rows_by_day(workspace: Workspace, impressions: lake.Snapshot) -> dict[date | None, int]:
    """The auctions of each day, by the lake's log."""
    rows = dict(impressions.rows)
    if "bids" in impressions.part_versions:
        rows |= stored_snapshot(workspace, "bids", impressions.part_versions["bids"]).rows
    by_day = impressions.files_by_day
    return {day: sum(rows.get(path, 0) for path in paths) for day, paths in by_day.items()}


def parts_of_day(impressions: lake.Snapshot, day: date, shards: int) -> list[lake.Snapshot]:
    """Parts that can be read apart. Events and revisions are joined with all of a day's rows."""
    files = impressions.files_by_day[day]
    is_joined = any(table_of(path) != "impressions" for path in files)
    # Dealing a row takes a quarter of the time of building it, so a part can be the larger.
    count = 1 if is_joined else min(math.ceil(shards / 2), _MAX_PARTS)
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
    connection: duckdb.DuckDBPyConnection, impressions: lake.Snapshot, days: pl.DataFrame
) -> duckdb.DuckDBPyRelation:
    """The rows of sql/build/logged.sql, with each `x_…` column as text.

    Most logs lack most optional columns. Those are left out: a null costs as much as a number.
    """
    lake.create_view(connection, impressions, days=days["day"])
    connection.register("days", days.to_arrow())
    rows, contract = connection.sql(sql_text("build/logged")), impressions.contract
    paths = [path for day in days["day"] for path in impressions.files_by_day.get(day, ())]
    kept = {*_REQUIRED, *(name for path in paths for name in _filled_columns(path))}
    kept |= {"conversions", "converted_at"} if impressions.counts_conversions else set()
    return rows.select(
        ", ".join(
            _as_text(name) if name in contract.context else identifier(name)
            for name in rows.columns
            if name in kept
        )
    )


def deal(
    workspace: Workspace, days: pl.DataFrame, shards: int, part: tuple[Path, lake.Snapshot]
) -> dict[int, Dealt]:
    """Writes the rows of a part of the day to a new folder, in a file for each shard."""
    (day,), (folder, impressions) = days["day"], part
    if error := lake_damage([impressions], [day]):
        raise error
    crcs: dict[int, int] = {}
    with workspace.lock(build_lock(day, folder.name)), connected(workspace, [day]) as connection:
        rows = logged_rows(connection, impressions, days)
        numbered = rows.select(f"*, (hash(campaign_id) % {shards})::USMALLINT AS shard")
        discard(folder)
        with new_folder(folder) as staged:
            for batch in numbered.to_arrow_reader(_BATCH_ROWS):
                for shard, stream in _by_shard(batch):
                    crcs[shard] = zlib.crc32(stream, crcs.get(shard, 0))
                    with (staged / f"{shard}.arrow").open("ab") as file:
                        file.write(stream)
    workspace.evict([*impressions.files_by_day[day], *folder.iterdir()])
    return {shard: Dealt(folder / f"{shard}.arrow", crc) for shard, crc in crcs.items()}


def read_dealt(files: Sequence[Dealt]) -> pa.Table:
    tables = []
    fetch(file.path for file in files)
    for path, crc in files:
        content = pa.memory_map(str(path)).read_buffer()
        if zlib.crc32(content) != crc:
            raise DamagedBuildError(path)
        streams = pa.BufferReader(content)
        while streams.tell() < content.size:
            tables.append(pa.ipc.open_stream(streams).read_all())
    return pa.concat_tables(tables, promote_options="default")


def _by_shard(rows: pa.RecordBatch) -> Iterator[tuple[int, pa.Buffer]]:
    """Each shard's rows as an Arrow stream. A file is a run of those, so it need not stay open."""
    shard_of = rows["shard"].to_numpy()
    rows, end = rows.drop_columns("shard").take(np.argsort(shard_of, kind="stable")), 0
    for shard, count in enumerate(np.bincount(shard_of).tolist()):
        if count:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, rows.schema) as stream:
                stream.write_batch(rows.slice(end, count))
            yield shard, sink.getvalue()
            end += count


def _filled_columns(path: Path) -> Iterator[str]:
    """The columns of a lake file but for those that its footer shows to be all null."""
    footer = pq.read_metadata(path)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            if not column.is_stats_set or column.statistics.null_count != group.num_rows:
                yield column.path_in_schema


def _as_text(name: str) -> str:
    """A whole number is "7" and not "7.0", as a bidder would give it."""
    text = f"{identifier(name)}::VARCHAR"
    whole = rf"regexp_replace({text}, '^(-?\d+)\.0$', '\1')"
    return f"CASE WHEN ends_with({text}, '.0') THEN {whole} ELSE {text} END AS {identifier(name)}"
