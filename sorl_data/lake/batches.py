"""Some days and columns of a snapshot as Arrow batches, with the rows that its view has."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sorl_data.contracts import Column
from sorl_data.lake.connection import identifier
from sorl_data.lake.layout import day_of, table_of
from sorl_data.lake.snapshots import Snapshot
from sorl_data.lake.views import create_view
from sorl_data.storage.cache import fetch

BATCH_ROWS = 250_000
CODED = pa.dictionary(pa.int32(), pa.string())
"""Text that is kept as numbers into a list of its values."""

_ARROW_TYPES = {
    "text": pa.string(),
    "number": pa.float64(),
    "integer": pa.int64(),
    "boolean": pa.bool_(),
    "timestamp": pa.timestamp("us", "UTC"),
    "date": pa.date32(),
}


def read_batches(
    connect: Callable[[], duckdb.DuckDBPyConnection],
    snapshot: Snapshot,
    days: Collection[date],
    columns: Sequence[Column],
    coded: Collection[str] = (),
) -> pa.RecordBatchReader:
    """The text columns that `coded` names come as `CODED`.

    Files that hold their rows as they are read without DuckDB, which would spell out each text.
    """
    schema = pa.schema(
        (column.name, CODED if column.name in coded else _ARROW_TYPES[column.type])
        for column in columns
    )
    paths = [path for day in days for path in snapshot.files_by_day.get(day, ())]
    has_events = snapshot.part_versions.keys() - {"revisions"}
    if has_events or any(table_of(path) != snapshot.table for path in paths):
        create_view(connection := connect(), snapshot, days)
        rows = connection.view(snapshot.table).select(", ".join(map(identifier, schema.names)))
        batches = _batches_of_query(rows, schema)
    else:
        batches = (batch for path in fetch(paths) for batch in _batches_of_file(path, schema))
    return pa.RecordBatchReader.from_batches(schema, batches)


def filled_columns(path: Path) -> Iterator[str]:
    """The columns of a data file but for those that its footer shows to be all null."""
    footer = pq.read_metadata(path)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            if not column.is_stats_set or column.statistics.null_count != group.num_rows:
                yield column.path_in_schema


def _batches_of_query(rows: duckdb.DuckDBPyRelation, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    try:
        with rows.to_arrow_reader(BATCH_ROWS) as batches:
            yield from (batch.cast(schema) for batch in batches)
    except OSError as error:  # Arrow's name for whatever fails after the first batch.
        raise duckdb.Error(str(error)) from None


def _batches_of_file(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    footer = pq.read_metadata(path)
    stored = [field for field in schema if field.name in footer.schema.names]
    coded = [field.name for field in stored if field.type == CODED]
    with pq.ParquetFile(path, metadata=footer, read_dictionary=coded, pre_buffer=False) as file:
        names = [field.name for field in stored]
        for batch in file.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
            yield pa.record_batch([_column(batch, field, path) for field in schema], schema)


def _column(batch: pa.RecordBatch, field: pa.Field, path: Path) -> pa.Array:
    """A file written before a column existed reads it as null."""
    if field.name == "day":
        return pa.repeat(pa.scalar(day_of(path), field.type), len(batch))
    if field.name not in batch.schema.names:
        return pa.nulls(len(batch), field.type)
    cells = batch[field.name]
    if field.type == pa.float64() and not pa.types.is_floating(cells.type):
        # A context column is stored as text. In one that holds numbers, NA means empty.
        cells = cells.cast(pa.string())
        cells = pc.if_else(pc.equal(cells, "NA"), None, cells)
    return cells.cast(field.type)
