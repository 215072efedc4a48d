"""Arrow record batches, whose cells come typed. Parquet, ORC and Avro are read through this."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from sorl_data.ingest.content import Content
from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers import nested
from sorl_data.ingest.readers.base import Batch, Reader, check_width
from sorl_data.ingest.results import RefusedError
from sorl_data.support.zones import zone_names

BATCH_ROWS = 250_000
BATCH_BYTES = 64 << 20
# A few kilobytes can name one long value a million times. No log's rows are this long on average.
_MAX_MEAN_ROW_BYTES = 16 << 10


class ArrowReader(Reader):
    def __init__(
        self,
        kind: str,
        schema: pa.Schema,
        read: Callable[[list[str]], Iterable[pa.RecordBatch]],
        paths: Collection[str],
        is_packed: bool = True,
    ) -> None:
        """`read` takes the top-level columns that are needed, and may return others too.

        Those of the mapping's `paths` that lead into an array or a map count as columns.
        """
        self.kind = kind
        self.schema = schema
        self._read, self._is_packed = read, is_packed
        self._roots = {inner.name: top.name for top in schema for inner in dotted_fields([top])}
        self.names = [field.name for field in dotted_fields(schema)]
        check_width(len(self.names))
        keys = set(map(name_key, self.names))
        for path in paths:
            if name_key(path) not in keys and nested.type_at(schema, path) is not None:
                keys.add(name_key(path))
                self.names.append(path)
                self._roots[path] = nested.root_of(schema, path)

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        roots = {self._roots[name] for name in wanted}
        first_line, size = 1, 0
        for batch in self._read([name for name in self.schema.names if name in roots]):
            size += batch.nbytes if self._is_packed else 0
            check_row_size(size, first_line - 1 + batch.num_rows)
            for start in range(0, batch.num_rows, BATCH_ROWS):
                table = pa.table(batch.slice(start, BATCH_ROWS))
                yield partial(_batch, table, first_line, list(wanted))
                first_line += table.num_rows


@contextmanager
def opened(content: Content, scratch: Path, kind: str, *damage: type[Exception]) -> Iterator[Any]:
    """The content as a stream that can seek. Arrow's errors, and `damage`, refuse the file."""
    with content.seekable(scratch) as stream:
        try:
            yield stream
        except (OSError, pa.ArrowException, *damage) as error:
            raise RefusedError(f"The {kind} file is truncated or damaged ({error}).") from None


def check_row_size(size: int, rows: int) -> None:
    if size > max(BATCH_BYTES, rows * _MAX_MEAN_ROW_BYTES):
        raise RefusedError(
            f"Its rows unpack to {size // rows:,} bytes each; the limit is {_MAX_MEAN_ROW_BYTES:,}."
        )


def dotted_fields(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    """The fields, and those nested in them under dotted names."""
    for outer in fields:
        yield outer
        if pa.types.is_struct(outer.type):
            yield from dotted_fields(outer.flatten())


def as_series(name: str, column: pa.ChunkedArray) -> pl.Series:
    try:
        return pl.Series(name, _for_polars(column))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise RefusedError(f"Its column {name} has the unusable type {column.type}.") from None


def _batch(table: pa.Table, first_line: int, wanted: list[str]) -> Batch:
    """The wanted cells of a table whose rows are on consecutive lines."""
    dotted = {field.name for field in dotted_fields(table.schema)}
    repeated = nested.repeated_steps(name for name in wanted if name not in dotted)
    elements = nested.Elements(table, repeated)
    cells = {}
    for name in wanted:
        if name in dotted:
            column = _dotted_column(table, name)
            column = column.take(elements.rows) if repeated else column
        else:
            column = pa.chunked_array([elements.column(name)])
        cells[name] = as_series(name, column)
    return Batch(cells, pl.Series(elements.rows + first_line), partial(_records, table, first_line))


def _dotted_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    while name not in table.column_names:
        table = table.flatten()
    return table[name]


def _for_polars(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in a type that Polars reads without loss."""
    type = column.type
    if isinstance(type, pa.UuidType):
        return pa.chunked_array([[cell and str(cell) for cell in column.to_pylist()]], pa.string())
    if isinstance(type, pa.BaseExtensionType):
        return column.cast(type.storage_type)
    if pa.types.is_decimal(type):
        # Whole numbers may be ids. Other numbers go through text, which rounds them correctly.
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.decimal128(38, 0))
        return column.cast(pa.string()).cast(pa.float64())
    # A day is the date on the column's own clock, but Polars has no zones such as +05:30.
    if pa.types.is_timestamp(type) and type.tz and type.tz not in zone_names():
        return column.cast(pa.timestamp(type.unit, "UTC"))
    return column


def _records(table: pa.Table, first_line: int, lines: Sequence[int]) -> list[str]:
    # Slices, since `take` knows nothing of the string views that Polars gives.
    rows = pa.concat_tables([table[:0], *(table.slice(line - first_line, 1) for line in lines)])
    # As text, since Python has no time for some of what Parquet can hold.
    for index, field in enumerate(rows.schema):
        if pa.types.is_temporal(field.type):
            rows = rows.set_column(index, field.name, rows[index].cast(pa.string()))
    return [json.dumps(row, default=str) for row in rows.to_pylist()]
