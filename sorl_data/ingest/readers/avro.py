"""Avro container files. Their records become Arrow batches, typed by the file's own schema."""

import io
import json
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cramjam
import fastavro
import pyarrow as pa
from fastavro.read import BLOCK_READERS

from sorl_data.ingest.content import Content
from sorl_data.ingest.readers.arrow import ArrowReader, opened
from sorl_data.ingest.results import RefusedError

# Fewer than in other formats, since they are first held as Python objects.
_BATCH_ROWS = 20_000
_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int64(),
    "long": pa.int64(),
    "float": pa.float64(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "date": pa.date32(),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
    "local-timestamp-nanos": pa.timestamp("ns"),
    "time-millis": pa.string(),
    "time-micros": pa.string(),
    "uuid": pa.string(),
}
_MAX_DECIMAL_DIGITS = 76


def _zstandard_block(file: Any) -> io.BytesIO:
    packed: Any = fastavro.schemaless_reader(file, "bytes", None)
    return io.BytesIO(cramjam.zstd.decompress(packed))


# Below Python 3.14, fastavro's own needs a further package.
BLOCK_READERS["zstandard"] = _zstandard_block


class AvroReader(ArrowReader):
    def __init__(self, content: Content, paths: Collection[str], scratch: Path) -> None:
        # fastavro has no error of its own for a damaged file.
        self._open = partial(opened, content, scratch, "Avro", Exception)
        with self._open() as stream:
            header = fastavro.reader(stream).metadata
            record = _arrow_type(json.loads(header["avro.schema"]), {})
        if not pa.types.is_struct(record):
            raise RefusedError("The Avro file holds single values, not records with fields.")
        super().__init__("Avro", pa.schema(record), self._record_batches, paths)

    def _record_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as stream:
            file: Any = fastavro.reader(pa.BufferedInputStream(stream, 1 << 20))
            while rows := list(islice(file, _BATCH_ROWS)):
                yield pa.record_batch(
                    {
                        name: _array([row[name] for row in rows], self.schema.field(name).type)
                        for name in columns
                    }
                )


def _arrow_type(avro: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    """Text stands in for an enum, for a union of several types and for a record within itself."""
    if isinstance(avro, list):
        choices = {_arrow_type(choice, named) for choice in avro if choice != "null"}
        return choices.pop() if len(choices) == 1 else pa.string()
    if isinstance(avro, str):
        return _TYPES.get(avro, named.get(avro.rpartition(".")[2], pa.string()))
    kind, logical = avro["type"], avro.get("logicalType")
    if logical == "decimal":
        # BigQuery's BIGNUMERIC says 77 digits, which is one more than Arrow allows.
        type = pa.decimal256(min(avro["precision"], _MAX_DECIMAL_DIGITS), avro.get("scale", 0))
    elif (kind, logical) == ("fixed", "uuid"):
        type = pa.uuid()
    elif logical in _TYPES:
        type = _TYPES[logical]
    elif kind == "record":
        type = pa.struct((f["name"], _arrow_type(f["type"], named)) for f in avro["fields"])
    elif kind == "array":
        type = pa.list_(_arrow_type(avro["items"], named))
    elif kind == "map":
        type = pa.map_(pa.string(), _arrow_type(avro["values"], named))
    else:
        type = _arrow_type(kind, named)
    if "name" in avro:
        named[avro["name"].rpartition(".")[2]] = type
    return type


def _array(values: list[Any], type: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, type)
    except pa.ArrowException:
        return pa.array([_with_text(value, type) for value in values], type)


def _with_text(value: Any, type: pa.DataType) -> Any:
    """The value, with text wherever the type has it."""
    if value is None:
        return None
    if pa.types.is_struct(type):
        return {field.name: _with_text(value[field.name], field.type) for field in type}
    if pa.types.is_map(type):
        return {key: _with_text(item, type.item_type) for key, item in value.items()}
    if pa.types.is_list(type):
        return [_with_text(item, type.value_type) for item in value]
    if pa.types.is_string(type):
        return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
    return value
