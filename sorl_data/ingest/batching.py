"""Takes deliveries into the lake, many to a transaction.

A commit costs far more than a small file does. So a delivery's rows are held until it is accepted
and then join a batch, which is merged and committed once. Each delivery is still whole or absent,
and ends as it would have in a transaction of its own.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import duckdb
import polars as pl

from sorl_data.contracts import AUCTION_TABLES
from sorl_data.errors import RetryableError
from sorl_data.ingest.checking import Checked, TooManyBadRowsError, check
from sorl_data.ingest.checking_ahead import checked_ahead
from sorl_data.ingest.deliveries import Delivery
from sorl_data.ingest.history import Earlier, History
from sorl_data.ingest.merging import Merged
from sorl_data.ingest.plans import Reading
from sorl_data.ingest.results import IngestResult, RefusedError
from sorl_data.ingest.storing import Store
from sorl_data.lake.transactions import Transaction, transaction
from sorl_data.storage.files import temporary_folder
from sorl_data.support.allocators import reusing_memory
from sorl_data.workspace import Workspace

# Both chosen by hand. They bound what a crash makes one read again, and how long another writer
# waits. Files that are being checked side by side join their batch even if it passes the second.
MAX_DELIVERIES_PER_BATCH = 1000
_MAX_ROWS_PER_BATCH = 50_000_000
# Chosen by hand: the most files, and so workers, that one ingest keeps busy.
_LOOK_AHEAD = 100
# Tables whose rows are added up. Of several notices for one bid, only one counts anyway.
_COUNTED = (*AUCTION_TABLES, "conversions")


def in_batches(
    workspace: Workspace, deliveries: Iterable[Delivery]
) -> Iterator[list[IngestResult]]:
    """Takes the deliveries in order, and yields the results of each batch once it is committed."""
    rest = iter(deliveries)
    waiting = deque(islice(rest, _LOOK_AHEAD))
    while waiting:
        first = waiting[0].name
        try:
            with reusing_memory(), transaction(workspace) as writing:
                batch = _Batch(writing)
                while waiting and batch.take_from(waiting):
                    waiting.extend(islice(rest, _LOOK_AHEAD - len(waiting)))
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


class _Accepted(NamedTuple):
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

    def take_from(self, waiting: deque[Delivery]) -> bool:
        """Accepts or refuses some of the first deliveries. False if the rest must wait."""
        room = MAX_DELIVERIES_PER_BATCH - len(self._results)
        if self._is_closed or not room or self._rows >= _MAX_ROWS_PER_BATCH:
            return False
        with closing(checked_ahead(self._writing, list(waiting)[:room], self._history)) as checks:
            for checked in checks:
                delivery = waiting[0]
                try:
                    result = self._take(delivery, checked)
                except _MustGoFirstError:
                    return False
                except RefusedError as error:
                    result = IngestResult(
                        delivery.name, delivery.table, "refused", message=str(error)
                    )
                self._results.append(result)
                waiting.popleft()
                if self._is_closed:
                    break
        return True

    def commit(self) -> list[IngestResult]:
        if not self._accepted:
            return self._results
        merged = self._store.merge()
        stored_twice = self._store.stored_twice()
        for place, ingest_id, earlier in self._accepted:
            result = self._results[place]
            counts = {table: each[ingest_id] for table, each in merged.items() if ingest_id in each}
            if earlier and (instead := _not_again(result, earlier, counts)):
                self._results[place] = instead
                return self._results  # It is the only one accepted.
            own = counts.get(result.table or "", Merged())
            notes = [result.message, _twice(stored_twice.get(ingest_id))]
            self._results[place] = result = replace(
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

    def _take(self, delivery: Delivery, checked: Checked | None) -> IngestResult:
        if checked:
            return self._accept(delivery, checked)
        with temporary_folder(self._writing.staging) as folder:
            plan = delivery.open(self._workspace.settings.timezone, folder)

            def repeat() -> IngestResult | None:
                return self._repeat(delivery, plan.reading, delivery.checksum(plan))

            # A file's checksum comes free with the parsing. It is worth a pass of its own
            # beforehand only when the size suggests a repeat.
            may_repeat = delivery.size is None or delivery.size in self._history.sizes
            if may_repeat and (result := repeat()):
                return result
            if plan.built_in and plan.built_in.outcome:
                self._go_alone()  # It reads the impressions that the lake holds.
            try:
                checked = check(self._workspace, delivery, plan, self._history.next_id, folder)
            except TooManyBadRowsError:
                if result := repeat():
                    return result
                raise
            return self._accept(delivery, checked)

    def _accept(self, delivery: Delivery, checked: Checked) -> IngestResult:
        table, ingest_id = checked.reading.table, self._history.next_id
        if repeat := self._repeat(delivery, checked.reading, checked.checksum):
            return repeat
        if earlier := self._history.last_with(checked.checksum, table):
            self._go_alone()  # Its merge may show that it must not be committed.
        delivery.check_unchanged()

        self._store.add(checked, ingest_id)
        self._rows += checked.rows_read
        self._history.add(delivery, checked)
        # A cursor says nothing of content: taken again by force, it may well bring more rows.
        same_content = earlier if delivery.cursor is None else None
        self._accepted.append(_Accepted(len(self._results), ingest_id, same_content))
        return IngestResult(
            delivery.name,
            table,
            "ingested",
            rows_read=checked.rows_read,
            quarantined=checked.quarantined,
            ingest_id=ingest_id,
            message=" ".join(checked.notes),
        )

    def _go_alone(self) -> None:
        if self._accepted:
            raise _MustGoFirstError
        self._is_closed = True

    def _repeat(self, delivery: Delivery, reading: Reading, checksum: str) -> IngestResult | None:
        """An old delivery made again must not undo the corrections that came after it."""
        # Raises if the table has lost a commit, whose file must not pass for ingested.
        self._writing.before(reading.table)
        earlier = self._history.last_with(checksum, reading.table)
        if earlier is None or delivery.force:
            return None
        if delivery.cursor is None:
            is_edited_back = self._history.was_overwritten(earlier, delivery.name)
            if is_edited_back or not reading.is_as(earlier.mapping):
                return None
            # Clicks that found no impression may find it now.
            if reading.is_outcome and earlier.quarantined:
                return None
        return earlier.unchanged(delivery.name)


def _not_again(
    result: IngestResult, earlier: Earlier, counts: Mapping[str, Merged]
) -> IngestResult | None:
    """The result for content read a second time, if that changes nothing or doubles its rows."""
    if not any(each.days for each in counts.values()):
        return earlier.unchanged(result.file)
    if result.table in _COUNTED and counts.get(result.table, Merged()).stored > earlier.quarantined:
        message = (
            f"It was ingested before (ingest {earlier.ingest_id}). Read again "
            "this way its rows no longer match the stored ones, and would be counted twice. "
            "To correct them, ingest into a new workspace."
        )
        return IngestResult(result.file, result.table, "refused", message=message)
    return None


def _twice(ids: pl.Series | None) -> str:
    if ids is None:
        return ""
    others = f" (and {len(ids) - 1:,} like it)" if len(ids) > 1 else ""
    return (
        f"The impression_id {ids[0]!r}{others} came before with another ts, so it is stored "
        "twice, as two auctions. A row that corrects another must have exactly its ts."
    )
