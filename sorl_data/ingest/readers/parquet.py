"""Parquet, on its own or as a file of a Delta table."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute, parquet

from sorl_data.ingest.content import Content
from sorl_data.ingest.lines import MAX_LINE_BYTES
from sorl_data.ingest.readers.arrow import BATCH_BYTES, BATCH_ROWS, ArrowReader, opened
from sorl_data.ingest.results import RefusedError

_parquet_file = partial(
    parquet.ParquetFile,
    pre_buffer=False,
    buffer_size=1 << 20,
    page_checksum_verification=True,
    coerce_int96_timestamp_unit="us",
)


class ParquetReader(ArrowReader):
    def __init__(self, content: Content, paths: Collection[str], scratch: Path) -> None:
        self._open = partial(opened, content, scratch, "Parquet")
        self._live_rows = content.source.live_rows
        with self._open() as stream:
            file = _parquet_file(stream)
            stored = file.schema_arrow
            # Spark and Hive write INT96 in UTC without saying so. Impala writes the local clock.
            is_impala = (file.metadata.created_by or "").startswith("impala")
            int96 = [leaf.path for leaf in file.schema if leaf.physical_type == "INT96"]
        in_utc = set() if is_impala else {*int96, *(path.partition(".")[0] for path in int96)}
        in_table = content.source.delta_schema
        self._fields = {
            field.name: field.with_type(_in_utc(field.type)) if field.name in in_utc else field
            for field in stored
        }
        """Each column under its name in the file."""
        if in_table:
            self._fields = _as_in_delta(self._fields, in_table)
        self._is_as_stored = not in_table and not in_utc
        schema = stored if self._is_as_stored else pa.schema(self._fields.values())
        super().__init__("Parquet", schema, self._record_batches, paths)

    def _record_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        fields = {stored: field for stored, field in self._fields.items() if field.name in columns}
        live, start = self._live_rows, 0
        with self._open() as stream:
            file = _parquet_file(stream)
            rows = _rows_per_batch(stream, file, fields)
            for batch in file.iter_batches(rows, columns=list(fields), use_threads=False):
                if not self._is_as_stored:
                    batch = pa.record_batch(
                        {f.name: batch[stored].view(f.type) for stored, f in fields.items()}
                    )
                if live is not None:
                    mask = live.slice(min(start, len(live)), batch.num_rows)
                    start += batch.num_rows
                    beyond = pa.repeat(True, batch.num_rows - len(mask))
                    batch = batch.filter(pa.concat_arrays([mask, beyond]))
                yield batch


def _rows_per_batch(stream: Any, file: parquet.ParquetFile, columns: Collection[str]) -> int:
    """How many rows fit in memory, although each may spell out its dictionary's longest value."""
    longest: dict[int, int] = {}
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        for index in range(group.num_columns):
            chunk = group.column(index)
            path, size = chunk.path_in_schema, chunk.total_uncompressed_size
            is_wanted = path in columns or path.partition(".")[0] in columns
            if not is_wanted or chunk.physical_type != "BYTE_ARRAY" or not group.num_rows:
                continue
            mean = size // group.num_rows
            if size * file.metadata.num_rows <= BATCH_BYTES or mean > MAX_LINE_BYTES:
                size = mean
            else:  # One row brings the whole dictionary.
                coded = _parquet_file(stream, metadata=file.metadata, read_dictionary=[path])
                cells = next(coded.iter_batches(1, [number], [path], use_threads=False))[0]
                size = max(mean, _longest_value(cells))
            if size > MAX_LINE_BYTES:
                raise RefusedError(f"Its column {path} has a cell over the limit of 1 MiB.")
            size *= chunk.num_values // group.num_rows
            longest[index] = max(size, longest.get(index, 0))
    return min(max(BATCH_BYTES // max(sum(longest.values()), 1), 1), BATCH_ROWS)


def _longest_value(cells: pa.Array) -> int:
    if pa.types.is_dictionary(cells.type):
        return int(compute.max(compute.binary_length(cells.dictionary)).as_py() or 0)
    if pa.types.is_struct(cells.type):
        return max(map(_longest_value, cells.flatten()))
    return _longest_value(cells.values) if pa.types.is_nested(cells.type) else 0


def _in_utc(type: pa.DataType) -> pa.DataType:
    """The type, with each time that has no zone marked as UTC."""
    if pa.types.is_struct(type):
        return pa.struct(field.with_type(_in_utc(field.type)) for field in type)
    if pa.types.is_list(type):
        return pa.list_(_in_utc(type.value_type))
    return pa.timestamp(type.unit, type.tz or "UTC") if pa.types.is_timestamp(type) else type


def _as_in_delta(fields: Mapping[str, pa.Field], struct: Mapping[str, Any]) -> dict[str, pa.Field]:
    """The fields that the table still has, as it names them now.

    Under column mapping, a file keeps a physical name that renaming the column does not change.
    """
    found = {}
    for column in struct["fields"]:
        stored = column["metadata"].get("delta.columnMapping.physicalName", column["name"])
        if stored in fields:
            found[stored] = pa.field(column["name"], _typed(fields[stored].type, column["type"]))
    return found


def _typed(type: pa.DataType, in_delta: Any) -> pa.DataType:
    if pa.types.is_struct(type) and isinstance(in_delta, dict):
        renamed = _as_in_delta({field.name: field for field in type}, in_delta)
        return pa.struct(renamed.get(f.name, f.with_name(f"dropped {f.name}")) for f in type)
    if pa.types.is_list(type):
        return pa.list_(_typed(type.value_type, in_delta["elementType"]))
    if pa.types.is_timestamp(type):
        return pa.timestamp(type.unit, "UTC" if in_delta == "timestamp" else None)
    return type
