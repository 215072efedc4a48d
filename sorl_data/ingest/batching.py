"""Takes deliveries into the lake, many to a transaction.

A commit costs far more than a small file does. So a delivery's rows are held until it is accepted
and then join a batch, which is merged and committed once. Each delivery is still whole or absent,
and ends as it would have in a transaction of its own.
"""

import uuid
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import duckdb
import polars as pl

from sorl_data.contracts import AUCTION_TABLES
from sorl_data.errors import RetryableError
from sorl_data.ingest.amending import dated_flights
from sorl_data.ingest.checking import Checked, check, refusing
from sorl_data.ingest.currencies import one_currency
from sorl_data.ingest.deliveries import Delivery
from sorl_data.ingest.history import Earlier, History
from sorl_data.ingest.plans import Reading
from sorl_data.ingest.results import IngestResult, RefusedError
from sorl_data.lake.transactions import Transaction, transaction
from sorl_data.lake.writing.merging import Merged
from sorl_data.lake.writing.migration import apply_revisions
from sorl_data.lake.writing.storing import Store
from sorl_data.storage.files import STAGING_PREFIX, discard, make_folder
from sorl_data.support.allocators import reusing_memory
from sorl_data.support.shards import has_cluster, spread
from sorl_data.workspace import Workspace

# Both chosen by hand. They bound what a crash makes one read again, and how long another writer
# waits. Files that are being checked side by side join their batch even if it passes the second.
MAX_DELIVERIES_PER_BATCH = 1000
_MAX_ROWS_PER_BATCH = 50_000_000
# Chosen by hand: the most files, and so workers, that one ingest keeps busy.
_LOOK_AHEAD = 100
# Chosen by hand: larger files gain little from being checked together.
MAX_SMALL_BYTES = 512 << 10
# About what checking one large file holds in memory.
_MEGABYTES_PER_FILE = 300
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
                if apply_revisions(writing):
                    continue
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
        # It grows, since a file that is read again ends the batch and wastes the checks after it.
        self._files_at_once = 1

    def take_from(self, waiting: deque[Delivery]) -> bool:
        """Accepts or refuses some of the first deliveries. False if the rest must wait."""
        room = MAX_DELIVERIES_PER_BATCH - len(self._results)
        if self._is_closed or not room or self._rows >= _MAX_ROWS_PER_BATCH:
            return False
        if waiting[0].is_outcome and self._accepted:  # It reads the impressions that are stored.
            return False
        with closing(self._checked(list(waiting)[:room])) as checks:
            for checked in checks:
                delivery = waiting[0]
                try:
                    if (result := self._take(delivery, checked)) is None:
                        return False
                except RefusedError as error:
                    result = IngestResult(
                        delivery.name, delivery.table, "refused", message=str(error)
                    )
                self._results.append(result)
                self._files_at_once += 3
                waiting.popleft()
                if self._is_closed:
                    break
        return True

    def commit(self) -> list[IngestResult]:
        if not self._accepted:
            return self._results
        merged = self._store.merge()
        for place, ingest_id, earlier in self._accepted:
            result = self._results[place]
            counts = {table: each[ingest_id] for table, each in merged.items() if ingest_id in each}
            if earlier and (instead := _not_again(result, earlier, counts)):
                self._results[place] = instead
                return self._results  # It is the only one accepted.
            own = counts.get(result.table or "", Merged())
            self._results[place] = result = replace(
                result,
                rows_stored=own.stored,
                duplicates=own.duplicates,
                replaced=own.replaced,
                message=" ".join(filter(None, [result.message, *sorted(own.notes)])),
            )
            days = sorted({day for each in counts.values() for day in each.days if day})
            self._history.complete(ingest_id, result, days)
        self._store.commit(self._history.new_rows())
        return self._results

    def _checked(self, waiting: list[Delivery]) -> Generator[Checked, None, None]:
        """Checks the first few: small files together, and large ones side by side."""
        workspace, next_id = self._workspace, self._history.next_id
        folder = make_folder(self._writing.staging / f"{STAGING_PREFIX}{uuid.uuid4().hex}")
        kind = self._kind(waiting[0])
        alike = list(takewhile(lambda delivery: self._kind(delivery) == kind, waiting))
        work = partial(_check, workspace, folder)
        try:
            if kind == "small":
                yield from check(workspace, folder, alike[: self._files_at_once], next_id)
            elif kind == "large" and len(alike) > 1:
                # Were one refused, the ids after it would be too high, and `Store` would mend them.
                numbered = list(enumerate(alike, next_id))
                threads = workspace.settings.memory_limit_mb // _MEGABYTES_PER_FILE
                threads = min(pl.thread_pool_size(), threads)
                with closing(spread(work, numbered, "Checking files", threads)) as results:
                    for each, checked in zip(numbered, results, strict=True):
                        # A worker may not see the file.
                        yield work(each) if checked.refusal and has_cluster() else checked
            else:
                yield self._repeated(waiting[0], folder) or work((next_id, waiting[0]))
        finally:
            discard(folder)  # After an error, this ends each thread at its next write.

    def _kind(self, delivery: Delivery) -> str:
        with suppress(RefusedError):
            if (size := delivery.pin()) is not None and not delivery.is_outcome:
                if size <= MAX_SMALL_BYTES:
                    return "small"
                if size not in self._history.sizes:
                    return "large"
        return "alone"

    def _repeated(self, delivery: Delivery, folder: Path) -> Checked | None:
        """Spares a repeat the parsing, if its size suggests that there is one."""
        if self._kind(delivery) == "large":
            return None
        with refusing([found := Checked(0)]):
            opened = delivery.open(self._workspace.settings.timezone, folder)
            found.reading, found.checksum = opened.plan.reading, opened.checksum()
            if not self._repeat(delivery, found.reading, found.checksum):
                delivery.opened = opened
        return None if delivery.opened else found

    def _take(self, delivery: Delivery, checked: Checked) -> IngestResult | None:
        """None if it cannot join a batch that holds others."""
        reading, ingest_id = checked.reading, self._history.next_id
        if reading and (repeat := self._repeat(delivery, reading, checked.checksum)):
            return repeat
        if checked.refusal or not reading:
            raise RefusedError(checked.refusal)
        earlier = self._history.last_with(checked.checksum, reading.table)
        # A repeat's merge may show that it must not be committed. Flights are dated by the lake.
        goes_alone = bool(earlier) or reading.table == "flights"
        if goes_alone and self._accepted:
            return None
        if checked.currency:
            one_currency([checked.currency], self._history.currencies(but_for=checked.checksum))
        delivery.check_unchanged()

        checked.frames, notes = dated_flights(self._writing, checked.frames)
        checked.notes += notes
        self._is_closed = goes_alone or delivery.is_outcome
        self._store.add(ingest_id, reading.scope, checked.frames, checked.files, checked.ingest_id)
        self._rows += checked.rows_read
        self._history.add(delivery, checked, reading)
        # A cursor says nothing of content: taken again by force, it may well bring more rows.
        same_content = earlier if delivery.cursor is None else None
        self._accepted.append(_Accepted(len(self._results), ingest_id, same_content))
        return IngestResult(
            delivery.name,
            reading.table,
            "ingested",
            rows_read=checked.rows_read,
            quarantined=checked.quarantined,
            filtered=checked.filtered,
            ingest_id=ingest_id,
            message=" ".join(checked.notes),
        )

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
            if delivery.is_outcome and earlier.quarantined:
                return None
        return earlier.unchanged(delivery.name)


def _check(workspace: Workspace, parent: Path, numbered: tuple[int, Delivery]) -> Checked:
    ingest_id, delivery = numbered
    return check(workspace, make_folder(parent / uuid.uuid4().hex), [delivery], ingest_id)[0]


def _not_again(
    result: IngestResult, earlier: Earlier, counts: Mapping[str, Merged]
) -> IngestResult | None:
    """The result for content read a second time, if that changes nothing or doubles its rows."""
    if not any(each.days for each in counts.values()):
        return earlier.unchanged(result.file)
    left_out = earlier.quarantined + (earlier.filtered or 0)
    if result.table in _COUNTED and counts.get(result.table, Merged()).stored > left_out:
        message = (
            f"It was ingested before (ingest {earlier.ingest_id}). Read again "
            "this way its rows no longer match the stored ones, and would be counted twice. "
            "To correct them, ingest into a new workspace."
        )
        return IngestResult(result.file, result.table, "refused", message=message)
    return None
