"""A file to ingest, with what its folder says about it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from sorl_data.storage.locations import Url
from sorl_data.storage.objects import StoredObject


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
    url: Url | None = None
    """For an object in a bucket. Until it is downloaded, `path` is only its key."""
    stored: StoredObject | None = None
    """The object as it was listed."""

    @property
    def name(self) -> str:
        """Its URL or its absolute path."""
        return str(self.url) if self.url else os.fsencode(self.path).decode(errors="replace")
