"""A table as it stood at one version."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from sorl_data.contracts import EVENT_TABLES, Contract, contract
from sorl_data.errors import SorlError
from sorl_data.lake.layout import FORMAT_VERSION, day_of, table_of
from sorl_data.storage.files import read_record
from sorl_data.workspace import Workspace

PARTS = ("revisions", "bids", *EVENT_TABLES)
"""The tables that `impressions` shows joined with its own rows."""
PART_VERSIONS = "sorl.parts"
"""The property of the Delta table `impressions` that holds their versions, as JSON."""
KIND = "sorl.kind"
"""The key of a Delta column's metadata that holds its kind."""
LATER_KINDS = "sorl.kinds"
"""From format 3, the property of a Delta table that holds the kinds found since, as JSON."""


@dataclass(frozen=True)
class Snapshot:
    table: str
    version: int | None
    """None if the table has never been written."""
    files_by_day: dict[date | None, list[Path]]
    """Files are immutable and uniquely named. Those of a table that is not cut by day, and events
    that wait for their bid, are under None. `impressions` lists the files of its parts too."""
    stored_columns: tuple[str, ...] = field(default=(), repr=False)
    kinds: Mapping[str, str] = field(default_factory=dict, repr=False)
    """`number` or `text`, for each context column that is stored as text and has a value."""
    rows: Mapping[Path, int] = field(default_factory=dict, repr=False)
    """How many rows each file has."""
    part_versions: Mapping[str, int] = field(default_factory=dict, repr=False)
    """For `impressions`, the version of each part that has been written."""

    @property
    def contract(self) -> Contract:
        """The table's contract, with the context columns delivered so far, as they read."""
        numbers = [name for name, kind in self.kinds.items() if kind == "number"]
        return contract(self.table).with_context(self.stored_columns, numbers)

    @property
    def counts_conversions(self) -> bool:
        """Whether an impression without a conversion event has 0 conversions, not unknown ones."""
        return "conversions" in self.part_versions

    def inputs(self, day: date) -> list[str]:
        """Names all that the day's rows depend on, for the fingerprint of what is built on them."""
        names = sorted(path.name for path in self.files_by_day.get(day, ()))
        return [*names, "conversions"] if self.counts_conversions else names

    def without_events(self) -> "Snapshot":
        """The same auctions without their notices and conversions, which is quicker to count."""
        files = {
            day: [path for path in paths if table_of(path) not in EVENT_TABLES]
            for day, paths in self.files_by_day.items()
        }
        parts = {name: v for name, v in self.part_versions.items() if name not in EVENT_TABLES}
        return replace(self, files_by_day=files, part_versions=parts)

    def part(self, table: str) -> "Snapshot":
        """The files of this snapshot that belong to one Delta table."""
        files = {
            day: [path for path in paths if table_of(path) == table]
            for day, paths in self.files_by_day.items()
        }
        version = self.version if table == self.table else self.part_versions.get(table)
        return Snapshot(table, version, files, self.stored_columns, self.kinds)


def snapshot(workspace: Workspace, table: str, version: int | None = None) -> Snapshot:
    """The table at `version`, or as the last finished ingest left it.

    A version of `impressions` fixes the versions of its parts, so one number names the joined rows.
    """
    workspace.refresh(max_age=1)
    whole = stored_snapshot(workspace, table, version)
    for name, part_version in whole.part_versions.items():
        whole = _with_part(whole, stored_snapshot(workspace, name, part_version))
    return whole


def stored_snapshot(workspace: Workspace, table: str, version: int | None = None) -> Snapshot:
    """The Delta table alone: for `impressions`, the rows delivered whole, without revisions."""
    by_day = contract(table).by_day
    folder = workspace.lake_table(table)
    delta = _latest(workspace, table) if version is None else open_delta(folder, version)
    if delta is None:
        return Snapshot(table, None, {})
    if table == "impressions":
        _check_timezone(workspace)
    rows = {folder / name: count for name, count in sorted(file_rows(delta).items())}
    files_by_day: dict[date | None, list[Path]] = {}
    for path in rows:
        files_by_day.setdefault(day_of(path) if by_day else None, []).append(path)
    columns = tuple(column.name for column in delta.schema().fields)
    return Snapshot(
        table,
        delta.version(),
        files_by_day,
        columns,
        kinds_of(delta),
        rows,
        part_versions_of(delta),
    )


