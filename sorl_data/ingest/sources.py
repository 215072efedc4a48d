"""A file to ingest, with what its folder says about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Source:
    path: Path
    partitions: Mapping[str, str | None] = field(default_factory=dict)
    """Columns that the file's place in a Hive or Delta table gives to all its rows."""
