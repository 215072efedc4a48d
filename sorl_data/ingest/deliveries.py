"""Where rows come from: a file, or Arrow data that a program hands over."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from sorl_data.ingest.bucket_sources import downloaded
from sorl_data.ingest.content import Content
from sorl_data.ingest.conventions import with_conventions
from sorl_data.ingest.finding import signature
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.plans import MissingColumnsError, ReadingPlan, choose_plan
from sorl_data.ingest.readers import open_reader
from sorl_data.ingest.readers.arrow import ArrowReader
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.sources import Source
from sorl_data.ingest.suggestions import describe_missing
from sorl_data.storage.files import temporary_folder
from sorl_data.workspace import Workspace


@dataclass(eq=False, kw_only=True)
class Delivery(ABC):
    """Rows that the lake takes whole or not at all, and records in one row of `ingests`."""

    table: str | None
    """None lets the columns say."""
    formats: Sequence[Format]
    max_bad_share: float | None = None
    force: bool = False
    rows_shown: int = 0
    """How many of its first rows a preview wants."""
    name: str = ""
    size: int | None = None
    """A file's bytes on disk, once it is pinned."""
    cursor: str | None = None
    """Which part of its source it is, if that is not a file."""
    stamp: str | None = None
    """For an object in a bucket: equal if it is unchanged, and asked for in the same way."""
    is_outcome: bool = False
    """Whether its rows are outcomes, to be joined with the impressions that the lake holds."""
    opened: "OpenDelivery | None" = None
    """What `open` is to return next, since a source may not be read twice."""

    def open(self, zone: str, scratch: Path) -> "OpenDelivery":
        """Raises `RefusedError` if it cannot be read."""
        opened, self.opened = self.opened, None
        try:
            return opened or OpenDelivery(self, *self.plan(zone, scratch))
        except MissingColumnsError as error:
            error.args = (describe_missing(error.plan, error.fits),)
            raise

    @abstractmethod
    def plan(self, zone: str, scratch: Path) -> tuple[ReadingPlan, Content | None]: ...

    def pin(self) -> int | None:
        """Notes the state that `check_unchanged` compares with, unless it has. Returns the size."""
        return self.size

    def check_unchanged(self) -> None:  # noqa: B027 (only a file can change)
        """Raises `RefusedError` if it has changed since it was pinned."""


class OpenDelivery:
    """A delivery with its first batch read, and its conventions settled on that."""

    def __init__(self, delivery: Delivery, plan: ReadingPlan, content: Content | None) -> None:
        self.delivery, self.content = delivery, content
        parses = batches_of(plan)
        self.first = next(parses, partial(_no_rows, plan))()
        second = list(islice(parses, 1))
        self.has_more, self.rest = bool(second), chain(second, parses)
        self.plan, self.notes = with_conventions(plan, self.first)

    def checksum(self) -> str:
        """Equal for two deliveries of the same rows.

        It is that of the file's bytes, unless the rows also depend on something else: equal bytes
        in two partitions are two deliveries.
        """
        if not self.content:
            return _digest(json.dumps([self.delivery.name, self.delivery.cursor]).encode())
        plan, live = self.plan, self.content.source.live_rows
        beyond = [f"{name}={cell}" for name, cell in plan.partitions.items() if name in plan.wanted]
        beyond += filter(None, [plan.format.mapping.sheet])
        if live is not None:
            beyond.append(_digest(live.to_numpy(zero_copy_only=False)))
        checksum = self.content.compute_checksum()
        return _digest(repr([checksum, *beyond]).encode()) if beyond else checksum


@dataclass(eq=False)
class FileDelivery(Delivery):
    source: Source
    is_from_inbox: bool = False
    """Then `table` is only the name of a folder."""

    def __post_init__(self) -> None:
        source, built_in = self.source, self.formats[0].built_in
        self.name, self.size = source.name, source.stored.size if source.stored else None
        self.is_outcome = bool(built_in and built_in.for_file(source.path).outcome)
        if source.stored and not source.refusal:
            mappings = [format.mapping.as_asked() for format in self.formats]
            asked = [source.stored.etag, self.table, mappings, dict(source.partitions)]
            digest = hashlib.sha256(json.dumps(asked, default=str).encode())
            if source.live_rows is not None:
                digest.update(source.live_rows.to_numpy(zero_copy_only=False))
            self.stamp = digest.hexdigest()

    def plan(self, zone: str, scratch: Path) -> tuple[ReadingPlan, Content]:
        self.pin()
        self.check_unchanged()  # A worker may have no file at this path, or another one.
        content = downloaded(self.source, scratch) if self.source.url else Content(self.source)
        open_as = partial(open_reader, content, scratch=scratch, zone=zone)
        place = content.path, self.source.partitions
        return choose_plan(
            open_as, *place, self.formats, self.table, zone, self.is_from_inbox
        ), content

    def pin(self) -> int | None:
        if self.size is None and not self.source.url:
            self._signature = signature(self.source.path)
            self.size = self._signature[0]
        return self.size

    def check_unchanged(self) -> None:
        if not self.source.url and signature(self.source.path) != self._signature:
            raise RefusedError("It changed while it was being read. Ingest it once it is whole.")

    def for_each_table(self, workspace: Workspace) -> list["FileDelivery"]:
        """Itself or, if it names no table, one for each section with a `where` that fits."""
        sections = [f.mapping.table for f in self.formats if f.mapping.table and f.mapping.where]
        fitting = []
        for table in sections if self.table is None else ():
            file = replace(self, table=table, formats=[f for f in self.formats if f.name])
            try:
                with temporary_folder(workspace.scratch) as scratch:
                    file.plan(workspace.settings.timezone, scratch)
            except RefusedError:
                continue
            fitting.append(file)
        return fitting or [self]


@dataclass(eq=False)
class ArrowDelivery(Delivery):
    """Known by its source and cursor, not by its content. It can be read only once."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]

    def plan(self, zone: str, scratch: Path) -> tuple[ReadingPlan, None]:
        def open_as(format: Format) -> ArrowReader:
            return ArrowReader(
                "Arrow", self.schema, lambda _: self.batches, format.sources, is_packed=False
            )

        return choose_plan(open_as, Path(), {}, self.formats, self.table, zone), None


def batches_of(plan: ReadingPlan) -> Iterator[Callable[[], Batch]]:
    """The reader's batches, with the columns that the file's path gives."""

    def with_partitions(parse: Callable[[], Batch]) -> Batch:
        batch = parse()
        for name in plan.partitions.keys() & plan.wanted.keys():
            cell = pl.Series(name, [plan.partitions[name]], pl.String)
            batch.cells[name] = cell.new_from_index(0, len(batch.lines))
        return batch

    own = {name: ours for name, ours in plan.wanted.items() if name not in plan.partitions}
    # The rows cannot be counted without reading some column.
    for parse in plan.reader.batches(own or dict.fromkeys(plan.reader.names[:1], "")):
        yield partial(with_partitions, parse)


def _no_rows(plan: ReadingPlan) -> Batch:
    cells = {name: pl.Series(name, dtype=pl.String) for name in plan.wanted}
    return Batch(cells, pl.Series(dtype=pl.Int64), lambda _: [])


def _digest(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()
