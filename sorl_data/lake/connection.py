"""DuckDB over the lake."""

import glob
import uuid
from collections.abc import Iterable
from datetime import date

import duckdb

from sorl_data.errors import SorlError
from sorl_data.lake.snapshots import Snapshot
from sorl_data.workspace import Workspace

# DuckDB asks for at least 125 MB a thread, and by default starts one for every core.
_MEGABYTES_PER_THREAD = 150
_DAY_OF_FILE = "right(parse_path(filename)[-2], 10)::DATE"


def connect(workspace: Workspace) -> duckdb.DuckDBPyConnection:
    """An in-memory database in the workspace's time zone, which downloads nothing."""
    workspace.scratch.mkdir(exist_ok=True)
    megabytes = workspace.settings.memory_limit_mb
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{megabytes}MB",
            # DuckDB's spill files have fixed names, so two processes cannot share a folder.
            "temp_directory": str(workspace.scratch / f"spill-{uuid.uuid4().hex}"),
        }
    )
    connection.execute(
        "SET threads = least(current_setting('threads'), ?)", [megabytes // _MEGABYTES_PER_THREAD]
    )
    connection.execute(f"SET GLOBAL TimeZone = {_literal(workspace.settings.timezone)}")
    connection.execute("SET enable_progress_bar = false")
    return connection


def create_view(
    connection: duckdb.DuckDBPyConnection,
    snapshot: Snapshot,
    days: Iterable[date | None] | None = None,
) -> None:
    """Makes the snapshot, or some of its days, a view with all the contract's columns."""
    contract = snapshot.contract
    wanted = None if days is None else set(days)
    paths = [
        _literal(glob.escape(str(path)))
        for day, files in snapshot.files_by_day.items()
        if wanted is None or day in wanted
        for path in files
    ]
    # A view takes no bound parameters, so its text is assembled here.
    types = {_identifier(name): column.sql_type for name, column in contract.columns.items()}
    rows = f"SELECT {', '.join(f'NULL::{type} AS {name}' for name, type in types.items())} LIMIT 0"
    if paths:
        # Hive partitioning would also take columns from the folders above the workspace.
        day = f", {_DAY_OF_FILE} AS day" if contract.by_day else ""
        # A file written before a column existed lacks it, and reads it as null.
        rows = (
            f"({rows}) UNION ALL BY NAME SELECT *{day} FROM read_parquet([{', '.join(paths)}], "
            "hive_partitioning = false, union_by_name = true, filename = true)"
        )
    columns = ", ".join(f"{name}::{type} AS {name}" for name, type in types.items())
    query = f"SELECT {columns} FROM ({rows})"
    try:
        connection.execute(f"CREATE OR REPLACE VIEW {_identifier(snapshot.table)} AS {query}")
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise SorlError(f"A file of the table {snapshot.table} is damaged: {error}") from None


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
