"""Reads and checks deliveries whole. It changes nothing in the lake, so it can run anywhere."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import polars as pl

from sorl_data.contracts import EVENT_TABLES, contract
from sorl_data.ingest.conflicts import KeyCheck
from sorl_data.ingest.currencies import MARK, one_currency
from sorl_data.ingest.deliveries import Delivery, OpenDelivery
from sorl_data.ingest.plans import Reading
from sorl_data.ingest.quarantine import Faults
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.reshaping import reshaped
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.rows import SIGN, Rows, sorted_out
from sorl_data.ingest.suggestions import ignored_note
from sorl_data.lake.transactions import DataFile
from sorl_data.lake.writing import staging
from sorl_data.lake.writing.staging import Stage, by_day, conformed
from sorl_data.support.shards import in_threads
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10
# One thread reads and checksums a file about as fast as this many parse it.
_MAX_THREADS = 4
# Chosen by hand, so that small files which unpack to many rows stay under 1 GB together.
_MAX_ROWS_HELD, _MAX_BYTES_HELD = 600_000, 50 << 20
_DECLARED_CURRENCY = re.compile(rf"(?i)\bcurrency(?: code)?\W+?({MARK})(?!\w)")


@dataclass
class Checked:
    """What a delivery turned out to hold. Each part of its rows comes with its table's name."""

    ingest_id: int
    """The id that the rows in `files` carry."""
    refusal: str | None = None
    reading: Reading | None = None
    """This and `checksum` are known if it was read to its end, even if it is refused."""
    checksum: str = ""
    rows_read: int = 0
    quarantined: int = 0
    filtered: int = 0
    currency: str | None = None
    first_rows: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    frames: list[tuple[str, pl.DataFrame]] = field(default_factory=list)
    """The rows of a small delivery, which will share a data file with others."""
    files: list[tuple[str, DataFile]] = field(default_factory=list)
    """Those of a large one, written as the lake stores them."""


def check(
    workspace: Workspace, folder: Path, deliveries: Sequence[Delivery], first_id: int
) -> list[Checked]:
    """Checks the first deliveries: as many as fit in memory. Any files are written to `folder`.

    Most of what a small file costs is for each call, so the first batches of files that are read
    alike are sorted out together.
    """
    results: list[Checked] = []
    alike: dict[object, list[tuple[Checked, OpenDelivery]]] = defaultdict(list)
    held = 0
    for ingest_id, delivery in enumerate(deliveries, first_id):
        results.append(result := Checked(ingest_id))
        with refusing([result]):
            opened = delivery.open(workspace.settings.timezone, folder)
            types = tuple((name, cells.dtype) for name, cells in opened.first.cells.items())
            alike[opened.plan.table, opened.plan.reading.mapping, types].append((result, opened))
            held += len(opened.first.lines) + staging.LARGE_ROWS * opened.has_more
        if held >= _MAX_ROWS_HELD:
            break
    for group in alike.values():
        with refusing([result for result, _ in group]):
            firsts = sorted_out(group[0][1].plan, [opened.first for _, opened in group])
            for (result, opened), first in zip(group, firsts, strict=True):
                with refusing([result]):
                    _Check(workspace, folder, opened, result).run(first)
    return results


@contextmanager
def refusing(results: Iterable[Checked]) -> Iterator[None]:
    """No file may hold up the others."""
    try:
        yield
    except (RefusedError, MemoryError, RecursionError, pl.exceptions.PanicException) as error:
        why = str(error) if isinstance(error, RefusedError) else f"Reading it failed: {error!r}."
        for result in results:
            result.refusal, result.frames = why, []


