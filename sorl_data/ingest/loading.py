"""Takes files into the lake, each in a transaction of its own."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

import duckdb
import polars as pl

from sorl_data.contracts import contract
from sorl_data.errors import RetryableError
from sorl_data.ingest.content import Content
from sorl_data.ingest.finding import Request, requested, signature
from sorl_data.ingest.history import Earlier, History
from sorl_data.ingest.merging import Merge, Merged
from sorl_data.ingest.plans import plan_for
from sorl_data.ingest.quarantine import Faults, Quarantine
from sorl_data.ingest.reshaping import reshaped
from sorl_data.ingest.results import IngestResult, RefusedError
from sorl_data.ingest.rows import checked_rows
from sorl_data.lake.transactions import Transaction, transaction
from sorl_data.progress import track
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


def ingest(
    workspace: Workspace,
    paths: str | Path | Iterable[str | Path],
    table: str | None = "impressions",
    format: str | Path | None = None,
    *,
    max_bad_share: float | None = None,
    force: bool = False,
    **options: Any,
) -> list[IngestResult]:
    """Ingests files, folders or globs in order. A refused file does not stop the others.

    With `table=None` each file's columns say which table it is for. `format` is a built-in
    format's name or a mapping file. `options` are the reading options of sorl.toml's [ingest]
    table, such as `encoding`, and override those of the format and the workspace.
    `force` delivers the rows of a file that was ingested before, over any later changes to them.
    """
    formats, files = requested(workspace, paths, table, format, options)
    return [
        ingest_file(workspace, Request(source, table, formats, max_bad_share, force))
        for source in track(files, "Ingesting files")
    ]


def ingest_file(workspace: Workspace, request: Request) -> IngestResult:
    try:
        with transaction(workspace) as writing:
            return _Load(workspace, writing, request).run()
    except RefusedError as refusal:
        name = os.fsencode(request.path).decode(errors="replace")
        return IngestResult(name, request.table, "refused", message=str(refusal))
    except (OSError, duckdb.IOException, pl.exceptions.ComputeError) as error:
        # Polars reports a full disk in the same way as its other failures.
        if isinstance(error, pl.exceptions.ComputeError) and "os error" not in str(error):
            raise
        raise RetryableError(
            f"The lake could not be written while ingesting {request.path}: {error}. The files "
            "before it are stored, and ingesting them again is harmless."
        ) from None


class _Load:
    """One file, from its bytes to its commit."""

    def __init__(self, workspace: Workspace, writing: Transaction, request: Request) -> None:
        self._workspace = workspace
        self._writing = writing
        self._path = request.path
        self._force = request.force
        self._signature = signature(request.path)
        self._content = Content(request.source)
        zone = workspace.settings.timezone
        self._plan = plan_for(self._content, request.formats, request.table, zone, writing.staging)
        self._history = History(workspace)
        self._id = self._history.next_id
        self._quarantine = Quarantine(writing, self._id, self._plan.table, request.path)
        self._faults = Faults(request.allowed_share(workspace))

    def run(self) -> IngestResult:
        plan = self._plan
        tables = list(plan.built_in.queries) if plan.built_in else [plan.table]
        merges = {
            table: Merge(
                self._workspace,
                self._writing,
                contract(table).with_context(plan.contract.columns),
                self._id,
            )
            for table in tables
        }
        # The checksum comes free with the parsing. It is worth a pass of its own beforehand only
        # when the size suggests a repeat.
        if self._history.has_size(self._path.stat().st_size) and (repeat := self._repeat()):
            return repeat
        if plan.built_in:
            source, scratch = self._good_rows(), self._writing.staging
            for table, rows in reshaped(self._workspace, plan.built_in, source, scratch):
                merges[table].add(rows.good)
                self._faults.count_bad(rows.bad)
                self._quarantine.add(rows.bad)
        else:
            for good in self._good_rows():
                merges[plan.table].add(good)
        if repeat := self._repeat():
            return repeat
        merged = [merge.finish() for merge in merges.values()]
        if earlier := self._earlier():
            if not any(part.days for part in merged):
                return self._unchanged(earlier)
            self._check_not_doubled(earlier, merged[0])
        if signature(self._path) != self._signature:
            raise RefusedError("It changed while it was being read. Ingest it once it is whole.")

        result = self._result(merged[0])
        days = sorted({day for part in merged for day in part.days if day})
        self._quarantine.finish()
        self._history.record(self._writing, result, self._content, plan, days)
        self._writing.commit()
        return result

    def _good_rows(self) -> Iterator[pl.DataFrame]:
        last_line = monotonic()
        for rows in checked_rows(self._plan):
            self._faults.count(rows)
            self._quarantine.add(rows.bad)
            if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                logger.info(f"Reading {self._path.name!r}: {self._faults.rows_read:,} rows")
                last_line = monotonic()
            yield rows.good
        if (refusal := self._faults.refusal()) and not self._repeat():
            raise RefusedError(refusal)

    def _earlier(self) -> Earlier | None:
        return self._history.last_with(self._plan.checksum(self._content), self._plan.table)

    def _repeat(self) -> IngestResult | None:
        """An old file delivered again must not undo the corrections that came after it."""
        earlier, built_in = self._earlier(), self._plan.built_in
        if earlier is None or earlier.mapping != self._plan.as_json():
            return None
        if self._force or self._history.was_overwritten(earlier, self._path):
            return None
        # Clicks that found no impression may find it now.
        if built_in and built_in.outcome and earlier.quarantined:
            return None
        return self._unchanged(earlier)

    def _unchanged(self, earlier: Earlier) -> IngestResult:
        return IngestResult(
            str(self._path),
            self._plan.table,
            "unchanged",
            rows_read=earlier.rows_read,
            duplicates=earlier.rows_read,
            ingest_id=earlier.ingest_id,
            message=f"Already ingested, as {Path(earlier.file).name}.",
        )

    def _check_not_doubled(self, earlier: Earlier, merged: Merged) -> None:
        if self._plan.table == "impressions" and merged.stored > earlier.quarantined:
            raise RefusedError(
                f"It was ingested before (ingest {earlier.ingest_id}). Read again "
                "this way its rows no longer match the stored ones, and would be counted twice. "
                "To correct them, ingest into a new workspace."
            )

    def _result(self, merged: Merged) -> IngestResult:
        return IngestResult(
            str(self._path),
            self._plan.table,
            "ingested",
            rows_read=self._faults.rows_read,
            rows_stored=merged.stored,
            duplicates=merged.duplicates,
            replaced=merged.replaced,
            quarantined=self._faults.bad_rows,
            ingest_id=self._id,
            message=" ".join(self._plan.notes + self._faults.notes()),
        )
