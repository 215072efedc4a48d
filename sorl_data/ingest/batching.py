"""Takes deliveries into the lake, many to a transaction.

A commit costs far more than a small file does. So a delivery's rows are held until it is accepted
and then join a batch, which is merged and committed once. Each delivery is still whole or absent,
and ends as it would have in a transaction of its own.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

import duckdb
import polars as pl

from sorl_data.contracts import AUCTION_TABLES
from sorl_data.errors import RetryableError
from sorl_data.ingest.deliveries import Delivery
from sorl_data.ingest.history import Earlier, History
from sorl_data.ingest.merging import Merged
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.quarantine import Faults
from sorl_data.ingest.reshaping import reshaped
from sorl_data.ingest.results import IngestResult, RefusedError
from sorl_data.ingest.storing import Store
from sorl_data.lake.transactions import Transaction, transaction
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# All chosen by hand. The first two bound what a crash makes one read again, and how long another
# writer waits. A delivery with more rows than the third is staged as it is read, so it goes alone.
MAX_DELIVERIES_PER_BATCH = 1000
_MAX_ROWS_PER_BATCH = 10_000_000
MAX_ROWS_HELD = 1_000_000
_SECONDS_BETWEEN_LINES = 10
# Tables whose rows are added up. Of several notices for one bid, only one counts anyway.
_COUNTED = (*AUCTION_TABLES, "conversions")


def in_batches(
    workspace: Workspace, deliveries: Iterable[Delivery]
) -> Iterator[list[IngestResult]]:
    """Takes the deliveries in order, and yields the results of each batch once it is committed."""
    waiting = iter(deliveries)
    delivery = next(waiting, None)
    while delivery is not None:
        first = delivery.name
        try:
            with transaction(workspace) as writing:
                batch = _Batch(writing)
                while delivery is not None and batch.offer(delivery):
                    delivery = next(waiting, None)
                results = batch.commit()
        except (OSError, duckdb.IOException, pl.exceptions.ComputeError) as error:
            # Polars reports a full disk in the same way as its other failures.
            if isinstance(error, pl.exceptions.ComputeError) and "os error" not in str(error):
                raise
            raise RetryableError(
                f"The lake could not be written while ingesting from {first} on: {error}. What "
                "came before is stored, and ingesting it again is harmless."
            ) from None
        yield results


class _MustGoFirstError(Exception):
    """The delivery cannot join a batch that holds others."""


@dataclass(frozen=True)
class _Accepted:
    place: int
    """Its place among the batch's results."""
    ingest_id: int
    earlier: Earlier | None
    """An ingest of the same content, which it is delivered over."""


