"""Built-in formats: SQL turns a file's own columns into the lake's."""

import glob
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from sorl_data import lake
from sorl_data.contracts import contract
from sorl_data.contracts.validation import faults
from sorl_data.ingest.mappings import BuiltIn
from sorl_data.ingest.rows import Rows, completed
from sorl_data.storage.parquet import as_arrow, write_parquet
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

_BATCH_ROWS = 250_000


def reshaped(
    workspace: Workspace, format: BuiltIn, source: Iterable[pl.DataFrame], scratch: Path
) -> Iterator[tuple[str, Rows]]:
    """Each table's rows. A query gives a row a `problem` to send it to quarantine."""
    # On disk, because a row's price can depend on rows anywhere else in the file.
    parts: list[str] = []
    for rows in source:
        part = scratch / f"source-{uuid.uuid4().hex}.parquet"
        write_parquet(part, as_arrow(rows), (), ["line"], compression="lz4", write_statistics=False)
        parts.append(glob.escape(str(part)))
    if not parts:
        return
    with lake.connect(workspace) as connection:
        connection.read_parquet(parts, hive_partitioning=False).create_view("source")
        # So that the query runs on while the batch before is checked and written.
        connection.execute("SET streaming_buffer_size = '64MB'")
        parameters = {}
        if format.outcome:
            lake.create_view(connection, lake.snapshot(workspace, "impressions"))
            parameters["outcome"] = format.outcome
        for table, query in format.queries.items():
            result = connection.sql(sql_text(query), params=parameters or None)
            for batch in result.to_arrow_reader(_BATCH_ROWS):
                yield table, _checked(table, pl.DataFrame(batch))


def _checked(table: str, result: pl.DataFrame) -> Rows:
    result = result.with_columns(pl.selectors.datetime().dt.convert_time_zone("UTC"))
    rows = completed(contract(table), result)
    reason = pl.coalesce(
        pl.col("problem") if "problem" in result else pl.lit(None, pl.String),
        pl.lit(faults(contract(table), rows), pl.String),
    )
    result = result.with_columns(reason=reason)
    record = pl.struct(pl.exclude("line", "problem", "reason")).struct.json_encode()
    bad = result.drop_nulls("reason").select("line", "reason", record=record)
    return Rows(rows.filter(result["reason"].is_null()) if bad.height else rows, bad)
