"""CSV, TSV and the like.

Arrow types the columns that are written plainly, which is quick. Any other column, and any block
with a cell that Arrow cannot read, comes as text for `cells` to read. After the first block, one
with no quote and no ragged row goes to Polars, which is twice as quick but would hide those faults.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from sorl_data.ingest.content import Content
from sorl_data.ingest.lines import MAX_LINE_BYTES, Block, blocks, count_byte
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers.base import Batch, check_width
from sorl_data.ingest.readers.escapes import Escapes
from sorl_data.ingest.results import RefusedError

_DELIMITERS = ",\t;|\x01"
LINES_SEARCHED_FOR_HEADER = 50
ESCAPED = "a backslash in it seems to escape a delimiter or a quote"
ESCAPE_ADVICE = "For the escapes that Spark, Redshift and Hive write, use --backslash-escapes."
# Blank rows are dropped early only if a block's end has one. Others are dropped as bad rows are.
_TAIL_BYTES = 2048
_ARROW_TYPES = {
    "number": [pa.float64()],
    "integer": [pa.float64()],
    "boolean": [pa.bool_()],
    "timestamp": [pa.timestamp("us", "UTC"), pa.timestamp("us")],
}

_Table = tuple[dict[str, pa.ChunkedArray], dict[int, int]]
"""A block's columns, and the width of each row that is left out because it is not the header's."""


class DelimitedReader:
    kind = "delimited text"

    def __init__(self, content: Content, format: Format, known: Collection[str]) -> None:
        self._options = options = format.mapping
        self._escapes = (
            Escapes(options.delimiter or _DELIMITERS) if options.backslash_escapes else None
        )
        rewrite = self._escapes.hidden if self._escapes else iter
        self._blocks = partial(blocks, content, options.encoding, rewrite)
        first = next(self._blocks(), None)
        if first is None or not first.text.strip():
            raise RefusedError("It is empty.")
        self._first: _Table | None = None
        self._ends_in_empty_cells = False
        self.notes: list[str] = []
        self.delimiter: str | None
        self.names, self.delimiter, self._header_lines = self._find_header(first, format, known)
        check_width(len(self.names))
        if self._escapes:
            self.names = self._escapes.restored(pl.Series(self.names, dtype=pl.String)).to_list()
        self._delimiter_bytes = self.delimiter.encode()
        ends = re.escape(self._delimiter_bytes) + rb"\n"
        # A quote opens a cell only at the cell's start; elsewhere it is an ordinary character.
        self._within_lines = re.compile(
            rb'(?:[^"]++|(?<![^%b])"(?:[^"\n]++|"")*+"|(?<=[^%b])")*+' % (ends, ends)
        )
        self._across_lines = re.compile(rb'"(?:[^"]++|"")*+"(?=[%b])' % ends)
        self._blank_rows = re.compile(
            rb'(?m)^(?:""| *+)(?:%b(?:""| *+))++$' % re.escape(self._delimiter_bytes)
        )
        self._escaped_quote = re.compile(rb'(?<![^%b])"[^"\n]*\\"[^"%b]' % (ends, ends))

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        held: Block | None = None
        types = None
        for block in self._blocks():
            if block.first_line == 1:
                header = re.match(rb"(?:.*\n){%d}" % self._header_lines, block.text)
                assert header is not None
                block = block.split(header.end())[1]
            if held:
                block = Block(held.text + block.text, held.first_line, held.lines + block.lines)
            block, long_cells, held = self._whole_rows(block)
            block = block if long_cells else self._without_blank_rows(block)
            if block.text and types:
                yield partial(self._parse, block, long_cells, types)
            elif block.text:
                texts, widths = self._first_as_text(block, long_cells, wanted)
                columns = {name: _typed(texts[name], type) for name, type in wanted.items()}
                types = {name: column.type for name, column in columns.items()}
                yield partial(self._batch, block, long_cells, columns, widths)
        if held:
            raise self._unclosed(held)

    def _find_header(
        self, first: Block, format: Format, known: Collection[str]
    ) -> tuple[list[str], str, int]:
        """Returns the column names, the delimiter and the header's line, which is 0 for none.

        Titles may come first, so the header is the line with the most known names, or else the
        first full row.
        """
        lines = first.text.decode().split("\n", LINES_SEARCHED_FOR_HEADER)[:-1]
        if _first_has_most_names(lines, self._options.delimiter or _DELIMITERS, known):
            lines = lines[:1]
        rows = [
            (self._split(line, delimiter), delimiter, number)
            for number, line in enumerate(lines, 1)
            for delimiter in self._options.delimiter or _DELIMITERS
            if delimiter in line or delimiter == (self._options.delimiter or ",")
        ]

        widths = Counter((delimiter, len(cells)) for cells, delimiter, _ in rows if len(cells) > 1)

        def recognised(cells: list[str]) -> int:
            names = len({key for key in map(name_key, cells) if key in known})
            # A row of data may well say "won" or "bid".
            return 0 if names == 1 and any(name_key(cell).isdigit() for cell in cells) else names

        def likelihood(row: tuple[list[str], str, int]) -> tuple[int, int, int]:
            cells, delimiter, _ = row
            return recognised(cells), widths[delimiter, len(cells)], sum(map(bool, cells))

        cells, delimiter, number = max(rows, key=likelihood)
        if format.headers and recognised(cells) < 2:
            for row, delimiter, _ in rows:
                for names in format.headers:
                    if len(names) == len(row):
                        return names, delimiter, 0
            if format.mapping.header and not recognised(cells):
                raise RefusedError(
                    f"The header that was given names {len(format.mapping.header)} columns, but "
                    f"line {number} has {len(cells)} cells." + self._escape_advice(first.text)
                )
        if any(re.search(r"\w", line) for line in lines[: number - 1]):
            self.notes.append(f"The header is on line {number}; the text above it was left out.")
        return cells, delimiter, number

    def _escape_advice(self, text: bytes) -> str:
        """Names the option for backslash escapes, if the text seems to need it."""
        seen = not self._escapes and re.search(rb'\\["\n%b]' % _DELIMITERS.encode(), text)
        return f" {ESCAPE_ADVICE}" if seen else ""

    def _split(self, line: str, delimiter: str) -> list[str]:
        quote = '"' if self._options.quoted else None
        try:
            cells = next(csv.reader([line], delimiter=delimiter, quotechar=quote), [])
        except csv.Error:
            return []
        return [cell.strip() for cell in cells]

    def _whole_rows(self, block: Block) -> tuple[Block, list[tuple[int, int]], Block | None]:
        """The block's whole rows, the spans of cells that hold line breaks, and any row left open.

        Left to itself, a CSV parser lets one stray quote swallow the rows after it.
        """
        text, position = block.text, 0
        long_cells: list[tuple[int, int]] = []
        while self._options.quoted and (position := text.find(b'"', position)) >= 0:
            plain = self._within_lines.match(text, position)
            assert plain is not None
            position = plain.end()
            if position == len(text):
                break
            if (cell := self._across_lines.match(text, position)) and not self._holds_row(cell[0]):
                long_cells.append(cell.span())
                position = cell.end()
                continue
            start = text.rfind(b"\n", 0, position) + 1
            while long_cells and long_cells[-1][1] > start:
                start = text.rfind(b"\n", 0, long_cells.pop()[0]) + 1
            whole, held = block.split(start)
            if len(held.text) > MAX_LINE_BYTES:
                raise self._unclosed(held)
            return whole, long_cells, held
        return block, long_cells, None

    def _holds_row(self, cell: bytes) -> bool:
        """Whether a cell of several lines has a row's delimiters: then its quotes are strays."""
        enough = max(len(self.names) - 1, 3)
        is_json = cell[1:].lstrip().startswith((b"{", b"["))
        return not is_json and cell.count(self._delimiter_bytes) >= enough

    def _without_blank_rows(self, block: Block) -> Block:
        """Empties the rows of bare delimiters, of which a spreadsheet can end in a million."""
        if not self._blank_rows.search(block.text, max(len(block.text) - _TAIL_BYTES, 0)):
            return block
        return replace(block, text=self._blank_rows.sub(b"", block.text))

    def _first_as_text(
        self, block: Block, long_cells: list[tuple[int, int]], names: Collection[str]
    ) -> _Table:
        """The first block is read to settle conventions and then again, so it is kept."""
        if self._first is None or self._first[0].keys() != set(names):
            self._first = self._read(block, long_cells, dict.fromkeys(names, pa.string()))
        return self._first

    def _parse(
        self, block: Block, long_cells: list[tuple[int, int]], types: dict[str, pa.DataType]
    ) -> Batch:
        if (plain := self._read_plain(block, types)) is not None:
            return self._batch(block, long_cells, plain, {})
        try:
            columns, widths = self._read(block, long_cells, types)
        except pa.ArrowInvalid:
            columns, widths = self._read(block, long_cells, dict.fromkeys(types, pa.string()))
        return self._batch(block, long_cells, columns, widths)

    def _batch(
        self,
        block: Block,
        long_cells: list[tuple[int, int]],
        columns: Mapping[str, pa.ChunkedArray | pl.Series],
        widths: Mapping[int, int],
    ) -> Batch:
        if max(map(len, columns.values())) + len(widths) == block.lines:
            lines = np.arange(block.first_line, block.first_line + block.lines)
        else:
            lines = _rows(block, long_cells)[0]
        broken = {
            int(lines[index]): f"it does not have {len(self.names)} cells: it has {width}"
            for index, width in widths.items()
        }
        cells = {name: pl.Series(name, column) for name, column in columns.items()}
        records = partial(self._records, block, long_cells)
        if self._escapes:
            cells = {name: self._escapes.restored(column) for name, column in cells.items()}
        elif b"\\" in block.text:
            self._check_quotes(block, cells)
            for line, record in zip(list(broken), records(list(broken)), strict=True):
                if self._escape_advice(record.encode() + b"\n"):
                    broken[line] = ESCAPED
        whole = np.delete(lines, list(widths)) if widths else lines
        return Batch(cells, pl.Series(whole), records, broken)

    def _check_quotes(self, block: Block, cells: Mapping[str, pl.Series]) -> None:
        """Refuses a block if escaped quotes left its rows whole, but garbled a wanted cell."""
        texts = (column for column in cells.values() if column.dtype == pl.String)
        is_garbled = any(text.str.contains(r'\\.*"$').any() for text in texts)
        if is_garbled and self._options.quoted and (cell := self._escaped_quote.search(block.text)):
            line = block.first_line + block.text.count(b"\n", 0, cell.start())
            raise RefusedError(f"Line {line} has a backslash before a quote. {ESCAPE_ADVICE}")

    def _records(
        self, block: Block, long_cells: list[tuple[int, int]], wanted: Sequence[int]
    ) -> list[str]:
        if not wanted:
            return []
        lines, starts, ends = _rows(block, long_cells)
        rows = np.searchsorted(lines, wanted)
        texts = [block.text[starts[row] : ends[row]].decode() for row in rows]
        return list(map(self._escapes.as_written, texts)) if self._escapes else texts

    def _unclosed(self, held: Block) -> RefusedError:
        first_line = held.text.partition(b"\n")[0]
        advice = self._escape_advice(first_line) or (
            " If quotes are ordinary characters in this file, use --no-quoted."
        )
        return RefusedError(
            f"Line {held.first_line} has an unclosed quote, which would swallow the rows after "
            f"it.{advice}"
        )

    def _read_plain(
        self, block: Block, types: dict[str, pa.DataType]
    ) -> dict[str, pl.Series] | None:
        """The block's columns, if each line is a row of bare cells that are all of their types."""
        text, last = block.text, len(self.names) - 1
        if len(self._delimiter_bytes) > 1 or b'"' in text or text.startswith(codecs.BOM_UTF8):
            return None
        positions = {name: self.names.index(name) for name in types}
        numbers = {positions[name] for name, type in types.items() if type == pa.float64()}
        if self._ends_in_empty_cells or count_byte(text, self._delimiter_bytes[0]) != (
            last * block.lines
        ):
            return None
        try:
            table = pl.read_csv(
                text,
                has_header=False,
                separator=self._delimiter_bytes.decode(),
                quote_char=None,
                schema={str(n): pl.Float64 if n in numbers else pl.String for n in range(last + 1)},
                columns=sorted({*positions.values(), last}),
            )
        except (pl.exceptions.PolarsError, OSError):  # It takes text that starts with x^ for zlib.
            return None
        # Polars pads a short row with nulls. With no row short, the count above leaves none long.
        if table.height != block.lines:
            return None
        if table[str(last)].has_nulls():
            self._ends_in_empty_cells = True
            return None
        return {name: table[str(position)] for name, position in positions.items()}

    def _read(
        self, block: Block, long_cells: list[tuple[int, int]], types: dict[str, pa.DataType]
    ) -> _Table:
        widths: dict[int, int] = {}

        def note_ragged(row: arrow_csv.InvalidRow) -> str:
            widths[row.number - 1] = row.actual_columns
            return "skip"

        positions = {name: str(self.names.index(name)) for name in types}
        table = arrow_csv.read_csv(
            pa.py_buffer(block.text),
            arrow_csv.ReadOptions(
                column_names=[str(index) for index in range(len(self.names))],
                use_threads=False,
                block_size=len(block.text) + 1 if long_cells else 2 * MAX_LINE_BYTES,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self._options.quoted else False,
                newlines_in_values=bool(long_cells),
                invalid_row_handler=note_ragged,
            ),
            arrow_csv.ConvertOptions(
                column_types={positions[name]: type for name, type in types.items()},
                include_columns=list(positions.values()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return {name: table[position] for name, position in positions.items()}, widths


def _typed(text: pa.ChunkedArray, wanted_type: str) -> pa.ChunkedArray:
    """The column in its type, if Arrow can read every cell. Otherwise it stays text."""
    for type in _ARROW_TYPES.get(wanted_type, []):
        with suppress(pa.ArrowInvalid):
            text[:1].cast(type)  # A cast is slow to fail, in proportion to its cells.
            return text.cast(type)
    return text


def _first_has_most_names(lines: list[str], delimiters: str, known: Collection[str]) -> bool:
    """A quick test for the usual file, whose header is its first line."""
    text = re.sub(f"[{re.escape(delimiters)}]", "\0", "\n".join(lines).casefold())
    keys = re.sub(r"[^\w\0\n]+|_", "", text).split("\n")
    names = set(known)
    first, *others = (len(names.intersection(line.split("\0"))) for line in keys)
    return first > max([1, *others])


def _rows(block: Block, long_cells: list[tuple[int, int]]) -> tuple[NDArray[np.int64], ...]:
    """The line, start and end of each row that is not an empty line."""
    ends = np.flatnonzero(np.frombuffer(block.text, np.uint8) == 10)
    closes_row = np.searchsorted(np.ravel(long_cells), ends, side="right") % 2 == 0
    lines = block.first_line + np.append(0, np.flatnonzero(closes_row)[:-1] + 1)
    ends = ends[closes_row]
    starts = np.append(0, ends[:-1] + 1)
    filled = ends > starts
    return lines[filled], starts[filled], ends[filled]
