"""The `ingests` table: which deliveries the lake has taken."""

from dataclasses import asdict, dataclass, fields
from datetime import UTC, date, datetime
from typing import Any

import polars as pl

from sorl_data.contracts import contract
from sorl_data.ingest.checking import Checked
from sorl_data.ingest.deliveries import Delivery
from sorl_data.ingest.results import IngestResult
from sorl_data.ingest.staging import read_stored, stored_schema
from sorl_data.lake import Snapshot


@dataclass(frozen=True)
class Earlier:
    ingest_id: int
    file: str
    mapping: str
    rows_read: int
    quarantined: int


class History:
    """The stored deliveries, and those of the batch that is being taken."""

    def __init__(self, ingests: Snapshot) -> None:
        table = contract("ingests")
        self._schema = stored_schema(table)
        parts = [read_stored(path, table) for path in ingests.rows]
        self._stored = pl.concat([pl.DataFrame(schema=self._schema), *parts]).sort("ingest_id")
        stored = self._stored
        self.next_id: int = stored.select(pl.col("ingest_id").max().fill_null(0)).item() + 1
        self._sizes = set(stored["size"])
        self._last_id_of = dict(zip(stored["file"], stored["ingest_id"], strict=True))
        contents = zip(stored["checksum"], stored["table_name"], strict=True)
        self._row_of = {content: number for number, content in enumerate(contents)}
        self._new: dict[int, dict[str, Any]] = {}
        self._new_with: dict[tuple[str, str], dict[str, Any]] = {}

    def has_size(self, size: int) -> bool:
        return size in self._sizes

    def last_with(self, checksum: str, table: str) -> Earlier | None:
        row = self._new_with.get((checksum, table))
        if row is None and (checksum, table) in self._row_of:
            row = self._stored.row(self._row_of[checksum, table], named=True)
        return None if row is None else Earlier(*(row[field.name] for field in fields(Earlier)))

    def was_overwritten(self, earlier: Earlier, file: str) -> bool:
        """Whether this path has held other content since: then the file was edited back."""
        return bool(self._last_id_of.get(file, 0) > earlier.ingest_id)

    def add(self, delivery: Delivery, checked: Checked) -> None:
        """Records a delivery under `next_id`. `complete` adds what its merge shows."""
        checksum, reading = checked.checksum, checked.reading
        self._new[self.next_id] = self._new_with[checksum, reading.table] = {
            "ingest_id": self.next_id,
            "file": delivery.name,
            "cursor": delivery.cursor,
            "stamp": delivery.stamp,
            "table_name": reading.table,
            "size": delivery.size,
            "checksum": checksum,
            "format": reading.format,
            "mapping": reading.mapping,
            "rows_read": checked.rows_read,
            "quarantined": checked.quarantined,
        }
        self._sizes.add(delivery.size)
        self._last_id_of[delivery.name] = self.next_id
        self.next_id += 1

    def complete(self, ingest_id: int, result: IngestResult, days: list[date]) -> None:
        self._new[ingest_id] |= asdict(result) | {"days": days}

    def new_rows(self) -> pl.DataFrame:
        now = {"ingested_at": datetime.now(UTC)}
        return pl.DataFrame([row | now for row in self._new.values()], schema=self._schema)
