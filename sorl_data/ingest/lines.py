"""A text file as blocks of whole lines."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sorl_data.ingest import content as contents
from sorl_data.ingest.content import Content
from sorl_data.ingest.results import RefusedError

MAX_LINE_BYTES = 1 << 20
# A row costs memory however short it is. This many ordinary rows fill a block's bytes too.
MAX_BLOCK_LINES = 250_000
# In slices that fit the processor's cache, numpy counts lines three times as fast as bytes.count.
_SLICE_BYTES = 1 << 17
_SET_ENCODING = "Give its encoding, such as --encoding cp1252 or --encoding utf-16."

Rewrite = Callable[[Iterator[bytes]], Iterator[bytes]]


@dataclass(frozen=True)
class Block:
    """Whole lines of UTF-8, each ending in a line feed."""

    text: bytes
    first_line: int
    lines: int

    def split(self, position: int) -> tuple["Block", "Block"]:
        lines = self.text.count(b"\n", 0, position)
        return (
            Block(self.text[:position], self.first_line, lines),
            Block(self.text[position:], self.first_line + lines, self.lines - lines),
        )


def count_byte(text: bytes, byte: int) -> int:
    codes = np.frombuffer(text, np.uint8)
    starts = range(0, len(text), _SLICE_BYTES)
    return sum(int(np.count_nonzero(codes[at : at + _SLICE_BYTES] == byte)) for at in starts)


def blocks(content: Content, encoding: str, rewrite: Rewrite = iter) -> Iterator[Block]:
    """`rewrite` can change the UTF-8 text before it is cut into lines."""
    pieces = _whole_lines(rewrite(as_utf8(content, encoding)))
    yield from islice(pieces, 1)
    held: list[Block] = []
    size = lines = 0
    for piece in pieces:
        if held and (size >= contents.BLOCK_BYTES or lines + piece.lines > MAX_BLOCK_LINES):
            yield _joined(held)
            size = lines = 0
        held.append(piece)
        size, lines = size + len(piece.text), lines + piece.lines
    if held:
        yield _joined(held)


def _joined(pieces: list[Block]) -> Block:
    """Empties the list, so that its memory is free while the block is parsed."""
    text, lines = b"".join(piece.text for piece in pieces), sum(piece.lines for piece in pieces)
    block = Block(text, pieces[0].first_line, lines)
    pieces.clear()
    return block


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[Block]:
    line, rest = 1, b""
    for chunk in chunks:
        if b"\r" in chunk or rest.endswith(b"\r"):
            chunk, rest = _with_line_feeds(rest + chunk), b""
        end = chunk.rfind(b"\n") + 1
        text = b"".join((rest, memoryview(chunk)[:end])) if end else b""
        rest = chunk[end:] if end else rest + chunk
        for block in _checked_blocks(text, line):
            yield block
            line += block.lines
        if len(rest) > MAX_LINE_BYTES:
            raise _too_long(line)
    if rest:
        yield from _checked_blocks(rest.removesuffix(b"\r") + b"\n", line)


def as_utf8(content: Content, encoding: str) -> Iterator[bytes]:
    chunks = content.chunks()
    if codecs.lookup(encoding).name != "utf-8":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding))
    try:
        first = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        if b"\0" in first[:64]:
            raise RefusedError(f"It is not {encoding} text. {_SET_ENCODING}")
        yield first
        yield from chunks
    except UnicodeError as error:
        raise RefusedError(f"It is not {encoding} text ({error}). {_SET_ENCODING}") from None


def _with_line_feeds(text: bytes) -> bytes:
    # A carriage return at the very end may be half of a CRLF; it waits for the next chunk.
    held = b"\r" if text.endswith(b"\r") else b""
    return text.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + held


def _checked_blocks(text: bytes, first_line: int) -> Iterator[Block]:
    start = 0
    while len(text) - start > MAX_LINE_BYTES:
        end = text.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            raise _too_long(first_line + text.count(b"\n", 0, start))
        start = end + 1
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        line = first_line + text.count(b"\n", 0, error.start)
        raise RefusedError(f"Line {line} is not UTF-8 text. {_SET_ENCODING}") from None
    codes = np.frombuffer(text, np.uint8)
    start = lines = 0
    for end in range(_SLICE_BYTES, len(text) + _SLICE_BYTES, _SLICE_BYTES):
        lines += int(np.count_nonzero(codes[end - _SLICE_BYTES : end] == 10))
        if lines >= MAX_BLOCK_LINES or end >= len(text):
            cut = text.rfind(b"\n", start, end) + 1
            yield Block(text[start:cut], first_line, lines)
            start, first_line, lines = cut, first_line + lines, 0


def _too_long(line: int) -> RefusedError:
    return RefusedError(f"Line {line} is longer than the limit of {MAX_LINE_BYTES >> 20} MiB.")
