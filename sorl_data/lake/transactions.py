"""Writes that reach several Delta tables together or not at all.

Delta commits one table at a time. So a write first stages its data files, then records in one
journal what each table is to gain and lose, then commits to the tables and deletes the journal.
While the journal exists readers get the versions from before it, and whichever writer comes
next finishes it.
"""

import json
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from deltalake import DeltaTable, Field, Schema
from deltalake.exceptions import DeltaError
from deltalake.schema import ArrayType, PrimitiveType
from deltalake.transaction import AddAction, RemoveAction

from sorl_data.contracts import Column, Contract, contract
from sorl_data.errors import RetryableError, SorlError
from sorl_data.lake.layout import FORMAT_VERSION, journal_path, read_record, timezone_path
from sorl_data.lake.snapshots import KIND, file_names, kinds_of, open_delta, snapshot
from sorl_data.storage.files import write_json
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_DELTA_TYPES = {"text": "string", "number": "double", "integer": "long"}
# Policies point at old versions for their lineage.
_KEEP_HISTORY = {"delta.enableExpiredLogCleanup": "false"}


@dataclass(frozen=True)
class DataFile:
    """A Parquet file in the staging folder."""

    path: Path
    day: date | None
    rows: int


class Transaction:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._tables: dict[str, dict[str, Any]] = {}
        self.staging = _staging(workspace)

    def change(
        self,
        table: Contract,
        add: list[DataFile],
        remove: list[Path],
        kinds: Mapping[str, str] | None = None,
    ) -> None:
        if not add and not remove:
            return
        folder = self._workspace.lake / table.name
        for file in add:
            _flush(file.path)
        self._tables[table.name] = {
            "version_before": snapshot(self._workspace, table.name).version,
            "columns": list(table.columns),
            "kinds": dict(kinds or {}),
            "add": {
                (f"day={file.day}/" if table.by_day else "") + file.path.name: file.rows
                for file in add
            },
            "remove": [path.relative_to(folder).as_posix() for path in remove],
        }

    def commit(self) -> None:
        workspace = self._workspace
        if self._tables.get("impressions", {}).get("version_before", 0) is None:
            zone = {"format_version": FORMAT_VERSION, "timezone": workspace.settings.timezone}
            write_json(timezone_path(workspace), zone)
        _flush(self.staging)
        journal = {"format_version": FORMAT_VERSION, "tables": self._tables}
        write_json(journal_path(workspace), journal)
        _flush(workspace.lake)
        _finish_journal(workspace)


@contextmanager
def transaction(workspace: Workspace) -> Iterator[Transaction]:
    """Makes the caller the lake's one writer. Nothing changes unless it calls `commit`."""
    # The Delta library decodes paths as URLs once too often.
    if unusable := re.search(r"%[0-9A-Fa-f]{2}|\\", str(workspace.lake)):
        raise SorlError(
            f"Delta tables cannot be kept under a path with {unusable[0]} in it. "
            f"Move the workspace {workspace.root}."
        )
    with workspace.lock("lake"):
        staging = _staging(workspace)
        if journal_path(workspace).exists():
            logger.warning("An earlier ingest was cut short as it committed. Finishing it.")
            _finish_journal(workspace)
        elif staging.exists():
            logger.warning("An earlier ingest was cut short. Clearing what it had staged.")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            yield Transaction(workspace)
        finally:
            if not journal_path(workspace).exists():
                shutil.rmtree(staging, ignore_errors=True)


def _staging(workspace: Workspace) -> Path:
    return workspace.lake / "_staging"


def _finish_journal(workspace: Workspace) -> None:
    journal = read_record(journal_path(workspace))
    if journal is None:
        return
    try:
        for table, change in journal["tables"].items():
            _apply(workspace, contract(table).with_context(change["columns"]), change)
    except (DeltaError, OSError) as error:
        raise RetryableError(
            f"The lake could not be written: {error}. It still reads as before, and the next "
            "ingest will finish this write."
        ) from None
    journal_path(workspace).unlink()


def _apply(workspace: Workspace, table: Contract, change: dict[str, Any]) -> None:
    """Every step here can be repeated, since any of them may be the last before a crash."""
    folder = workspace.lake / table.name
    for name in change["add"]:
        target = folder / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            (_staging(workspace) / target.name).rename(target)
    for parent in {(folder / name).parent for name in change["add"]}:
        _flush(parent)

    delta = _with_columns(folder, table)
    for name, kind in change.get("kinds", {}).items() - kinds_of(delta).items():
        delta.alter.set_column_metadata(name, {KIND: kind})
    present = set(file_names(delta))
    now = time.time_ns() // 1_000_000
    actions: list[AddAction | RemoveAction] = [
        AddAction(
            name,
            (folder / name).stat().st_size,
            _partition(name),
            now,
            data_change=True,
            stats=json.dumps({"numRecords": rows}),
        )
        for name, rows in change["add"].items()
        if name not in present
    ]
    actions += [
        RemoveAction(
            name, data_change=True, deletion_timestamp=now, partition_values=_partition(name)
        )
        for name in change["remove"]
        if name in present
    ]
    if actions:
        delta.create_write_transaction(
            actions, "append", delta.schema(), delta.metadata().partition_columns
        )
    log = folder / "_delta_log"
    for entry in log.glob("*.json"):
        if entry.stem.isdigit() and int(entry.stem) >= (change["version_before"] or 0):
            _flush(entry)
    _flush(log)


def _with_columns(folder: Path, table: Contract) -> DeltaTable:
    """The Delta table, created or widened to hold the contract's columns."""
    fields = [_field(column) for column in table.columns.values()]
    delta = open_delta(folder) or DeltaTable.create(
        folder.as_uri(),
        Schema(fields),
        partition_by=["day"] if table.by_day else None,
        name=table.name,
        description=table.meaning,
        configuration=_KEEP_HISTORY,
    )
    stored = {field.name for field in delta.schema().fields}
    if new := [field for field in fields if field.name not in stored]:
        delta.alter.add_columns(new)
    return delta


def _field(column: Column) -> Field:
    if column.type == "dates":
        return Field(column.name, ArrayType(PrimitiveType("date")))
    return Field(column.name, PrimitiveType(_DELTA_TYPES.get(column.type, column.type)))


def _partition(name: str) -> dict[str, str | None]:
    folder = name.rpartition("/")[0]
    return {"day": folder.removeprefix("day=")} if folder else {}


def _flush(path: Path) -> None:
    """Takes a file's content, or a folder's entries, past a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
