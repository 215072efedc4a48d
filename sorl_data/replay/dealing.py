"""Reads a day's auctions from the lake, once, and deals them into shards of whole campaigns.

The lake keeps rows in the order in which they came, so a shard that picked out its own campaigns
would read the whole day.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.lake.connection import identifier
from sorl_data.lake.layout import is_intact, table_of
from sorl_data.lake.snapshots import stored_snapshot
from sorl_data.replay.stored import Checksums, DamagedBuildError, checksums_of
from sorl_data.resources import sql_text
from sorl_data.storage.files import discard, new_folder
from sorl_data.storage.locks import build_lock
from sorl_data.workspace import Workspace

SHARD_ROWS = 1_000_000
"""A shard of this size takes about 400 MB to build, and its fixed cost is a tenth of its time."""
# Every part leaves a file for every shard, so a very large day has larger parts and not more.
_MAX_PARTS = 32


class Dealt(NamedTuple):
    """The rows that one part of a day has for one shard."""

    path: Path
    checksums: Checksums


class DamagedLakeError(SorlError):
    pass


def count_shards(workspace: Workspace, impressions: lake.Snapshot, day: date) -> int:
    rows = dict(impressions.rows)
    if "bids" in impressions.part_versions:
        rows |= stored_snapshot(workspace, "bids", impressions.part_versions["bids"]).rows
    total = sum(rows.get(path, 0) for path in impressions.files_by_day.get(day, ()))
    return max(math.ceil(total / SHARD_ROWS), 1)


def parts_of_day(impressions: lake.Snapshot, day: date) -> list[lake.Snapshot]:
    """Parts that can be read apart. Events and revisions are joined with all of a day's rows."""
    files = impressions.files_by_day[day]
    is_joined = any(table_of(path) != "impressions" for path in files)
    size = len(files) if is_joined else math.ceil(len(files) / _MAX_PARTS)
    return [
        replace(impressions, files_by_day={day: files[start : start + size]}, rows={})
        for start in range(0, len(files), size)
    ]


def require_intact(snapshot: lake.Snapshot, day: date) -> None:
    for path in snapshot.files_by_day.get(day, ()):
        if not is_intact(path):
            raise DamagedLakeError(
                f"The lake file {path} is damaged or missing. Restore it from a backup, or "
                f"leave its day out: skip_days = [{day}] under [health] in sorl.toml."
            )


@contextmanager
def connected(workspace: Workspace, day: date) -> Iterator[duckdb.DuckDBPyConnection]:
    """A database with one thread, so that rows keep their order and sums their last bits."""
    try:
        with lake.connect(workspace) as connection:
            connection.execute("SET threads = 1")
            yield connection
    except duckdb.Error as error:
        raise SorlError(f"Could not build {day}: {error}") from None


def logged_rows(
    connection: duckdb.DuckDBPyConnection, impressions: lake.Snapshot, day: date
) -> duckdb.DuckDBPyRelation:
    """The rows of sql/build/logged.sql, with each `x_…` column as text."""
    require_intact(impressions, day)
    lake.create_view(connection, impressions, days=[day])
    rows = connection.sql(sql_text("build/logged"))
    context = impressions.contract.context
    columns = (_as_text(name) if name in context else identifier(name) for name in rows.columns)
    return rows.select(", ".join(columns))


def without_empty_columns(rows: pa.Table) -> pa.Table:
    """Most logs lack most optional columns, whose nulls would cost as much to move as numbers."""
    return rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)])


def deal(
    workspace: Workspace, day: date, shards: int, part: tuple[Path, lake.Snapshot]
) -> dict[int, Dealt]:
    """Writes the rows of a part of the day to a new folder, in a file for each shard."""
    folder, impressions = part
    with workspace.lock(build_lock(day, folder.name)), connected(workspace, day) as connection:
        rows = logged_rows(connection, impressions, day)
        numbered = rows.select(f"*, (hash(campaign_id) % {shards})::USMALLINT AS shard")
        discard(folder)
        with new_folder(folder) as staged:
            for batch in numbered.to_arrow_reader(SHARD_ROWS // 2):
                _append(staged, without_empty_columns(pa.Table.from_batches([batch])))
            files = {int(path.stem): checksums_of(path) for path in staged.iterdir()}
    workspace.evict([*impressions.files_by_day[day], *folder.iterdir()])
    return {shard: Dealt(folder / f"{shard}.arrow", files[shard]) for shard in files}


def read_dealt(files: Sequence[Dealt]) -> pa.Table:
    tables = []
    for path, checksums in files:
        if not path.exists() or checksums_of(path) != checksums:
            raise DamagedBuildError(path)
        with pa.OSFile(str(path)) as file:
            while file.tell() < checksums["bytes"]:
                tables.append(pa.ipc.open_stream(file).read_all())
    return pa.concat_tables(tables, promote_options="default")


def _append(folder: Path, rows: pa.Table) -> None:
    """Each batch is an Arrow stream of its own, since the next may have other columns."""
    shard_of = rows["shard"].to_numpy()
    rows, end = rows.drop_columns("shard").take(np.argsort(shard_of, kind="stable")), 0
    for shard, count in enumerate(np.bincount(shard_of).tolist()):
        if count:
            with (
                pa.OSFile(str(folder / f"{shard}.arrow"), "ab") as file,
                pa.ipc.new_stream(file, rows.schema) as stream,
            ):
                stream.write_table(rows.slice(end, count))
            end += count


def _as_text(name: str) -> str:
    """A whole number is "7" and not "7.0", as a bidder would give it."""
    text = f"{identifier(name)}::VARCHAR"
    whole = rf"regexp_replace({text}, '^(-?\d+)\.0$', '\1')"
    return f"CASE WHEN ends_with({text}, '.0') THEN {whole} ELSE {text} END AS {identifier(name)}"
