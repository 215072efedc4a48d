"""JSON Lines, and JSON objects written end to end, as Firehose delivers them.

Arrow reads a block whose lines are all shaped like the file's first ones. Any other block is
read a line at a time, ten times slower, into text for `cells` to read.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import json as arrow_json

from sorl_data.ingest.content import Content
from sorl_data.ingest.lines import MAX_LINE_BYTES, Block, blocks
from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers import nested
from sorl_data.ingest.readers.arrow import batch_of
from sorl_data.ingest.readers.base import Batch, check_width, dotted_fields
from sorl_data.ingest.results import RefusedError

MAX_NESTING = 32
# Where one object ends and the next begins. Within a string the quote would be escaped, or would
# close the string and be followed by punctuation.
_BETWEEN_OBJECTS = re.compile(rb'\}(?=[ \t]*\{[ \t]*"[^\s,:\]}"])')
_BYTES_BETWEEN_OBJECTS = 64
# Chosen by hand: enough to show the keys and types of most logs, and quick to parse in Python.
_FIRST_OBJECTS = 32
_ARROW_TYPES = {"number": pa.float64(), "integer": pa.float64(), "boolean": pa.bool_()}


class JsonLinesReader:
    kind = "JSON Lines"
    delimiter: str | None = None

    def __init__(self, content: Content, encoding: str, paths: Collection[str]) -> None:
        """Those of the mapping's `paths` that lead into an array count as columns."""
        self._content = content
        self._encoding = encoding
        self.notes: list[str] = []
        # A last line with no line end comes as a block of its own, and is part of the sample.
        first = list(
            islice(blocks(content, encoding, _one_to_a_line), 2 if content.is_small else 1)
        )
        objects = (row for block in first for _, row in _objects(block) if isinstance(row, dict))
        sample = list(islice(objects, _FIRST_OBJECTS))
        self._types = _types_of(sample)
        # If Arrow finds the other lines shaped like these, they have no other keys to show.
        has_arrays = any(map(nested.enters_array, paths))
        self._tables = {} if has_arrays else _tables_of(first, self._types)
        if not self._tables:
            sample += objects
            self._types = _types_of(sample)
        names: dict[str, str] = {}
        for row_names in dict.fromkeys(tuple(_flat(row)) for row in sample):
            for name in row_names:
                names.setdefault(name_key(name), name)
            check_width(len(names))
        self._plain_keys = set(names)
        for path in filter(self._enters_array, paths):
            steps, repeated = nested.steps_of(path), nested.repeated_steps([path])
            rows = ((row, at) for row in sample for at in nested.elements(row, repeated))
            if any(nested.value_at(row, steps, at) is not None for row, at in rows):
                names.setdefault(name_key(path), path)
        self.names = list(names.values())

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        shape = self._shape(wanted)
        in_arrays = list(filter(self._enters_array, wanted))
        for block in blocks(self._content, self._encoding, _one_to_a_line):
            if shape is not None and (table := self._tables.get(block.first_line)):
                table = _in_shape(table, shape)
                yield partial(batch_of, table, block.first_line, wanted, partial(_records, block))
            else:
                yield partial(_parse, block, wanted, in_arrays, shape)

    def _enters_array(self, name: str) -> bool:
        return name_key(name) not in self._plain_keys and nested.enters_array(name)

    def _shape(self, wanted: Mapping[str, str]) -> pa.Schema | None:
        """The schema of the first lines, if they have one that gives each wanted cell plainly."""
        if self._types is None:
            return None
        fields = dict(self._types)
        plain = {name: type for name, type in wanted.items() if not self._enters_array(name)}
        for name, type in plain.items():
            seen = fields.get(name, pa.null())
            if name not in self.names and "." in name:
                return None
            if (name in fields or name not in self.names) and seen == pa.null():
                fields[name] = _ARROW_TYPES.get(type, pa.string())
            elif seen == pa.int64() and type == "number":
                fields[name] = pa.float64()
        shape = pa.schema(fields)
        keys = set(map(name_key, plain))
        types = [field.type for field in dotted_fields(shape) if name_key(field.name) in keys]
        types += [nested.type_at(shape, name) for name in wanted if name not in plain]
        is_plain = all(type is not None and not pa.types.is_nested(type) for type in types)
        return shape if is_plain and len(types) == len(wanted) else None