def open_delta(folder: Path, version: int | None = None) -> DeltaTable | None:
    if version is None and not any((folder / "_delta_log").glob("*.json")):
        return None
    try:
        return DeltaTable(folder.as_uri(), version)
    except (DeltaError, OSError) as error:
        which = "The log" if version is None else f"Version {version}"
        raise SorlError(f"{which} of the table in {folder} cannot be read: {error}") from None


def file_rows(delta: DeltaTable) -> dict[str, int]:
    """Each file's rows, by its path in the table's folder, so that a workspace can be moved."""
    actions = delta.get_add_actions()
    names, counts = (actions.column(name).to_pylist() for name in ("path", "num_records"))
    return dict(zip(names, counts, strict=True))


def kinds_of(delta: DeltaTable) -> dict[str, str]:
    fields = delta.schema().fields
    first = {column.name: column.metadata[KIND] for column in fields if KIND in column.metadata}
    return first | dict(json.loads(delta.metadata().configuration.get(LATER_KINDS, "{}")))


def part_versions_of(delta: DeltaTable) -> dict[str, int]:
    return dict(json.loads(delta.metadata().configuration.get(PART_VERSIONS, "{}")))


def last_writes(workspace: Workspace) -> dict[str, dict[str, Any]]:
    """Each table's last change as it was journalled, with the `version_after` that it made."""
    record = read_record(workspace.lake_writes, FORMAT_VERSION)
    return dict(record["tables"]) if record else {}


def has_lost(delta: DeltaTable | None, write: Mapping[str, Any] | None) -> bool:
    """Whether the table's log ends before a write that is known to have been made."""
    return write is not None and (delta is None or delta.version() < write["version_after"])


def _latest(workspace: Workspace, table: str) -> DeltaTable | None:
    folder = workspace.lake_table(table)
    # Read before the table, which is written first, and so cannot seem to lag behind.
    write = last_writes(workspace).get(table)
    delta = open_delta(folder)
    if has_lost(delta, write):
        raise SorlError(
            f"The table {table} has lost commits from {folder / '_delta_log'}, and with them rows. "
            "If they were its last write, the next `sorl ingest` or `sorl nightly` makes it again. "
            "Otherwise restore the lake from a backup."
        )
    # Read after the table: with no journal by now, whatever was loaded above is finished.
    journal = read_record(workspace.lake_journal, FORMAT_VERSION)
    if journal and table in journal["tables"]:
        before = journal["tables"][table]["version_before"]
        return None if before is None else open_delta(folder, before)
    return delta


def _with_part(whole: Snapshot, part: Snapshot) -> Snapshot:
    days = sorted(day for day in {*whole.files_by_day, *part.files_by_day} if day)
    texts = {name: kind for name, kind in whole.kinds.items() if kind == "text"}
    return replace(
        whole,
        files_by_day={
            day: whole.files_by_day.get(day, []) + part.files_by_day.get(day, []) for day in days
        },
        stored_columns=tuple(dict.fromkeys(whole.stored_columns + part.stored_columns)),
        kinds={**whole.kinds, **part.kinds, **texts},
        rows={**whole.rows, **part.rows},
    )


def _check_timezone(workspace: Workspace) -> None:
    stored = read_record(workspace.lake_timezone, FORMAT_VERSION)
    if stored and stored["timezone"] != workspace.settings.timezone:
        raise SorlError(
            f"The days in this lake were cut in the time zone {stored['timezone']}, but sorl.toml "
            f'now says {workspace.settings.timezone}. Set timezone = "{stored["timezone"]}" '
            "again, or ingest the logs into a new workspace."
        )
