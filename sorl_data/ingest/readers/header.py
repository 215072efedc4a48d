"""Finds the header of delimited text, and its delimiter."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from sorl_data.ingest.mappings import Format
from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers.escapes import escape_advice
from sorl_data.ingest.results import RefusedError

DELIMITERS = ",\t;|\x01"
LINES_SEARCHED = 50


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    line: int
    """0 if the file has none."""


def find_header(text: bytes, format: Format) -> Header:
    """Titles may come first, so it is the line with most known names, or the first full row."""
    options, known = format.mapping, format.known_names
    lines = [line.decode() for line in text.split(b"\n", LINES_SEARCHED)[:-1]]
    # Most files are spared the splitting of their rows.
    words = re.sub(f"[{re.escape(options.delimiter or DELIMITERS)}]", "\0", "\n".join(lines))
    keys = re.sub(r"[^\w\0\n]+|_", "", words.casefold()).split("\n")
    first, *others = (len(known.intersection(line.split("\0"))) for line in keys)
    rows = [
        Header(split(line, delimiter, options.quoted), delimiter, number)
        for number, line in enumerate(lines[:1] if first > max([1, *others]) else lines, 1)
        for delimiter in options.delimiter or DELIMITERS
        if delimiter in line or delimiter == (options.delimiter or ",")
    ]
    widths = Counter((row.delimiter, len(row.names)) for row in rows if len(row.names) > 1)

    def recognised(row: Header) -> int:
        keys = set(map(name_key, row.names))
        # A row of data may well say "won" or "bid".
        return 0 if len(keys & known) == 1 and any(map(str.isdigit, keys)) else len(keys & known)

    def likelihood(row: Header) -> tuple[int, int, int]:
        return recognised(row), widths[row.delimiter, len(row.names)], sum(map(bool, row.names))

    best = max(rows, key=likelihood)
    if recognised(best) < 2:
        for row in rows:
            for names in format.headers:
                if len(names) == len(row.names):
                    return Header(names, row.delimiter, 0)
        if options.header and not recognised(best):
            raise RefusedError(
                f"The header that was given names {len(options.header)} columns, but "
                f"line {best.line} has {len(best.names)} cells.{escape_advice(text)}"
            )
    return best


def split(line: str, delimiter: str, quoted: bool) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, quotechar='"' if quoted else None), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]
