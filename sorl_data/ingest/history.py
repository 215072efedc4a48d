"""The `ingests` table: which files the lake has taken."""

from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl

from sorl_data import lake
from sorl_data.contracts import contract
from sorl_data.ingest.content import Content
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.results import IngestResult
from sorl_data.ingest.staging import Stage, read_stored, stored_schema
from sorl_data.lake.transactions import Transaction
from sorl_data.workspace import Workspace

# Each ingest adds a file of one row; this many are folded into one.
_FILES_BEFORE_FOLDING = 20


@dataclass(frozen=True)
class Earlier:
    ingest_id: int
    file: str
    mapping: str
    rows_read: int
    quarantined: int


class History:
    def __init__(self, workspace: Workspace) -> None:
        self._table = contract("ingests")
        self._files = lake.snapshot(workspace, "ingests").files_by_day.get(None, [])
        parts = [read_stored(path, self._table) for path in self._files]
        self._rows = pl.concat([pl.DataFrame(schema=stored_schema(self._table)), *parts])
        self.next_id: int = self._rows.select(pl.col("ingest_id").max().fill_null(0)).item() + 1

    def has_size(self, size: int) -> bool:
        return size in self._rows["size"]

    def last_with(self, checksum: str, table: str) -> Earlier | None:
        same = self._rows.filter(checksum=checksum, table_name=table).sort("ingest_id")
        rows = same.select(list(Earlier.__annotations__)).rows()
        return Earlier(*rows[-1]) if rows else None

    def was_overwritten(self, earlier: Earlier, path: Path) -> bool:
        """Whether this path has held other content since: then the file was edited back."""
        later = self._rows.filter(pl.col("ingest_id") > earlier.ingest_id, file=str(path))
        return not later.is_empty()

    def record(
        self,
        writing: Transaction,
        result: IngestResult,
        content: Content,
        plan: ReadingPlan,
        days: list[date],
    ) -> None:
        fields = asdict(result) | {
            "ingested_at": datetime.now(UTC),
            "table_name": result.table,
            "size": content.path.stat().st_size,
            "checksum": plan.checksum(content),
            "format": plan.format.name,
            "mapping": plan.as_json(),
            "days": days,
        }
        stage = Stage(writing.staging, self._table, self.next_id)
        folded = self._files if len(self._files) >= _FILES_BEFORE_FOLDING else []
        if folded:
            stage.add(self._rows)
        stage.add(pl.DataFrame([fields], schema=self._rows.schema))
        writing.change(self._table, stage.flush(), folded)
