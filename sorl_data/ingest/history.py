"""The `ingests` table: which deliveries the lake has taken."""

from collections import defaultdict
from dataclasses import asdict, dataclass, fields
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import polars as pl

from sorl_data.contracts import contract
from sorl_data.ingest.checking import Checked
from sorl_data.ingest.deliveries import Delivery
from sorl_data.ingest.plans import Reading
from sorl_data.ingest.results import IngestResult
from sorl_data.lake import Snapshot
from sorl_data.lake.writing.staging import read_stored, stored_schema


@dataclass(frozen=True)
class Earlier:
    ingest_id: int
    file: str
    table_name: str
    stamp: str | None
    mapping: str
    rows_read: int
    quarantined: int
    filtered: int | None

    def unchanged(self, name: str, message: str = "") -> IngestResult:
        """The result of a delivery that repeats this one."""
        return IngestResult(
            name,
            self.table_name,
            "unchanged",
            rows_read=self.rows_read,
            duplicates=self.rows_read - (self.filtered or 0),
            filtered=self.filtered or 0,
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
        self._last_of: dict[tuple[str, str | None], int] = {}
        self._last_with: dict[tuple[str, str], int] = {}
        self._currencies: dict[str, set[str]] = defaultdict(set)
        """The checksums of the deliveries that showed each."""
        for row in stored["ingest_id", "file", "table_name", "checksum", "currency"].rows():
            self._index(*row)

    def last_with(self, checksum: str, table: str) -> Earlier | None:
        return self._earlier(self._last_with.get((checksum, table)))

    def last_of(self, delivery: Delivery) -> Earlier | None:
        """The last ingest from its path into the table that it is for."""
        return self._earlier(self._last_of.get((delivery.name, delivery.table)))

    def was_overwritten(self, earlier: Earlier, file: str) -> bool:
        """Whether this path has held other content since: then the file was edited back."""
        return self._last_of.get((file, earlier.table_name), 0) > earlier.ingest_id

    def currencies(self, but_for: str) -> list[str]:
        """Those that deliveries have shown, except one with this checksum, which is read anew."""
        return [mark for mark, shown in self._currencies.items() if not shown <= {but_for}]

    def add(self, delivery: Delivery, checked: Checked, reading: Reading) -> None:
        """Records a delivery under `next_id`. `complete` adds what its merge shows."""
        self._new[self.next_id] = {
            "ingest_id": self.next_id,
            "file": delivery.name,
            "cursor": delivery.cursor,
            "stamp": delivery.stamp,
            "table_name": reading.table,
            "size": delivery.size,
            "checksum": checked.checksum,
            "format": reading.format,
            "mapping": reading.mapping,
            "currency": checked.currency,
            "rows_read": checked.rows_read,
            "quarantined": checked.quarantined,
            "filtered": checked.filtered,
        }
        self.sizes.add(delivery.size)
        self._index(self.next_id, delivery.name, reading.table, checked.checksum, checked.currency)
        self.next_id += 1

    def complete(self, ingest_id: int, result: IngestResult, days: list[date]) -> None:
        self._new[ingest_id] |= asdict(result) | {"days": days, "filtered": result.filtered or None}

    def new_rows(self) -> pl.DataFrame:
        now = {"ingested_at": datetime.now(UTC)}
        return pl.DataFrame([row | now for row in self._new.values()], schema=self._schema)

    def _index(self, number: int, file: str, table: str, checksum: str, mark: str | None) -> None:
        self._last_of[file, table] = self._last_of[file, None] = number
        self._last_with[checksum, table] = number
        for checksums in self._currencies.values():
            checksums.discard(checksum)
        if mark:
            self._currencies[mark].add(checksum)

    def _earlier(self, ingest_id: int | None) -> Earlier | None:
        if ingest_id is None:
            return None
        place = self._stored["ingest_id"].search_sorted(ingest_id)
        row = self._new.get(ingest_id) or self._stored.row(place, named=True)
        return Earlier(*(row[field.name] for field in fields(Earlier)))
