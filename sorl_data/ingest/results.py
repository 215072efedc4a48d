"""What became of a file."""

from dataclasses import dataclass
from typing import Literal

from sorl_data.errors import SorlError

UNREADABLE = "It cannot be read"
"""Begins a refusal that says nothing against the content, so the file is worth trying again."""


class RefusedError(SorlError):
    """The file cannot be taken as it is. Other files still can."""


@dataclass(frozen=True)
class IngestResult:
    """rows_read = rows_stored + duplicates + quarantined + filtered."""

    file: str
    table: str | None
    status: Literal["ingested", "unchanged", "refused", "waiting", "skipped"]
    """Only the inbox gives `waiting` (still being written) and `skipped` (refused before)."""
    rows_read: int = 0
    rows_stored: int = 0
    """Rows that were new to the table."""
    duplicates: int = 0
    replaced: int = 0
    """Those of the duplicates that changed a stored row."""
    quarantined: int = 0
    ingest_id: int | None = None
    message: str = ""
    filtered: int = 0
    """Rows that the mapping's `where` left out."""
