"""The `ingests` table: which deliveries the lake has taken."""

from dataclasses import asdict, dataclass, fields
from datetime import UTC, date, datetime
from pathlib import Path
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
    table_name: str
    stamp: str | None
    mapping: str
    rows_read: int
    quarantined: int

    def unchanged(self, name: str, message: str = "") -> IngestResult:
        """The result of a delivery that repeats this one."""
        return IngestResult(
            name,
            self.table_name,
            "unchanged",
            rows_read=self.rows_read,
            duplicates=self.rows_read,
            ingest_id=self.ingest_id,
            message=message or f"Already ingested, as {Path(self.file).name}.",
        )


class History:
    """The stored deliveries, and those of the batch that is being taken."""

    def __init__(self, ingests: Snapshot) -> None:
        table = contract("ingests")
        self._schema = stored_schema(table)
        parts = [read_stored(path, table) for path in ingests.rows]
        stored = pl.concat([pl.DataFrame(schema=self._schema), *parts]).sort("ingest_id")
        self.next_id: int = stored.select(pl.col("ingest_id").max().fill_null(0)).item() + 1
        self.sizes = set(stored["size"])
        self._stored = stored
        self._new: dict[int, dict[str, Any]] = {}
        self._last_of = dict(zip(stored["file"], stored["ingest_id"], strict=True))
        contents = zip(stored["checksum"], stored["table_name"], strict=True)
        self._last_with = dict(zip(contents, stored["ingest_id"], strict=True))

    def last_with(self, checksum: str, table: str) -> Earlier | None:
        return self._earlier(self._last_with.get((checksum, table)))

    def last_of(self, file: str) -> Earlier | None:
        return self._earlier(self._last_of.get(file))

    def was_overwritten(self, earlier: Earlier, file: str) -> bool:
        """Whether this path has held other content since: then the file was edited back."""
        return bool(self._last_of.get(file, 0) > earlier.ingest_id)

    def add(self, delivery: Delivery, checked: Checked) -> None:
        """Records a delivery under `next_id`. `complete` adds what its merge shows."""
        checksum, reading = checked.checksum, checked.reading
        self._new[self.next_id] = {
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
        self.sizes.add(delivery.size)
        self._last_of[delivery.name] = self._last_with[checksum, reading.table] = self.next_id
        self.next_id += 1

    def complete(self, ingest_id: int, result: IngestResult, days: list[date]) -> None:
        self._new[ingest_id] |= asdict(result) | {"days": days}

    def new_rows(self) -> pl.DataFrame:
        now = {"ingested_at": datetime.now(UTC)}
        return pl.DataFrame([row | now for row in self._new.values()], schema=self._schema)

    def _earlier(self, ingest_id: int | None) -> Earlier | None:
        if ingest_id is None:
            return None
        place = self._stored["ingest_id"].search_sorted(ingest_id)
        row = self._new.get(ingest_id) or self._stored.row(place, named=True)
        return Earlier(*(row[field.name] for field in fields(Earlier)))
