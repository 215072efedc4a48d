from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, open_workspace
from sorl_data.cli.printing import print_note, print_rows, readable

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

_ROWS_IN_A_TABLE = 1000
# Python has nothing like an interval with months, or an infinite date.
_AS_TEXT = ("INTERVAL", "DATE")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT, in DuckDB's SQL. Try: SHOW TABLES")],
    file: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]PATH",
            help="A file to read as a table, named after the file unless NAME is given.",
        ),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.parquet", help="Write the result as Parquet, not to the screen."
        ),
    ] = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Query the logs, the derived tables and the policies. Read-only."""
    if to is not None and not to.lower().endswith((".parquet", ".pq")):
        raise typer.BadParameter(
            "name a .parquet file; for CSV or JSON, use --output", param_hint="--to"
        )
    files = dict(map(_named, file or []))
    if len(files) < len(file or []):
        raise typer.BadParameter("two files have one name; write NAME=PATH", param_hint="--file")

    from sorl_data.query.files import write_parquet
    from sorl_data.query.tables import running

    if to is not None:
        print_note(readable(f"Wrote {write_parquet(open_workspace(workspace), query, to, files)}"))
        return
    with running(open_workspace(workspace), query, files) as result:
        columns: list[str] = []
        for name in result.columns:
            while name in columns:
                name += "_"
            columns.append(name)
        rows = (dict(zip(columns, row, strict=True)) for row in _rows(result))
        shown = _ROWS_IN_A_TABLE if output is Output.table else None
        print_rows(islice(rows, shown), output, columns)
        if next(rows, None):
            print_note(f"Only the first {shown:,} rows are shown; --output csv gives them all.")


@app.command()
def views(
    to: Annotated[str, typer.Argument(metavar="FILE.duckdb", help="The database to write.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Write a DuckDB file with every table and view, for a BI tool. Run it again after a night."""
    from sorl_data.query.files import write_database

    print_note(readable(f"Wrote {write_database(open_workspace(workspace), to)}"))


def _named(file: str) -> tuple[str, str]:
    name, _, path = file.partition("=")
    # A path may have an equals sign of its own, as day=2026-03-02/part-0.csv has.
    if path and name.isidentifier() and not Path(file).exists():
        return name, path
    return Path(file).name.split(".")[0], file


def _rows(result: "duckdb.DuckDBPyRelation") -> Iterator[tuple[Any, ...]]:
    """The rows as Python's values. A time that Python cannot hold comes as DuckDB writes it."""
    cells = []
    for place, kind in enumerate(map(str, result.types), 1):
        cell = f"#{place}::VARCHAR" if kind in _AS_TEXT else f"#{place}"
        text = f"#{place}::VARCHAR" if "TIME" in kind or "DATE" in kind else "NULL"
        cells += [cell, text]
    for batch in result.project(", ".join(cells)).to_arrow_reader(_ROWS_IN_A_TABLE):
        yield from zip(*map(_values, batch.columns[::2], batch.columns[1::2]), strict=True)


def _values(cells: "pa.Array", texts: "pa.Array") -> list[Any]:
    if texts.null_count == len(texts):
        return list(cells.to_pylist())
    values = texts.to_pylist()
    for place, text in enumerate(values):
        if text not in ("infinity", "-infinity", "24:00:00"):
            with suppress(OverflowError, ValueError):
                values[place] = cells[place].as_py()
    return list(values)
