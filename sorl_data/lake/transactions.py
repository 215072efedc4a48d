"""Writes that reach several Delta tables together or not at all.

Delta commits one table at a time. So a write first stages its data files, then records in one
journal what each table is to gain and lose, then commits to the tables and deletes the journal.
While the journal exists readers get the versions from before it, and whichever writer comes
next finishes it. Each table's last change is kept, so that a lost commit can be made again.
"""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from deltalake.exceptions import DeltaError

from sorl_data.contracts import Contract, contract
from sorl_data.errors import RetryableError, SorlError
from sorl_data.lake.commits import apply_change, schema_fault
from sorl_data.lake.layout import FORMAT_VERSION, day_folder_name
from sorl_data.lake.snapshots import (
    PARTS,
    Snapshot,
    has_lost,
    last_writes,
    open_delta,
    stored_snapshot,
)
from sorl_data.storage.files import delete, discard, flush, make_folder, read_record, write_json
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataFile:
    """A Parquet file in the staging folder."""

    path: Path
    day: date | None
    rows: int


class Transaction:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.staging = workspace.lake_staging
        self._tables: dict[str, dict[str, Any]] = {}
        self._before: dict[str, Snapshot] = {}
        self._format = 1

    def before(self, table: str) -> Snapshot:
        """The Delta table as the transaction found it."""
        if table not in self._before:
            self._before[table] = stored_snapshot(self.workspace, table)
        return self._before[table]

    def change(
        self,
        table: Contract,
        add: Sequence[DataFile],
        remove: Sequence[Path],
        kinds: Mapping[str, str],
        format: int,
    ) -> None:
        """Notes a table's change. `format` is the first workspace format that reads it rightly."""
        before = self.before(table.name)
        if fault := schema_fault(table):
            raise SorlError(f"The table {table.name} cannot hold these columns: {fault}")
        for file in add:
            flush(file.path)
        folder = self.workspace.lake_table(table.name)
        has_later_kinds = any(
            name in before.stored_columns for name, _ in kinds.items() - before.kinds.items()
        )
        self._format = max(self._format, format, 3 * has_later_kinds)
        self._tables[table.name] = {
            "version_before": before.version,
            "columns": list(table.columns),
            "kinds": dict(kinds),
            "add": {
                (f"{day_folder_name(file.day)}/" if table.by_day else "")
                + file.path.name: file.rows
                for file in add
            },
            "remove": [path.relative_to(folder).as_posix() for path in remove],
        }

    def commit(self) -> None:
        workspace = self.workspace
        if self._tables.keys() & set(PARTS):
            if "impressions" not in self._tables:
                self.change(contract("impressions"), [], [], {}, self._format)
            # It goes last, since it records the versions that its parts have reached.
            self._tables["impressions"] = self._tables.pop("impressions") | {"pins_parts": True}
        if self._tables.get("impressions", {}).get("version_before", 0) is None:
            zone = {"format_version": FORMAT_VERSION, "timezone": workspace.settings.timezone}
            write_json(workspace.lake_timezone, zone)
        workspace.require_format(self._format)
        flush(self.staging)
        _write_record(workspace, workspace.lake_journal, self._tables)
        _finish(workspace, self._tables)


@contextmanager
def transaction(workspace: Workspace) -> Iterator[Transaction]:
    """Makes the caller the lake's one writer. Nothing changes unless it calls `commit`."""
    # The Delta library decodes paths as URLs once too often.
    if unusable := re.search(r"%[0-9A-Fa-f]{2}|\\", str(workspace.lake)):
        raise SorlError(
            f"Delta tables cannot be kept under a path with {unusable[0]} in it. "
            f"Move the workspace {workspace.root}."
        )
    with workspace.lock(Lock.LAKE):
        staging = workspace.lake_staging
        _redo_lost_writes(workspace)
        if journal := read_record(workspace.lake_journal, FORMAT_VERSION):
            _resume(workspace, journal["tables"])
        elif staging.exists():
            logger.warning("An earlier ingest was cut short. Clearing what it had staged.")
        discard(staging)
        make_folder(staging)
        try:
            yield Transaction(workspace)
        finally:
            if not workspace.lake_journal.exists():
                discard(staging)


def _resume(workspace: Workspace, changes: Mapping[str, Mapping[str, Any]]) -> None:
    """Finishes a journal that an earlier writer left, or drops one that no writer could finish."""
    # Format 1 could journal columns that Delta refuses. They came first, so nothing was committed.
    table, change = next(iter(changes.items()))
    if fault := schema_fault(contract(table).with_context(change["columns"])):
        logger.warning(f"An earlier ingest could not be stored, and is dropped: {fault}")
        for name in change["add"]:
            delete(workspace.lake_table(table) / name)
        delete(workspace.lake_journal)
    else:
        logger.warning("An earlier ingest was cut short as it committed. Finishing it.")
        _finish(workspace, changes)


def _finish(workspace: Workspace, changes: Mapping[str, Mapping[str, Any]]) -> None:
    writes = last_writes(workspace)
    try:
        for table, change in changes.items():
            writes[table] = {**change, "version_after": apply_change(workspace, table, change)}
        _write_record(workspace, workspace.lake_writes, writes)
    except (DeltaError, OSError) as error:
        raise RetryableError(
            f"The lake could not be written: {error}. It still reads as before, and the next "
            "ingest will finish this write."
        ) from None
    delete(workspace.lake_journal)


def _redo_lost_writes(workspace: Workspace) -> None:
    """Commits a table's last write again if its log has lost it, and has all that came before."""
    writes = last_writes(workspace)
    for table in sorted(writes, key=lambda table: table == "impressions"):
        write, folder = writes[table], workspace.lake_table(table)
        if (folder / "_delta_log" / f"{write['version_after']:020d}.json").exists():
            continue
        delta, before = open_delta(folder), write["version_before"]
        has_the_rest = before is None or (delta is not None and delta.version() >= before)
        has_files = all((folder / name).exists() for name in write["add"])
        if has_lost(delta, write) and has_the_rest and has_files:
            logger.warning(f"The table {table} had lost its last commit. Making it again.")
            writes[table] = write | {"version_after": apply_change(workspace, table, write)}
            _write_record(workspace, workspace.lake_writes, writes)


def _write_record(
    workspace: Workspace, path: Path, tables: Mapping[str, Mapping[str, Any]]
) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "tables": tables})
    flush(workspace.lake)
