"""JSON Lines, and JSON objects written end to end, as Firehose delivers them.

DuckDB takes the wanted paths out of each line as text, so lines need not be shaped alike.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from sorl_data.ingest.content import Content
from sorl_data.ingest.expressions import sealed_query
from sorl_data.ingest.lines import Block, blocks
from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers import nested
from sorl_data.ingest.readers.base import Batch, Reader, check_width
from sorl_data.ingest.results import RefusedError
from sorl_data.lake.connection import literal

MAX_NESTING = 32
# Where one object ends and the next begins. Within a string the quote would be escaped, or would
# close the string and be followed by punctuation.
_BETWEEN_OBJECTS = re.compile(rb'\}(?=[ \t]*\{[ \t]*"[^\s,:\]}"])')
_BYTES_BETWEEN_OBJECTS = 64
_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]|\\.)*+"|[^][{}]')
_OBJECTS = "(FROM rows WHERE json_valid(doc) AND regexp_matches(doc, '^\\s*\\{'))"


class JsonLinesReader(Reader):
    kind = "JSON Lines"
    has_late_names = True

    def __init__(self, content: Content, encoding: str, paths: Collection[str]) -> None:
        """Those of the mapping's `paths` that lead into an array count as columns."""
        rest = blocks(content, encoding, _one_to_a_line)
        first = next(rest)
        self._blocks = chain([first], rest)
        _check_nesting(first)
        query = (
            f"SELECT json_group_structure(doc::JSON), list(DISTINCT json_keys(doc)) FROM {_OBJECTS}"
        )
        ((structure, layouts),) = pl.DataFrame(sealed_query(query, _lines(first))).rows()
        self._structure = json.loads(structure or "{}")
        self._in_every_line = set(layouts[0]).intersection(*layouts) if layouts else set()
        self._steps = {name_key(name): steps for name, steps in _keys_in(self._structure)}
        check_width(len(self._steps))
        for path in filter(nested.enters_array, paths):
            if self._spelt(nested.steps_of(path))[1] not in (None, "NULL"):
                self._steps.setdefault(name_key(path), [path])
        self.names = [".".join(steps) for steps in self._steps.values()]

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        return (partial(self._parse, block, list(wanted)) for block in self._blocks)

    def has_bare_numbers(self, name: str) -> bool:
        return self._spelt(nested.steps_of(name))[1] in ("DOUBLE", "BIGINT", "UBIGINT", "HUGEINT")

    def states(self, name: str) -> bool:
        return name in self._in_every_line

    def _parse(self, block: Block, wanted: list[str]) -> Batch:
        rows = _lines(block)
        query = "SELECT DISTINCT TRY(json_keys(doc)) AS keys FROM rows"
        layouts = sealed_query(query, rows)["keys"].to_pylist()
        keys = dict.fromkeys(key for layout in layouts for key in layout or ())
        broken = {}
        if not all(layouts):
            query = f"SELECT line, json_valid(doc) FROM rows ANTI JOIN {_OBJECTS} USING (line)"
            broken = {
                line: "it is not a JSON object" if is_json else "it is not valid JSON"
                for line, is_json in pl.DataFrame(sealed_query(query, rows)).rows()
            }
            rows = rows.filter(~np.isin(rows["line"], list(broken)))
        lines, *found = _extracted(rows, [self._routes(name, keys) for name in wanted])
        cells = {name: column.alias(name) for name, column in zip(wanted, found, strict=True)}
        return Batch(cells, lines, partial(_records, block), broken)

    def _routes(self, name: str, keys: Collection[str]) -> list[list[str]]:
        """The steps that may lead to a column, in lines with these keys at their top."""
        if routes := [[key] for key in keys if name_key(key) == name_key(name)]:
            return routes
        steps = self._steps.get(name_key(name), [name])
        top, *inner = steps if len(steps) > 1 else self._spelt(nested.steps_of(name))[0]
        return [[key, *inner] for key in keys if name_key(key) == name_key(top)]

    def _spelt(self, steps: Sequence[str]) -> tuple[list[str], Any]:
        """The steps as the first lines spell them, and the shape that those have there."""
        shape, spelt = self._structure, []
        for step in steps:
            if isinstance(shape, dict):
                step = nested.spelling(step, shape) or step
                shape = shape.get(step)
            elif isinstance(shape, list):
                shape = shape[0] if step == nested.EACH or step.isdecimal() else None
            elif shape != "JSON":  # Which stands for shapes that differ between lines.
                shape = None
            spelt.append(step)
        return spelt, shape


