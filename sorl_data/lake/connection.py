"""DuckDB over the lake."""

import uuid

import duckdb

from sorl_data.lake.clock import clock_macros
from sorl_data.storage.files import make_folder
from sorl_data.workspace import Workspace

# DuckDB asks for at least 125 MB a thread, and by default starts one for every core.
_MEGABYTES_PER_THREAD = 150


def connect(workspace: Workspace) -> duckdb.DuckDBPyConnection:
    """An in-memory database in the workspace's time zone, which downloads nothing."""
    make_folder(workspace.scratch)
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
    connection.execute(f"SET GLOBAL TimeZone = {literal(workspace.settings.timezone)}")
    connection.execute("SET enable_progress_bar = false")
    connection.execute(clock_macros(workspace.settings.timezone))
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
