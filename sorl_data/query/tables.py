"""Gives a DuckDB database every table of a workspace by name, and runs a query in it."""

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from sorl_data import impact, lake
from sorl_data.datasets.builder import build, empty_tables
from sorl_data.datasets.stored import table_files
from sorl_data.errors import SorlError
from sorl_data.impact.views import VIEWS as IMPACT_VIEWS
from sorl_data.query.estimated import create_estimated_tables
from sorl_data.registry import Registry
from sorl_data.storage.cache import fetch
from sorl_data.storage.locations import local_path
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

Files = Mapping[str, str | Path]

_COLUMN_NAMES = re.compile(r'"column_names":\[[^\]]*\]|"alias":"\w*"')
_VIEWS = ("episodes", "auctions", "landscapes", "performance", "rollup", "pacing", "delivery")
_POLICIES = pa.schema(
    [(name, pa.string()) for name in ("policy_id", "status", "algorithm")]
    + [("day", pa.date32()), ("parent", pa.string())]
    + [(name, pa.float64()) for name in ("test_ratio", "gain", "gain_low")]
)


def query(workspace: Workspace, sql: str, files: Files | None = None) -> pa.Table:
    """Runs one SELECT. Derived tables that it names are first brought up to date.

    Args:
        workspace: The workspace whose tables it reads.
        sql: The query, in DuckDB's SQL.
        files: Files that it may read too, each under a table name of its own.

    Returns:
        The whole result.

    Raises:
        SorlError: The query is wrong or is not one SELECT, or a file cannot be read.
    """
    with running(workspace, sql, files) as result:
        return result.to_arrow_table()


def connect(workspace: Workspace) -> duckdb.DuckDBPyConnection:
    """Opens a DuckDB database in memory with every table and view, for a notebook.

    Args:
        workspace: The workspace. Its derived tables are first brought up to date.

    Returns:
        An ordinary connection, which the caller closes. Its views show the workspace as it is
        now, so connect again after an ingest or a night.

    Raises:
        SorlError: The lake is damaged.
    """
    connection = lake.connect(workspace)
    try:
        with plain_errors():
            _open_tables(connection, workspace, None)
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def running(
    workspace: Workspace, sql: str, files: Files | None = None, output: Path | None = None
) -> Iterator[duckdb.DuckDBPyRelation]:
    """The query's result, for reading it a part at a time or for writing it to `output`."""
    with plain_errors(), lake.connect(workspace) as connection:
        statements = connection.extract_statements(sql)
        if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
            raise SorlError(
                "The tables are read-only: give exactly one SELECT statement. "
                "A PIVOT counts as one when it lists its values with IN."
            )
        _open_tables(connection, workspace, sql)
        for name, path in (files or {}).items():
            _open_file(connection, workspace, name, local_path(path, "A file"))
        _shut_in(connection, workspace, output)
        yield connection.sql(sql)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turns DuckDB's errors into ours."""
    try:
        yield
    except duckdb.Error as error:
        raise SorlError(str(error)) from None


def _open_file(
    connection: duckdb.DuckDBPyConnection, workspace: Workspace, name: str, path: Path
) -> None:
    from sorl_data.ingest.lookup_files import read_lookup_file  # Loads Polars.

    if name.lower() in {table.lower() for (table,) in connection.sql("SHOW TABLES").fetchall()}:
        raise SorlError(f"There is already a table {name}. Give the file another name: NAME={path}")
    connection.register(name, read_lookup_file(workspace, path))


def _shut_in(
    connection: duckdb.DuckDBPyConnection, workspace: Workspace, output: Path | None
) -> None:
    """A SELECT can call functions that touch files, so it may reach only the tables' own."""
    folders = [workspace.lake, workspace.derived]
    allowed = [form for folder in folders for form in (str(folder), glob.escape(str(folder)))]
    connection.execute("SET allowed_directories = $1", [allowed])
    if output:
        connection.execute("SET allowed_paths = $1", [[str(output)]])
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")


def _open_tables(
    connection: duckdb.DuckDBPyConnection, workspace: Workspace, sql: str | None
) -> None:
    """Creates every table and view, with the work that the query `sql`, or any, needs."""
    snapshots = {table: lake.snapshot(workspace, table) for table in lake.TABLES}
    read = _tables_read(connection, sql) if sql else None
    empties = empty_tables(workspace)
    derived = {table for table in empties if read is None or table in read}
    builds = build(workspace, None, snapshots) if derived else {}
    replayed = sorted(workspace.replayed.glob("*.parquet"))
    for table, empty in empties.items():
        files = [file for folder in builds.values() for file in table_files(folder, table)]
        files += replayed if files and table == "transitions" else []
        is_read = files and table in derived
        rows = _parquet(connection, files) if is_read else connection.from_arrow(empty)
        rows.create_view(f"built_{table}" if table in _VIEWS else table)
    for table, snapshot in snapshots.items():
        lake.create_view(connection, snapshot, None if read is None or table in read else [])
    policies = pa.Table.from_pylist(Registry(workspace).rows(), _POLICIES)
    connection.from_arrow(policies).create_view("policies")
    connection.execute("SET VARIABLE steps_per_day = $1", [workspace.settings.steps_per_day])
    create_estimated_tables(connection, workspace, builds, sql)
    for view in _VIEWS:
        connection.execute(sql_text(f"views/{view}"))
    impact.create_views(connection, workspace)


def _tables_read(connection: duckdb.DuckDBPyConnection, sql: str) -> set[str] | None:
    """Names that include every table which the query may read, or None if it may read any.

    Only those are built and fetched. `auctions` is also a column, so columns are left out.
    """
    if re.search(r"\bquery(_table)?\b", sql, re.IGNORECASE):
        return None
    ((tree,),) = connection.execute("SELECT json_serialize_sql($1::VARCHAR)", [sql]).fetchall()
    is_parsed = tree.startswith('{"error":false')
    names = set(re.findall(r"\w+", (_COLUMN_NAMES.sub("", tree) if is_parsed else sql).lower()))
    if names & IMPACT_VIEWS.keys():
        names |= {"journeys", "impressions", "campaigns"}
    for view in reversed(_VIEWS):  # A view reads only those before it.
        definition = re.sub("--.*", "", sql_text(f"views/{view}"))
        if names & set(re.findall(r"CREATE (?:VIEW|MACRO) (\w+)", definition)):
            names.update(re.findall(r"(?:FROM|JOIN) (\w+)", definition))
    return names


def _parquet(connection: duckdb.DuckDBPyConnection, files: list[Path]) -> duckdb.DuckDBPyRelation:
    paths = [glob.escape(str(file)) for file in fetch(files)]
    return connection.read_parquet(paths, hive_partitioning=False, union_by_name=True)
