"""Makes one journalled change to one Delta table. Every step can be repeated after a crash."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deltalake import DeltaTable, Field, Schema
from deltalake.exceptions import SchemaMismatchError
from deltalake.schema import ArrayType, PrimitiveType
from deltalake.transaction import AddAction, RemoveAction

from sorl_data.contracts import Column, Contract, contract
from sorl_data.lake.layout import day_of
from sorl_data.lake.snapshots import (
    KIND,
    LATER_KINDS,
    PART_VERSIONS,
    PARTS,
    file_rows,
    kinds_of,
    open_delta,
    part_versions_of,
)
from sorl_data.storage.files import flush, rename
from sorl_data.workspace import Workspace

_DELTA_TYPES = {"text": "string", "number": "double", "integer": "long"}
# Policies point at old versions for their lineage.
_KEEP_HISTORY = {"delta.enableExpiredLogCleanup": "false"}


def apply_change(workspace: Workspace, table: str, change: Mapping[str, Any]) -> int:
    """Commits whatever the table still lacks of `change`, and returns its version then."""
    folder = workspace.lake_table(table)
    targets = [folder / name for name in change["add"]]
    for target in targets:
        if not target.exists():
            rename(workspace.lake_staging / target.name, target)
    for parent in {target.parent for target in targets}:
        flush(parent)

    kinds = change.get("kinds", {})
    delta = _with_columns(folder, contract(table).with_context(change["columns"]), kinds)
    if kinds.items() - kinds_of(delta).items():  # A column's own metadata takes a commit for each.
        later = {LATER_KINDS: json.dumps(kinds)}
        delta.alter.set_table_properties(later, raise_if_not_exists=False)
    if change.get("pins_parts"):
        _pin_parts(workspace, delta)
    if actions := _missing_actions(folder, delta, change):
        delta.create_write_transaction(
            actions, "append", delta.schema(), delta.metadata().partition_columns
        )
        delta.update_incremental()
    log = folder / "_delta_log"
    for version in range(change["version_before"] or 0, delta.version() + 1):
        flush(log / f"{version:020d}.json")
    flush(log)
    return delta.version()


def schema_fault(table: Contract) -> str | None:
    """Why Delta refuses the table's columns, if it does."""
    try:
        _schema(table, {})
    except SchemaMismatchError as error:
        return str(error)
    return None


def _missing_actions(
    folder: Path, delta: DeltaTable, change: Mapping[str, Any]
) -> list[AddAction | RemoveAction]:
    present = file_rows(delta)
    now = time.time_ns() // 1_000_000
    additions = [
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
    removals = [
        RemoveAction(
            name, data_change=True, deletion_timestamp=now, partition_values=_partition(name)
        )
        for name in change["remove"]
        if name in present
    ]
    return [*additions, *removals]


def _pin_parts(workspace: Workspace, impressions: DeltaTable) -> None:
    parts = {name: open_delta(workspace.lake_table(name)) for name in PARTS}
    versions = {name: part.version() for name, part in parts.items() if part}
    if versions != part_versions_of(impressions):
        pinned = {PART_VERSIONS: json.dumps(versions)}
        impressions.alter.set_table_properties(pinned, raise_if_not_exists=False)


def _with_columns(folder: Path, table: Contract, kinds: Mapping[str, str]) -> DeltaTable:
    """The Delta table, created or widened to hold the contract's columns."""
    delta = open_delta(folder) or DeltaTable.create(
        folder.as_uri(),
        _schema(table, kinds),
        partition_by=["day"] if table.by_day else None,
        name=table.name,
        description=table.meaning,
        configuration=_KEEP_HISTORY,
    )
    stored = {field.name for field in delta.schema().fields}
    if new := [field for field in _schema(table, kinds).fields if field.name not in stored]:
        delta.alter.add_columns(new)
    return delta


def _schema(table: Contract, kinds: Mapping[str, str]) -> Schema:
    return Schema([_field(column, kinds.get(column.name)) for column in table.columns.values()])


def _field(column: Column, kind: str | None) -> Field:
    if column.type == "dates":
        return Field(column.name, ArrayType(PrimitiveType("date")))
    type = PrimitiveType(_DELTA_TYPES.get(column.type, column.type))
    return Field(column.name, type, metadata={KIND: kind} if kind else None)


def _partition(name: str) -> dict[str, str | None]:
    if "/" not in name:
        return {}
    day = day_of(Path(name))
    return {"day": day.isoformat() if day else None}
