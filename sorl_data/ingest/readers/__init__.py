"""Files into batches of cells. A file's content, not its name, says what kind it is."""

import re
from pathlib import Path

from sorl_data.ingest.compression import ZIP_MAGIC
from sorl_data.ingest.content import Content
from sorl_data.ingest.lines import as_utf8
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.readers.base import Reader
from sorl_data.ingest.readers.delimited import DelimitedReader
from sorl_data.ingest.readers.json_lines import JsonLinesReader
from sorl_data.ingest.readers.parquet import ParquetReader
from sorl_data.ingest.results import RefusedError


def open_reader(content: Content, format: Format, scratch: Path, zone: str = "UTC") -> Reader:
    """A reader whose batches can be asked for once."""
    # The rarer formats' libraries are loaded only when they are needed.
    if content.head.startswith(b"PAR1"):
        return ParquetReader(content, format.sources, scratch)
    if content.head.startswith(b"ORC") and b"\0" in content.head:
        from sorl_data.ingest.readers.orc import OrcReader

        is_zone_in_doubt = zone != "UTC" and not format.mapping.log_timezone
        return OrcReader(content, format.sources, scratch, is_zone_in_doubt)
    if content.head.startswith(b"Obj\x01"):
        from sorl_data.ingest.readers.avro import AvroReader

        return AvroReader(content, format.sources, scratch)
    if content.head.startswith(ZIP_MAGIC):
        from sorl_data.ingest.readers.workbook import WorkbookReader

        return WorkbookReader(content, format, scratch)
    start = next(as_utf8(content, format.mapping.encoding))[:4096]
    if re.match(rb"\s*(\[\s*[{\]]|\{[ \t]*[\r\n])", start):
        raise RefusedError(
            "It is one JSON document. Ingest reads JSON Lines, with one object on each line."
        )
    # JSON within a cell of CSV has its quotes doubled or escaped.
    if re.search(rb'(?m)^\s*\{\s*"[^"]', start):
        return JsonLinesReader(content, format.mapping.encoding, format.sources)
    return DelimitedReader(content, format)