def _one_to_a_line(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        text = _BETWEEN_OBJECTS.sub(b"}\n", held + chunk)
        # The last bytes wait for the next chunk, which may show them to be between two objects.
        held = text[-_BYTES_BETWEEN_OBJECTS:].rpartition(b"\n")[2]
        yield text.removesuffix(held)
    yield held


def _types_of(objects: list[dict[str, Any]]) -> dict[str, pa.DataType] | None:
    try:
        return {field.name: field.type for field in pa.array(objects).type}
    except (pa.ArrowException, OverflowError, TypeError):
        return None


def _tables_of(first: Sequence[Block], types: dict[str, pa.DataType] | None) -> dict[int, pa.Table]:
    """Each block as a table, by its first line. Empty unless all their lines have those types."""
    tables = {block.first_line: types and _table(block, pa.schema(types)) for block in first}
    return tables if all(tables.values()) else {}


def _in_shape(table: pa.Table, shape: pa.Schema) -> pa.Table:
    """The table as if it had been parsed with `shape`, which adds keys and widens numbers."""
    present = set(table.column_names)
    columns = [
        table[field.name].cast(field.type, safe=False)
        if field.name in present
        else pa.nulls(table.num_rows, field.type)
        for field in shape
    ]
    return pa.Table.from_arrays(columns, schema=shape)


def _table(block: Block, shape: pa.Schema) -> pa.Table | None:
    """The block as Arrow reads it, or None unless each line is one object of that shape."""
    if block.text.count(b"\n{") + block.text.startswith(b"{") == block.lines:
        with suppress(pa.ArrowException):
            table = arrow_json.read_json(
                pa.BufferReader(block.text),
                arrow_json.ReadOptions(use_threads=False, block_size=2 * MAX_LINE_BYTES),
                arrow_json.ParseOptions(shape, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
            if table.num_rows == block.lines:
                return table
    return None


def _parse(
    block: Block, wanted: Mapping[str, str], in_arrays: Sequence[str], shape: pa.Schema | None
) -> Batch:
    if shape is not None and (table := _table(block, shape)):
        return batch_of(table, block.first_line, wanted, partial(_records, block))
    repeated = nested.repeated_steps(in_arrays)
    paths = {list(wanted).index(name): nested.steps_of(name) for name in in_arrays}
    positions = {name_key(name): position for position, name in enumerate(wanted)}
    known: dict[str, int | None] = {}
    rows, lines, broken = [], [], {}
    for line, row in _objects(block):
        if not isinstance(row, dict):
            broken[line] = row
            continue
        cells: list[str | None] = [None] * len(wanted)
        for name, value in _flat(row).items():
            if name not in known:
                known[name] = positions.get(name_key(name))
            if (position := known[name]) is not None and value is not None:
                cells[position] = _text(value)
        for element in nested.elements(row, repeated):
            for position, steps in paths.items():
                value = nested.value_at(row, steps, element)
                cells[position] = None if value is None else _text(value)
            rows.append(cells.copy())
            lines.append(line)
    frame = pl.DataFrame(rows, schema=dict.fromkeys(wanted, pl.String), orient="row")
    return Batch(
        frame.to_dict(), pl.Series(lines, dtype=pl.Int64), partial(_records, block), broken
    )


def _objects(block: Block) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each line's object, or why it has none."""
    for line, text in enumerate(block.text.decode().split("\n"), block.first_line):
        if not text.strip():
            continue
        try:
            row = json.loads(text)
            too_deep = text.count("{") + text.count("[") > MAX_NESTING and _is_too_deep(row)
            if "\\ud" in text or "\\uD" in text:
                json.dumps(row, ensure_ascii=False).encode()  # Half a surrogate pair is not text.
        except RecursionError:
            too_deep = True
        except ValueError:
            yield line, "it is not valid JSON"
            continue
        if too_deep:
            raise RefusedError(f"Line {line} nests deeper than the limit of {MAX_NESTING} levels.")
        yield line, row if isinstance(row, dict) else "it is not a JSON object"


def _is_too_deep(value: Any, depth: int = 1) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return depth > MAX_NESTING or any(_is_too_deep(item, depth + 1) for item in inner)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """The row, and what is nested in it under dotted names."""
    if dict not in map(type, row.values()):
        return row
    inside = {
        f"{name}.{inner}": item
        for name, value in row.items()
        if type(value) is dict
        for inner, item in _flat(value).items()
    }
    return inside | row


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return repr(value).removesuffix(".0") if type(value) in (int, float) else json.dumps(value)


def _records(block: Block, lines: Sequence[int]) -> list[str]:
    texts = block.text.split(b"\n")
    return [texts[line - block.first_line].decode() for line in lines]