class _Batch:
    def __init__(self, writing: Transaction) -> None:
        self._writing = writing
        self._workspace = writing.workspace
        self._history = History(writing.before("ingests"))
        self._store = Store(writing, self._history.next_id)
        self._results: list[IngestResult] = []
        self._accepted: list[_Accepted] = []
        self._rows = 0
        self._is_closed = False

    def offer(self, delivery: Delivery) -> bool:
        """Accepts or refuses the delivery. Returns False if it must wait for the next batch."""
        is_full = (
            len(self._results) >= MAX_DELIVERIES_PER_BATCH or self._rows >= _MAX_ROWS_PER_BATCH
        )
        if is_full or self._is_closed:
            return False
        try:
            result = self._take(delivery)
        except _MustGoFirstError:
            return False
        except RefusedError as refusal:
            result = IngestResult(delivery.name, delivery.table, "refused", message=str(refusal))
        self._results.append(result)
        return True

    def commit(self) -> list[IngestResult]:
        if not self._accepted:
            return self._results
        merged = self._store.merge()
        stored_twice = self._store.stored_twice()
        for accepted in self._accepted:
            result, ingest_id = self._results[accepted.place], accepted.ingest_id
            counts = {table: each[ingest_id] for table, each in merged.items() if ingest_id in each}
            if accepted.earlier and (instead := _not_again(result, accepted.earlier, counts)):
                self._results[accepted.place] = instead
                return self._results  # It is the only one accepted.
            own = counts.get(result.table or "", Merged())
            notes = [result.message, _twice(stored_twice.get(ingest_id))]
            self._results[accepted.place] = result = replace(
                result,
                rows_stored=own.stored,
                duplicates=own.duplicates,
                replaced=own.replaced,
                message=" ".join(filter(None, notes)),
            )
            days = sorted({day for each in counts.values() for day in each.days if day})
            self._history.complete(ingest_id, result, days)
        self._store.commit(self._history.new_rows())
        return self._results

    def _take(self, delivery: Delivery) -> IngestResult:
        settings, ingest_id = self._workspace.settings, self._history.next_id
        plan = delivery.open(settings.timezone, self._writing.staging)
        # Raises if the table has lost a commit, whose file must not pass for ingested.
        self._writing.before(plan.table)
        # A file's checksum comes free with the parsing. It is worth a pass of its own beforehand
        # only when the size suggests a repeat.
        may_repeat = delivery.size is None or self._history.has_size(delivery.size)
        if may_repeat and (repeat := self._repeat(delivery, plan)):
            return repeat
        if plan.built_in and plan.built_in.outcome:
            self._go_alone()  # It reads the impressions that the lake holds.
        share = delivery.max_bad_share
        faults = Faults(settings.ingest.max_bad_share if share is None else share)
        held: list[tuple[str, pl.DataFrame]] = []
        for table, rows in self._checked(delivery, plan, faults):
            held.append((table, rows.with_columns(ingest_id=pl.lit(ingest_id, pl.Int64))))
            if faults.rows_read > MAX_ROWS_HELD:
                self._go_alone()
                while held:
                    self._store.add(*held.pop(0))
        if repeat := self._repeat(delivery, plan):
            return repeat
        if earlier := self._history.last_with(delivery.checksum(plan), plan.table):
            self._go_alone()  # Its merge may show that it must not be committed.
        delivery.check_unchanged()

        for table, rows in held:
            self._store.add(table, rows)
        self._rows += faults.rows_read
        self._history.add(delivery, plan, faults.rows_read, faults.bad_rows)
        # A cursor says nothing of content: taken again by force, it may well bring more rows.
        same_content = earlier if delivery.cursor is None else None
        self._accepted.append(_Accepted(len(self._results), ingest_id, same_content))
        return IngestResult(
            delivery.name,
            plan.table,
            "ingested",
            rows_read=faults.rows_read,
            quarantined=faults.bad_rows,
            ingest_id=ingest_id,
            message=" ".join(plan.notes + faults.notes()),
        )

    def _go_alone(self) -> None:
        if self._accepted:
            raise _MustGoFirstError
        self._is_closed = True

    def _checked(
        self, delivery: Delivery, plan: ReadingPlan, faults: Faults
    ) -> Iterator[tuple[str, pl.DataFrame]]:
        """The delivery's rows, each frame with the table that it is for."""
        bad: list[pl.DataFrame] = []

        def good_rows() -> Iterator[pl.DataFrame]:
            last_line = monotonic()
            for rows in delivery.rows(plan):
                faults.count(rows)
                bad.append(rows.bad)
                if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                    logger.info(f"Reading {Path(delivery.name).name!r}: {faults.rows_read:,} rows")
                    last_line = monotonic()
                yield rows.good
            if (refusal := faults.refusal()) and not self._repeat(delivery, plan):
                raise RefusedError(refusal)

        def quarantined() -> Iterator[tuple[str, pl.DataFrame]]:
            while bad:
                if (rows := bad.pop(0)).height:
                    source = {"table_name": pl.lit(plan.table), "file": pl.lit(delivery.name)}
                    yield "quarantine", rows.with_columns(**source)

        if plan.built_in:
            scratch = self._writing.staging
            for table, rows in reshaped(self._workspace, plan.built_in, good_rows(), scratch):
                faults.count_bad(rows.bad)
                bad.append(rows.bad)
                yield table, rows.good
                yield from quarantined()
        else:
            for good in good_rows():
                yield plan.table, good
                yield from quarantined()
        yield from quarantined()

    def _repeat(self, delivery: Delivery, plan: ReadingPlan) -> IngestResult | None:
        """An old delivery made again must not undo the corrections that came after it."""
        earlier = self._history.last_with(delivery.checksum(plan), plan.table)
        if earlier is None or delivery.force:
            return None
        if delivery.cursor is None:
            is_edited_back = self._history.was_overwritten(earlier, delivery.name)
            if is_edited_back or not plan.reads_as(earlier.mapping):
                return None
            # Clicks that found no impression may find it now.
            if plan.built_in and plan.built_in.outcome and earlier.quarantined:
                return None
        return _unchanged(delivery.name, plan.table, earlier)


def _not_again(
    result: IngestResult, earlier: Earlier, counts: Mapping[str, Merged]
) -> IngestResult | None:
    """The result for content read a second time, if that changes nothing or doubles its rows."""
    if not any(each.days for each in counts.values()):
        return _unchanged(result.file, result.table, earlier)
    if result.table in _COUNTED and counts.get(result.table, Merged()).stored > earlier.quarantined:
        message = (
            f"It was ingested before (ingest {earlier.ingest_id}). Read again "
            "this way its rows no longer match the stored ones, and would be counted twice. "
            "To correct them, ingest into a new workspace."
        )
        return IngestResult(result.file, result.table, "refused", message=message)
    return None


def _unchanged(name: str, table: str | None, earlier: Earlier) -> IngestResult:
    return IngestResult(
        name,
        table,
        "unchanged",
        rows_read=earlier.rows_read,
        duplicates=earlier.rows_read,
        ingest_id=earlier.ingest_id,
        message=f"Already ingested, as {Path(earlier.file).name}.",
    )


def _twice(ids: pl.Series | None) -> str:
    if ids is None:
        return ""
    others = f" (and {len(ids) - 1:,} like it)" if len(ids) > 1 else ""
    return (
        f"The impression_id {ids[0]!r}{others} came before with another ts, so it is stored "
        "twice, as two auctions. A row that corrects another must have exactly its ts."
    )
