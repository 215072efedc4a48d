"""Files for other programs to read: a query's result as Parquet, and the views as a database."""

import re
from pathlib import Path

import duckdb

from sorl_data.errors import SorlError
from sorl_data.lake.connection import identifier, literal
from sorl_data.query.tables import Files, connect, plain_errors, running
from sorl_data.storage.files import new_file
from sorl_data.storage.locations import local_path
from sorl_data.workspace import Workspace

_MARK = "Written by sorl views"
_VARIABLE = re.compile(r"getvariable\('(\w+)'\)")


def write_parquet(
    workspace: Workspace, sql: str, target: str | Path, files: Files | None = None
) -> Path:
    """Writes the query's result to a Parquet file, which appears whole or not at all."""
    path = _outside_the_tables(workspace, target)
    with new_file(path) as staged, running(workspace, sql, files, staged) as result:
        result.write_parquet(str(staged))
    return path


def write_database(workspace: Workspace, target: str | Path) -> Path:
    """Writes a DuckDB file with the views of `connect`. The large tables stay where they are."""
    workspace.require_folder("A file of views")
    path = _outside_the_tables(workspace, target)
    if path.exists() and not _is_our_database(path):
        raise SorlError(f"{path} exists, and `sorl views` did not write it. Name another file.")
    with plain_errors(), new_file(path) as staged, connect(workspace) as connection:
        _make_views_lasting(connection)
        connection.execute(f"COMMENT ON VIEW impressions IS {literal(_MARK)}")
        connection.execute(f"ATTACH {literal(str(staged))} AS target")
        connection.execute("COPY FROM DATABASE memory TO target; DETACH target")
    return path


def _outside_the_tables(workspace: Workspace, target: str | Path) -> Path:
    path = local_path(target, "The output").resolve()
    for own in (workspace.lake, workspace.derived, workspace.registry, workspace.nights):
        if path.is_relative_to(own.resolve()):
            raise SorlError(f"{path} is inside the workspace's {own.name}. Name another file.")
    if path.is_dir():
        raise SorlError(f"{path} is a folder. Name a file.")
    return path


def _make_views_lasting(connection: duckdb.DuckDBPyConnection) -> None:
    """Rids the views and macros of what ends with this process: Arrow tables, and variables."""

    def constant(call: re.Match[str]) -> str:
        value = "SELECT getvariable($1)::VARCHAR, typeof(getvariable($1))"
        ((text, kind),) = connection.execute(value, [call[1]]).fetchall()
        return "NULL" if text is None else f"CAST({literal(text)} AS {kind})"

    macros = (
        "SELECT function_name, parameters, function_type = 'table_macro', macro_definition "
        "FROM duckdb_functions() WHERE NOT internal AND macro_definition LIKE '%getvariable%'"
    )
    for name, parameters, is_table, body in connection.sql(macros).fetchall():
        head = f"{identifier(name)}({', '.join(map(identifier, parameters))})"
        lasting = "TABLE " * is_table + _VARIABLE.sub(constant, body)
        connection.execute(f"CREATE OR REPLACE MACRO {head} AS {lasting}")
    views = "SELECT view_name, sql FROM duckdb_views() WHERE NOT internal ORDER BY view_oid"
    for name, definition in connection.sql(views).fetchall():
        view = identifier(name)
        if not definition or "arrow_scan" in definition:
            connection.execute(f"CREATE TABLE copied AS FROM {view}; DROP VIEW {view}")
            connection.execute(f"ALTER TABLE copied RENAME TO {view}")
        elif _VARIABLE.search(definition):
            connection.execute(f"DROP VIEW {view}; {_VARIABLE.sub(constant, definition)}")


def _is_our_database(path: Path) -> bool:
    marks = "FROM duckdb_views() WHERE view_name = 'impressions' AND comment = ?"
    try:
        with duckdb.connect(path, read_only=True) as database:
            return bool(database.execute(marks, [_MARK]).fetchall())
    except duckdb.Error as error:
        raise SorlError(f"{path} exists, and cannot be opened to be replaced: {error}") from None
