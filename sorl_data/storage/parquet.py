"""Writes a large Arrow table as Parquet, at little cost in CPU."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(
    path: Path, rows: pa.Table, coded: Collection[str], rising: Collection[str], **options: Any
) -> None:
    """`coded` columns have few values, and `rising` ones are whole numbers close to their last.

    Trying a dictionary on any other column would cost more than writing it.
    """
    # A column that may hold nulls costs a flag for each row, to write and to read.
    fields = (
        field.with_nullable(column.null_count > 0)
        for field, column in zip(rows.schema, rows.columns, strict=True)
    )
    pq.write_table(
        pa.table(rows.columns, pa.schema(fields)),
        path,
        use_dictionary=list(coded),
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        store_schema=False,
        write_batch_size=16_384,
        **options,
    )


def as_arrow(rows: pl.DataFrame) -> pa.Table:
    """The frame's own memory, where `to_arrow` would copy each column into one piece."""
    return pa.table({column.name: pa.chunked_array(column) for column in rows})
