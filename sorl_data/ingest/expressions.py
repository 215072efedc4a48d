"""A mapping's SQL. It is one value computed from one row of the file, and can read nothing else."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from sorl_data.ingest.names import name_key
from sorl_data.ingest.results import RefusedError
from sorl_data.lake.connection import literal

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "1GB",
    "threads": 1,
}
# What is left out tells of the database or the moment, or looks at more than one row. One
# consistent form is enough: DuckDB counts no form that takes a time with a zone, even of +.
_ROW_FUNCTIONS = """
    SELECT function_name FROM duckdb_functions()
    WHERE function_type IN ('scalar', 'macro')
        AND NOT regexp_matches(function_name, '^(age$|current_|pg_|getenv|json_.*_plan)')
    GROUP BY ALL
    HAVING bool_or(coalesce(
        stability = 'CONSISTENT', NOT regexp_matches(macro_definition, '(?i)select|current_')
    ))
"""
_BEYOND_THE_ROW = {"SUBQUERY", "WINDOW", "STAR", "PARAMETER", "POSITIONAL_REFERENCE", "DEFAULT"}
_TEXT_ADVICE = " A text file's cells are text, so write price::DOUBLE for a number."


@dataclass(frozen=True)
class Expression:
    written: str
    names: tuple[str, ...]
    """The file's columns that it reads."""
    sql: str
    """With those columns called c0, c1 and so on."""

    def evaluate(
        self, cells: Mapping[str, pl.Series], rows: int, zone: str
    ) -> tuple[pa.ChunkedArray, pl.Series]:
        """Each row's value, and the positions of the rows on which it fails."""
        found = {name_key(name): column for name, column in cells.items()}
        empty = pl.repeat(None, rows, dtype=pl.String, eager=True)
        given = {f"c{n}": found.get(name_key(name), empty) for n, name in enumerate(self.names)}
        query = f"SELECT TRY({{'value': {self.sql}}}) AS result FROM rows"
        try:
            results = sealed_query(query, pl.DataFrame(given or [empty]).to_arrow(), zone)["result"]
        except duckdb.Error as error:
            advice = _TEXT_ADVICE * ("VARCHAR" in str(error))
            raise RefusedError(f"The SQL {self.written!r} fails: {_gist(error)}{advice}") from None
        return results.flatten()[0], pl.Series(results.is_null()).arg_true()


@lru_cache(maxsize=1024)
def expression(written: str) -> Expression:
    """Raises `ValueError` unless it is an expression over one row."""
    try:
        tree, plain = _parsed(f"SELECT (\n{written}\n)"), _parsed("SELECT 1")
        (statement, *others), (bare,) = tree["statements"], plain["statements"]
        query = statement["node"]
        if others or query | {"select_list": []} != bare["node"] | {"select_list": []}:
            raise ValueError("it must be one expression, not a query")
        names: list[str] = []
        for column in _columns_in(query["select_list"], set()):
            names.append(".".join(column["column_names"]))
            column["column_names"] = [f"c{len(names) - 1}"]
        sql = _value(f"json_deserialize_sql({literal(json.dumps(tree))})").removeprefix("SELECT ")
    except (RecursionError, duckdb.Error):
        raise ValueError("it is nested too deeply") from None
    if len(query["select_list"]) > 1:
        raise ValueError("it must be one expression, not several")
    return Expression(written, tuple(names), sql)


def sealed_query(sql: str, rows: pa.Table, zone: str = "UTC") -> pa.Table:
    """Runs a query on the table `rows`, in a database with no other data and no way to files."""
    with _database(zone).cursor() as cursor:
        return cursor.register("rows", rows).sql(sql).to_arrow_table()


@cache
def _database(zone: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_SEALED)
    return connection.execute(
        f"SET GLOBAL TimeZone = {literal(zone)}; SET lock_configuration = true"
    )


@cache
def _row_functions() -> set[str]:
    return set(sealed_query(_ROW_FUNCTIONS, pa.table({"_": [0]}))[0].to_pylist())


def _value(sql: str) -> str:
    return str(sealed_query(f"SELECT {sql}", pa.table({"_": [0]}))[0][0].as_py())


def _parsed(query: str) -> Any:
    tree = json.loads(_value(f"json_serialize_sql({literal(query)})"))
    if tree["error"]:
        raise ValueError(tree["error_message"])
    return tree


def _columns_in(node: Any, parameters: set[str]) -> Iterator[dict[str, Any]]:
    """The references to columns in a syntax tree, which are not to a lambda's `parameters`."""
    if isinstance(node, list):
        for item in node:
            yield from _columns_in(item, parameters)
    elif isinstance(node, dict):
        kind = node.get("class")
        if kind in _BEYOND_THE_ROW:
            raise ValueError("it can read only the columns of one row of the file")
        if kind == "FUNCTION" and node["function_name"].lower() not in _row_functions():
            raise ValueError(f"{node['function_name']} is not a function of one row's cells")
        if kind == "LAMBDA" and node["syntax_type"] == "LAMBDA_KEYWORD":
            parameters = parameters | {
                c["column_names"][0] for c in _columns_in(node["lhs"], set())
            }
        if kind != "COLUMN_REF":
            yield from _columns_in(list(node.values()), parameters)
        elif node["column_names"][0] not in parameters:
            yield node


def _gist(error: duckdb.Error) -> str:
    return re.sub(r"^\w+ Error: | You might.*", "", str(error).splitlines()[0])
