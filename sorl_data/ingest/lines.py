"""A text file as blocks of whole lines."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from sorl_data.ingest import content as contents
from sorl_data.ingest.content import Content
from sorl_data.ingest.results import RefusedError

MAX_LINE_BYTES = 1 << 20
# A row costs memory however short it is. This many ordinary rows fill a block's bytes too.
_MAX_BLOCK_LINES = 200_000
_SET_ENCODING = "Give its encoding, such as --encoding cp1252 or --encoding utf-16."

Rewrite = Callable[[Iterator[bytes]], Iterator[bytes]]


@dataclass(frozen=True)
class Block:
    """Whole lines of UTF-8, each ending in a line feed."""

    text: bytes
    first_line: int

    def line_at(self, position: int) -> int:
        return self.first_line + self.text.count(b"\n", 0, position)

    def after(self, lines: int) -> "Block":
        return Block(self.text.split(b"\n", lines)[-1], self.first_line + lines)


def blocks(content: Content, encoding: str, rewrite: Rewrite = iter) -> Iterator[Block]:
    """`rewrite` can change the UTF-8 text before it is cut into lines."""
    held: list[bytes] = []
    first_line, lines, line_bytes, size = 1, 0, 0, contents.FIRST_BLOCK_BYTES
    for chunk in _with_line_feeds(rewrite(as_utf8(content, encoding))):
        end = chunk.rfind(b"\n") + 1
        if line_bytes + (chunk.find(b"\n") if end else len(chunk)) > MAX_LINE_BYTES:
            raise RefusedError(f"Line {first_line + lines} is longer than the limit of 1 MiB.")
        line_bytes = len(chunk) - end if end else line_bytes + len(chunk)
        lines += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == 10))
        held.append(chunk)
        if end and (sum(map(len, held)) >= size or lines >= _MAX_BLOCK_LINES):
            text, held = b"".join([*held[:-1], memoryview(chunk)[:end]]), [chunk[end:]]
            yield _checked(Block(text, first_line))
            first_line, lines, size = first_line + lines, 0, contents.BLOCK_BYTES
    if any(held):
        yield _checked(Block(b"".join([*held, b"\n" * bool(line_bytes)]), first_line))


def as_utf8(content: Content, encoding: str) -> Iterator[bytes]:
    chunks = content.chunks()
    if codecs.lookup(encoding).name != "utf-8":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding))
    try:
        first = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        if b"\0" in first[:64]:
            raise RefusedError(f"It is not {encoding} text. {_SET_ENCODING}")
        yield from chain([first], chunks)
    except UnicodeError as error:
        raise RefusedError(f"It is not {encoding} text ({error}). {_SET_ENCODING}") from None


def _with_line_feeds(chunks: Iterator[bytes]) -> Iterator[bytes]:
    is_after_return = False
    for chunk in filter(None, chunks):
        text = chunk.removeprefix(b"\n") if is_after_return else chunk
        is_after_return = chunk.endswith(b"\r")
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _checked(block: Block) -> Block:
    try:
        if not block.text.isascii():
            block.text.decode()
    except UnicodeDecodeError as error:
        line = block.line_at(error.start)
        raise RefusedError(f"Line {line} is not UTF-8 text. {_SET_ENCODING}") from None
    return block
