"""A file to ingest, with what its folder says about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class Source:
    path: Path
    partitions: Mapping[str, str | None] = field(default_factory=dict)
    """Columns that the file's place in a Hive or Delta table gives to all its rows."""
    delta_schema: Mapping[str, Any] | None = None
    """The schema in the log of the Delta table that the file belongs to."""
    live_rows: pa.BooleanArray | None = None
    """False for each row that the Delta table has deleted. Rows beyond its end are live."""
    refusal: str | None = None
    """Why the file cannot be read, where its folder already shows that."""
