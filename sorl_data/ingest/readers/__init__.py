"""Files into batches of cells. A file's content, not its name, says what kind it is."""

import re
from collections.abc import Collection
from pathlib import Path

from sorl_data.ingest.content import Content
from sorl_data.ingest.lines import blocks
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.readers.base import Reader
from sorl_data.ingest.readers.delimited import DelimitedReader
from sorl_data.ingest.readers.json_lines import JsonLinesReader
from sorl_data.ingest.readers.parquet import ParquetReader
from sorl_data.ingest.results import RefusedError


def open_reader(content: Content, format: Format, known: Collection[str], scratch: Path) -> Reader:
    """`known` holds the column names, by `name_key`, that mark a line as the header."""
    if content.head.startswith(b"PAR1"):
        return ParquetReader(content, scratch)
    first = next(blocks(content, format.mapping.encoding), None)
    if first is None or not first.text.strip():
        raise RefusedError("It is empty.")
    if re.match(rb"\s*(\[\s*[{\]]|\{[ \t]*\n)", first.text):
        raise RefusedError(
            "It is one JSON document. Ingest reads JSON Lines, with one object on each line."
        )
    if re.search(rb'(?m)^\s*\{\s*"', first.text[:4096]):
        return JsonLinesReader(content, first, format.mapping.encoding)
    return DelimitedReader(content, first, format, known)
