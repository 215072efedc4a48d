"""Arrow record batches, whose cells come typed."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import polars as pl
import pyarrow as pa

from sorl_data.ingest.readers.base import Batch, check_width, dotted_column, dotted_fields

BATCH_ROWS = 250_000


class ArrowReader:
    """`read` takes the top-level columns that are needed, and may return others too."""

    delimiter: str | None = None

    def __init__(
        self, kind: str, schema: pa.Schema, read: Callable[[list[str]], Iterable[pa.RecordBatch]]
    ) -> None:
        self.kind = kind
        self.notes: list[str] = []
        self.names = [field.name for field in dotted_fields(schema)]
        self._schema = schema
        self._read = read
        check_width(len(self.names))

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        columns = [
            field.name
            for field in self._schema
            if any(inner.name in wanted for inner in dotted_fields([field]))
        ]
        first_line = 1
        for batch in self._read(columns):
            for start in range(0, batch.num_rows, BATCH_ROWS):
                table = pa.table(batch.slice(start, BATCH_ROWS))
                yield partial(_convert, table, first_line, list(wanted))
                first_line += table.num_rows


def _convert(table: pa.Table, first_line: int, wanted: Sequence[str]) -> Batch:
    cells = {name: dotted_column(table, name) for name in wanted}
    lines = pl.int_range(first_line, first_line + table.num_rows, eager=True)
    return Batch(cells, lines, partial(_records, table, first_line))


def _records(table: pa.Table, first_line: int, lines: Sequence[int]) -> list[str]:
    rows = table.take([line - first_line for line in lines])
    # As text, since Python has no time for some of what Parquet can hold.
    for index, field in enumerate(rows.schema):
        if pa.types.is_temporal(field.type):
            rows = rows.set_column(index, field.name, rows[index].cast(pa.string()))
    return [json.dumps(row, default=str) for row in rows.to_pylist()]
