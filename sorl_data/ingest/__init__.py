"""Log files into the lake: read, checked against their contract, de-duplicated and committed."""

from sorl_data.ingest.inbox import ingest_inbox
from sorl_data.ingest.loading import ingest, ingest_rows, last_cursor
from sorl_data.ingest.previews import Preview, preview
from sorl_data.ingest.results import IngestResult

__all__ = [
    "IngestResult",
    "Preview",
    "ingest",
    "ingest_inbox",
    "ingest_rows",
    "last_cursor",
    "preview",
]