def _extracted(rows: pa.Table, routes: Sequence[list[list[str]]]) -> pl.DataFrame:
    """The lines, then each column's cells, with a row for each element that a `*` stands for."""
    starred = (".".join(r) for each in routes for r in each if nested.EACH in r[1:])
    arrays = _by_level(nested.repeated_steps(starred))[:-1]
    pointers: list[list[str]] = [[array] for array in (*arrays, "/")]
    cells = [["NULL::VARCHAR"] for _ in routes]
    for each, found in zip(routes, cells, strict=True):
        for *above, last in map(_by_level, each):
            pointers[len(above)].append(last)
            found.append(f"cells_{len(above)}[{len(pointers[len(above)])}]")
    query = "rows"
    for level, wanted in enumerate(pointers):
        if level:  # What is no array gives one row of empty cells, to be found bad and not lost.
            array = f"cells_{level - 1}[1]"
            elements = f"coalesce(TRY_CAST({array} AS JSON[]), if({array} IS NULL, [], ['{{}}']))"
            query = f"(SELECT * REPLACE (unnest({elements}) AS doc) FROM {query})"
        texts = f"json_extract_string(doc, [{', '.join(map(literal, wanted))}])"
        query = f"(SELECT *, {texts} AS cells_{level} FROM {query})"
    columns = (f"coalesce({', '.join(each)}) AS c{n}" for n, each in enumerate(cells))
    return pl.DataFrame(sealed_query(f"SELECT line, {', '.join(columns)} FROM {query}", rows))


def _by_level(steps: Sequence[str]) -> list[str]:
    """A JSON pointer for each stretch between the stars."""
    pointers = [""]
    for place, step in enumerate(steps):
        if place and step == nested.EACH:
            pointers.append("")
        else:
            pointers[-1] += "/" + step.replace("~", "~0").replace("/", "~1")
    return [pointer or "$" for pointer in pointers]


def _lines(block: Block) -> pa.Table:
    """Each line that is not empty, as `doc`."""
    bounds = np.append(0, np.flatnonzero(np.frombuffer(block.text, np.uint8) == 10) + 1)
    docs = pa.LargeStringArray.from_buffers(
        len(bounds) - 1, *map(pa.py_buffer, (bounds, block.text))
    )
    rows = pa.table({"doc": docs, "line": block.first_line + np.arange(len(docs))})
    is_filled = np.diff(bounds) > 1
    return rows if is_filled.all() else rows.filter(is_filled)


def _one_to_a_line(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        text = _BETWEEN_OBJECTS.sub(b"}\n", held + chunk)
        # The last bytes wait for the next chunk, which may show them to be between two objects.
        held = text[-_BYTES_BETWEEN_OBJECTS:].rpartition(b"\n")[2]
        yield text.removesuffix(held)
    yield held


def _check_nesting(block: Block) -> None:
    for line, text in enumerate(block.text.split(b"\n"), block.first_line):
        if text.count(b"{") + text.count(b"[") > MAX_NESTING:
            steps = (1 if byte in b"[{" else -1 for byte in _ALL_BUT_BRACKETS.sub(b"", text))
            if max(accumulate(steps), default=0) > MAX_NESTING:
                raise RefusedError(f"Line {line} nests deeper than the limit of {MAX_NESTING}.")


def _keys_in(shape: Any, above: Sequence[str] = ()) -> Iterator[tuple[str, list[str]]]:
    """The dotted name of each key, and the steps to it."""
    for key, inner in shape.items() if isinstance(shape, dict) else ():
        yield from _keys_in(inner, [*above, key])
        yield ".".join([*above, key]), [*above, key]


def _records(block: Block, lines: Sequence[int]) -> list[str]:
    texts = block.text.split(b"\n")
    return [texts[line - block.first_line].decode() for line in lines]
