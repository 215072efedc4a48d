"""Backslash escapes in delimited text, as Spark, Redshift and Hive write them.

Each escaped character is swapped for one of Unicode's private-use characters while the text is
split into cells, and swapped back afterwards. Any other backslash stays, so `\\N` is still empty.
"""

import re
from collections.abc import Iterator

import polars as pl

ESCAPED = "a backslash in it seems to escape a delimiter or a quote"
ESCAPE_ADVICE = "For the escapes that Spark, Redshift and Hive write, use --backslash-escapes."
_PRIVATE_USE = 0xF0000


def escape_advice(text: bytes) -> str:
    """Names the option for backslash escapes, if the text seems to need it."""
    return f" {ESCAPE_ADVICE}" if re.search(rb'\\["\n,\t;|\x01]', text) else ""


class Escapes:
    def __init__(self, delimiters: str) -> None:
        # The backslash is first, so that an escaped one does not escape what follows it.
        self._stand_ins = {
            character: chr(_PRIVATE_USE + ord(character)) for character in "\\\"'\r\n" + delimiters
        }

    def hidden(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in chunks:
            text = held + chunk
            for character, stand_in in self._stand_ins.items():
                text = text.replace(b"\\" + character.encode(), stand_in.encode())
            held = b"\\" if text.endswith(b"\\") else b""
            yield text.removesuffix(held)
        yield held

    def restored(self, cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return cells
        return cells.str.replace_many(list(self._stand_ins.values()), list(self._stand_ins))

    def as_written(self, record: str) -> str:
        return record.translate({ord(new): f"\\{old}" for old, new in self._stand_ins.items()})
