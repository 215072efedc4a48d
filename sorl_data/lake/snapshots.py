"""A table as it stood at one version."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from sorl_data.contracts import Contract, contract
from sorl_data.errors import SorlError
from sorl_data.lake.layout import journal_path, read_record, timezone_path
from sorl_data.workspace import Workspace

KIND = "sorl.kind"
"""The key of a Delta column's metadata that holds its kind."""


@dataclass(frozen=True)
class Snapshot:
    table: str
    version: int | None
    """None if the table has never been written."""
    files_by_day: dict[date | None, list[Path]]
    """Files are immutable and uniquely named. A table not cut by day has them under None."""
    stored_columns: tuple[str, ...] = field(default=(), repr=False)
    kinds: Mapping[str, str] = field(default_factory=dict, repr=False)
    """`number` or `text`, for each context column that is stored as text and has a value."""

    @property
    def contract(self) -> Contract:
        """The table's contract, with the context columns delivered so far, as they read."""
        numbers = [name for name, kind in self.kinds.items() if kind == "number"]
        return contract(self.table).with_context(self.stored_columns, numbers)


def snapshot(workspace: Workspace, table: str, version: int | None = None) -> Snapshot:
    """The table at `version`, or as the last finished ingest left it."""
    by_day = contract(table).by_day
    folder = workspace.lake / table
    delta = open_delta(folder, version)
    # Read after the table: with no journal by now, whatever was loaded above is finished.
    journal = read_record(journal_path(workspace))
    if version is None and journal and table in journal["tables"]:
        before = journal["tables"][table]["version_before"]
        delta = None if before is None else open_delta(folder, before)
    if delta is None:
        return Snapshot(table, None, {})
    if table == "impressions":
        _check_timezone(workspace)
    files_by_day: dict[date | None, list[Path]] = {}
    for path in sorted(folder / name for name in file_names(delta)):
        day = date.fromisoformat(path.parent.name.removeprefix("day=")) if by_day else None
        files_by_day.setdefault(day, []).append(path)
    columns = tuple(column.name for column in delta.schema().fields)
    return Snapshot(table, delta.version(), files_by_day, columns, kinds_of(delta))


def open_delta(folder: Path, version: int | None = None) -> DeltaTable | None:
    if version is None and not any((folder / "_delta_log").glob("*.json")):
        return None
    try:
        return DeltaTable(folder.as_uri(), version)
    except (DeltaError, OSError) as error:
        which = "The log" if version is None else f"Version {version}"
        raise SorlError(f"{which} of the table in {folder} cannot be read: {error}") from None


def file_names(delta: DeltaTable) -> list[str]:
    """Relative to the table's folder, so that a workspace can be moved."""
    return list(delta.get_add_actions().column("path").to_pylist())


def kinds_of(delta: DeltaTable) -> dict[str, str]:
    fields = delta.schema().fields
    return {column.name: column.metadata[KIND] for column in fields if KIND in column.metadata}


def _check_timezone(workspace: Workspace) -> None:
    stored = read_record(timezone_path(workspace))
    if stored and stored["timezone"] != workspace.settings.timezone:
        raise SorlError(
            f"The days in this lake were cut in the time zone {stored['timezone']}, but sorl.toml "
            f'now says {workspace.settings.timezone}. Set timezone = "{stored["timezone"]}" '
            "again, or ingest the logs into a new workspace."
        )
