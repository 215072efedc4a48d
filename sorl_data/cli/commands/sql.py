from itertools import islice
from typing import Annotated

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app
from sorl_data.cli.printing import print_rows, say

_ROWS_IN_A_TABLE = 1000
_AS_TEXT = ("INTERVAL", "DATE")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT, in DuckDB's SQL. Try: SHOW TABLES")],
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Query the logs, the derived tables and the policies. Read-only."""
    from sorl_data.query import running
    from sorl_data.workspace import Workspace

    with running(Workspace.open(workspace), query) as result:
        columns: list[str] = []
        for name in result.columns:
            while name in columns:
                name += "_"
            columns.append(name)
        # Python has no like of an interval with months, nor of an infinite date.
        cells = ", ".join(
            f"#{place}::VARCHAR" if str(kind) in _AS_TEXT else f"#{place}"
            for place, kind in enumerate(result.types, 1)
        )
        rows = (
            dict(zip(columns, row, strict=True))
            for batch in result.project(cells).to_arrow_reader(_ROWS_IN_A_TABLE)
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        )
        shown = _ROWS_IN_A_TABLE if output is Output.table else None
        print_rows(islice(rows, shown), output, columns)
        if next(rows, None):
            say(f"Only the first {shown:,} rows are shown; --output csv gives them all.")