class _Check:
    """Takes one delivery to its end, and fills in its result."""

    def __init__(
        self, workspace: Workspace, folder: Path, opened: OpenDelivery, result: Checked
    ) -> None:
        self._workspace, self._folder = workspace, folder
        self._opened, self._plan, self._result = opened, opened.plan, result
        self._faults = Faults(workspace.settings.ingest, opened.delivery.max_bad_share)
        self._currencies = set(_DECLARED_CURRENCY.findall(self._plan.reader.title))
        self._bytes = 0.0
        self._stages: dict[str, Stage] = {}

    def run(self, first: Rows) -> None:
        plan, result, faults = self._plan, self._result, self._faults
        keys = KeyCheck(plan, self._folder, f"keys-{result.ingest_id}")
        if plan.built_in:
            source = self._good_rows(first)
            for table, rows in reshaped(self._workspace, plan.built_in, source, self._folder):
                faults.count_bad(rows.bad)
                self._keep(table, rows.good)
                self._quarantine(rows.bad)
        else:
            for good in self._good_rows(first):
                keys.add(good)
                self._keep(plan.table, good)
        result.files = [(table, f) for table, stage in self._stages.items() for f in stage.flush()]
        result.quarantined = faults.bad_rows  # A built-in format's query may have added some.
        result.currency = one_currency(self._currencies)
        parts: list[pl.DataFrame | pl.LazyFrame] = [
            *(rows for table, rows in result.frames if table == plan.table),
            *(
                conformed(
                    pl.scan_parquet(file.path, glob=False), self._stages[table].table
                ).with_columns(day=pl.lit(file.day))
                for table, file in result.files
                if table == plan.table
            ),
        ]
        result.notes = [*self._opened.notes, *ignored_note(plan), *faults.notes()]
        result.notes += keys.notes(parts)

    def _good_rows(self, first: Rows) -> Iterator[pl.DataFrame]:
        def work(parse: Callable[[], Batch]) -> Rows:
            return sorted_out(self._plan, [parse()])[0]

        threads = min(pl.thread_pool_size(), _MAX_THREADS) if self._opened.has_more else 1
        last_line = monotonic()
        for part in ([first], in_threads(work, self._opened.rest, threads)):
            for rows in part:
                self._faults.count(rows)
                self._quarantine(rows.bad)
                if room := self._opened.delivery.rows_shown - len(self._result.first_rows):
                    self._result.first_rows += rows.good[:room, self._plan.supplied].to_dicts()
                for name in rows.good.columns:
                    if name == "currency" or name.startswith(SIGN):
                        marks = rows.good[name]
                        self._currencies.update(
                            marks.drop_nulls().unique() if marks.count() else ()
                        )
                if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                    name = Path(self._opened.delivery.name).name
                    logger.info(f"Reading {name!r}: {self._faults.rows_read:,} rows")
                    last_line = monotonic()
                yield rows.good
        result, faults = self._result, self._faults
        result.reading, result.checksum = self._plan.reading, self._opened.checksum()
        result.rows_read, result.filtered = faults.rows_read, faults.filtered
        result.quarantined = faults.bad_rows
        if refusal := faults.refusal():
            raise RefusedError(refusal)

    def _quarantine(self, bad: pl.DataFrame) -> None:
        if bad.height:
            table, file = pl.lit(self._plan.table), pl.lit(self._opened.delivery.name)
            self._keep("quarantine", bad.with_columns(table_name=table, file=file))

    def _keep(self, table: str, rows: pl.DataFrame) -> None:
        frames = self._result.frames
        frames.append((table, rows))
        self._bytes += rows.estimated_size()
        is_large = self._faults.rows_read >= staging.LARGE_ROWS or self._bytes > _MAX_BYTES_HELD
        while frames and is_large and self._plan.table != "flights":  # Those are still to be dated.
            self._stage(*frames.pop(0))

    def _stage(self, table: str, rows: pl.DataFrame) -> None:
        ingest_id = self._result.ingest_id
        if table not in self._stages:
            stored = contract(table).with_context(rows.columns)
            self._stages[table] = Stage(self._folder, stored, f"{table}-{ingest_id}")
        stage, rows = self._stages[table], rows.with_columns(ingest_id=pl.lit(ingest_id, pl.Int64))
        if table in EVENT_TABLES:  # An event's day is that of its bid, which is found later.
            stage.write(rows)
        else:
            for day, part in by_day(rows, stage.table, self._workspace.settings.timezone):
                stage.write(part, day)
