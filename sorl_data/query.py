"""Read-only SQL over every table of a workspace, by name."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from sorl_data import impact, lake
from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.replay.builder import build, empty_tables
from sorl_data.resources import sql_text
from sorl_data.workspace import Workspace

__all__ = ["query"]

_NEEDS_BUILD = re.compile(r"\b(landscapes|episodes|transitions|pacing)\b", re.IGNORECASE)
_VIEWS = ("performance", "rollup", "pacing")
_POLICIES = pa.schema(
    [(name, pa.string()) for name in ("policy_id", "status", "algorithm")]
    + [("day", pa.date32()), ("parent", pa.string())]
    + [(name, pa.float64()) for name in ("test_ratio", "gain", "gain_low")]
)


def query(workspace: Workspace, sql: str) -> pa.Table:
    """Runs one SELECT. Derived tables that it names are first brought up to date."""
    with running(workspace, sql) as result:
        return result.to_arrow_table()


@contextmanager
def running(workspace: Workspace, sql: str) -> Iterator[duckdb.DuckDBPyRelation]:
    """The query's result, for reading it a part at a time."""
    try:
        with lake.connect(workspace) as connection:
            statements = connection.extract_statements(sql)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise SorlError(
                    "The tables are read-only: give exactly one SELECT statement. "
                    "A PIVOT counts as one when it lists its values with IN."
                )
            _open_tables(connection, workspace, derived=bool(_NEEDS_BUILD.search(sql)))
            yield connection.sql(sql)
    except duckdb.Error as error:
        raise SorlError(str(error)) from None


def _open_tables(
    connection: duckdb.DuckDBPyConnection, workspace: Workspace, derived: bool
) -> None:
    snapshots = {table: lake.snapshot(workspace, table) for table in lake.TABLES}
    folders = list(build(workspace, None, snapshots).values()) if derived else []
    replayed = sorted((workspace.derived / "replayed").glob("*.parquet"))
    for table, empty in empty_tables(workspace).items():
        files = [folder / f"{table}.parquet" for folder in folders]
        files += replayed if files and table == "transitions" else []
        (_parquet(connection, files) if files else connection.from_arrow(empty)).create_view(table)
    for snapshot in snapshots.values():
        lake.create_view(connection, snapshot)
    policies = pa.Table.from_pylist(Registry(workspace).rows(), _POLICIES)
    connection.from_arrow(policies).create_view("policies")
    connection.execute("SET VARIABLE steps_per_day = $1", [workspace.settings.steps_per_day])
    for view in _VIEWS:
        connection.execute(sql_text(f"views/{view}"))
    impact.create_views(connection, workspace)
    # A SELECT can still call functions that touch files, so it is shut in with the tables.
    folders = [workspace.lake, workspace.derived]
    allowed = [form for folder in folders for form in (str(folder), glob.escape(str(folder)))]
    connection.execute("SET allowed_directories = $1", [allowed])
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")


def _parquet(connection: duckdb.DuckDBPyConnection, files: list[Path]) -> duckdb.DuckDBPyRelation:
    paths = [glob.escape(str(file)) for file in files]
    return connection.read_parquet(paths, hive_partitioning=False, union_by_name=True)
