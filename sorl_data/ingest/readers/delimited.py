"""CSV, TSV and the like.

Polars splits the cells. It would pad a short row, and let a stray quote swallow the rows after it,
so it is given only rows of the header's width, with their quotes in order.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.ingest.content import Content
from sorl_data.ingest.lines import MAX_LINE_BYTES, Block, blocks
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.readers.base import Batch, Reader, check_width
from sorl_data.ingest.readers.escapes import ESCAPE_ADVICE, ESCAPED, Escapes, escape_advice
from sorl_data.ingest.readers.header import DELIMITERS, find_header, split
from sorl_data.ingest.results import RefusedError

Positions = NDArray[np.intp]
_NONE: Positions = np.empty(0, np.intp)
_QUOTE, _LINE_FEED = b'"\n'


class DelimitedReader(Reader):
    kind = "delimited text"
    delimiter: str

    def __init__(self, content: Content, format: Format) -> None:
        options = format.mapping
        self._quoted = options.quoted
        self._escapes = (
            Escapes(options.delimiter or DELIMITERS) if options.backslash_escapes else None
        )
        rest = blocks(content, options.encoding, self._escapes.hidden if self._escapes else iter)
        first = next(rest, None)
        if first is None or not first.text.strip():
            raise RefusedError("It is empty.")
        self.names, self.delimiter, line = find_header(first.text, format)
        check_width(len(self.names))
        self.header_line = line
        self._blocks = chain([first.after(line)], rest)
        self.title = b"\n".join(first.text.split(b"\n", line)[: max(line - 1, 0)]).decode()
        if self._escapes:
            self.names = self._escapes.restored(pl.Series(self.names, dtype=pl.String)).to_list()
            self.title = self._escapes.restored(pl.Series([self.title])).item()
        self._ends = re.escape(self.delimiter.encode()) + rb"\n"

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        held = None
        for block in self._blocks:
            block = Block(held.text + block.text, held.first_line) if held else block
            text, quotes = self._with_quotes_in_order(block)
            held = None
            if len(quotes) % 2:  # The block ends inside a cell.
                ends = _outside(np.flatnonzero(np.frombuffer(text, np.uint8) == _LINE_FEED), quotes)
                text = text[: ends[-1] + 1 if len(ends) else 0]
                held, quotes = block.after(text.count(b"\n")), quotes[quotes < len(text)]
                if len(held.text) > MAX_LINE_BYTES:
                    raise _unclosed(held, 0)
            if text:
                yield partial(self._parse, block, text, quotes, list(wanted))
        if held:
            raise _unclosed(held, 0)

    def _with_quotes_in_order(self, block: Block) -> tuple[bytes, Positions]:
        """The text with quotes only around whole cells or doubled in them, and where they are."""
        if not self._quoted or b'"' not in block.text:
            return block.text, _NONE
        codes = np.frombuffer(block.text, np.uint8)
        quotes = np.flatnonzero(codes == _QUOTE)
        beside = codes[np.append(quotes[0::2] - 1, quotes[1::2] + 1)]
        if np.isin(beside, [ord(self.delimiter), _LINE_FEED, _QUOTE]).all():
            return block.text, quotes

        def requoted(cell: re.Match[bytes]) -> bytes:
            inside, closing, rest = cell.groups(b"")
            if cell[1] is not None and not closing:
                return cell[0]
            if rest and b"\n" in inside:
                raise _unclosed(block, cell.start())
            return b'"%b%b"' % (inside, rest.replace(b'"', b'""'))

        # A quote opens a cell only at the cell's start. Elsewhere it is an ordinary character.
        cells = rb'(?<![^%b])(?=[^"%b]*+")(?:"((?:[^"]++|"")*+)(")?)?([^%b]*+)' % (
            3 * (self._ends,)
        )
        text = re.sub(cells, requoted, block.text)
        return text, np.flatnonzero(np.frombuffer(text, np.uint8) == _QUOTE)

    def _parse(self, block: Block, text: bytes, quotes: Positions, wanted: list[str]) -> Batch:
        codes, width = np.frombuffer(text, np.uint8), len(self.names)
        feeds = np.flatnonzero(codes == _LINE_FEED)
        ends = _outside(feeds, quotes) + 1
        starts = np.append(0, ends[:-1])
        lines = block.first_line + (
            feeds.searchsorted(starts) if len(quotes) else np.arange(len(ends))
        )
        is_delimiter = codes == ord(self.delimiter)
        if len(quotes):
            stretches = np.diff(quotes, prepend=0, append=len(codes))
            is_delimiter &= np.repeat(np.arange(len(stretches)) % 2 == 0, stretches)
        widths = np.diff(_count_before(is_delimiter, ends), prepend=0) + 1
        after = np.append(lines[1:], block.first_line + len(feeds))
        records = partial(self._records, block, lines, after)
        for line, record in _paired(lines[after - lines > 1], records):
            if self._holds_rows(record):
                raise _unclosed(Block(record.encode(), line), 0)

        is_filled = ends - starts > widths  # A spreadsheet can end in a million blank rows.
        is_whole = is_filled & (widths == width)
        ragged = is_filled & ~is_whole
        broken = {
            line: ESCAPED
            if not self._escapes and escape_advice(record.encode() + b"\n")
            else f"it does not have {width} cells: it has {found}"
            for (line, record), found in zip(
                _paired(lines[ragged], records), widths[ragged], strict=True
            )
        }
        if not is_whole.all():
            text = codes[np.repeat(is_whole, ends - starts)].tobytes()
        may_mislead = not re.match(rb'[\d"]', text)  # Polars would take x^ or a BOM for magic.
        places = {name: str(self.names.index(name)) for name in wanted}
        table = pl.read_csv(
            b"\n" * may_mislead + text,
            separator=self.delimiter,
            quote_char='"' if len(quotes) else None,
            null_values="" if len(quotes) else None,
            has_header=False,
            skip_lines=int(may_mislead),
            schema=dict.fromkeys(map(str, range(width)), pl.String),
            columns=sorted(map(int, places.values())),
            raise_if_empty=False,
        )
        cells = {name: table[place].alias(name) for name, place in places.items()}
        if self._escapes:
            cells = {name: self._escapes.restored(column) for name, column in cells.items()}
        elif len(quotes) and b'\\"' in block.text:
            self._check_not_garbled(block, cells)
        return Batch(cells, pl.Series(lines[is_whole]), records, broken)

    def _holds_rows(self, record: str) -> bool:
        """Whether a row of several lines is really several rows, joined by two stray quotes."""
        first, *others = (split(line, self.delimiter, False) for line in record.split("\n"))
        return any(
            len(first) >= len(self.names) <= len(other)
            and sum(a[:1].isdigit() and b[:1].isdigit() for a, b in zip(first, other)) >= 2  # noqa: B905
            for other in others
        )

    def _check_not_garbled(self, block: Block, cells: Mapping[str, pl.Series]) -> None:
        """Refuses a block if escaped quotes left its rows whole, but changed a wanted cell."""
        if any(column.str.contains(r'\\.*"$').any() for column in cells.values()) and (
            cell := re.search(rb'(?<![^%b])"[^"\n]*\\"[^"%b]' % (2 * (self._ends,)), block.text)
        ):
            line = block.line_at(cell.start())
            raise RefusedError(f"Line {line} has a backslash before a quote. {ESCAPE_ADVICE}")

    def _records(
        self, block: Block, lines: Positions, after: Positions, wanted: Sequence[int]
    ) -> list[str]:
        if not wanted:
            return []
        texts = block.text.decode().split("\n")
        rows = np.searchsorted(lines, wanted)
        spans = zip(lines[rows] - block.first_line, after[rows] - block.first_line, strict=True)
        records = ["\n".join(texts[start:end]) for start, end in spans]
        return list(map(self._escapes.as_written, records)) if self._escapes else records


def _outside(positions: Positions, quotes: Positions) -> Positions:
    return positions[np.searchsorted(quotes, positions) % 2 == 0] if len(quotes) else positions


def _count_before(flags: NDArray[np.bool_], positions: Positions) -> Positions:
    """Counts 64 flags at a time, which is several times quicker than listing them."""
    packed = np.packbits(flags, bitorder="little")
    words = np.pad(packed, (0, 16 - len(packed) % 8)).view("<u8")
    word, bit = positions >> 6, (positions & 63).astype(np.uint64)
    totals = np.bitwise_count(words).cumsum(dtype=np.intp)
    return np.asarray(totals[word] - np.bitwise_count(words[word] >> bit))


def _paired(
    lines: Positions, records: Callable[[Sequence[int]], list[str]]
) -> Iterator[tuple[int, str]]:
    return zip(lines.tolist(), records(lines.tolist()), strict=True)


def _unclosed(block: Block, position: int) -> RefusedError:
    advice = escape_advice(block.text[position:].partition(b"\n")[0]) or (
        " If quotes are ordinary characters in this file, use --no-quoted."
    )
    return RefusedError(
        f"Line {block.line_at(position)} has an unclosed quote, which would swallow the rows after "
        f"it.{advice}"
    )
