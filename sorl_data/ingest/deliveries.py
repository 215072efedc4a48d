"""Where rows come from: a file, or Arrow data that a program hands over."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from sorl_data.ingest.bucket_sources import downloaded
from sorl_data.ingest.content import Content
from sorl_data.ingest.finding import signature
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.plans import ReadingPlan, choose_plan
from sorl_data.ingest.readers import open_reader
from sorl_data.ingest.readers.arrow import ArrowReader
from sorl_data.ingest.readers.base import Reader
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.rows import Rows, checked_rows
from sorl_data.ingest.sources import Source


@dataclass(eq=False, kw_only=True)
class Delivery(ABC):
    """Rows that the lake takes whole or not at all, and records in one row of `ingests`."""

    table: str | None
    """None lets the columns say."""
    formats: Sequence[Format]
    max_bad_share: float | None = None
    force: bool = False
    name: str = ""
    size: int | None = None
    """A file's bytes on disk, once it is open."""
    cursor: str | None = None
    """Which part of its source it is, if that is not a file."""
    stamp: str | None = None
    """For an object in a bucket: equal if it is unchanged, and asked for in the same way."""
    read_ahead: tuple[ReadingPlan, list[Rows]] | None = None
    """Its plan and all its rows, if it was read together with other small files."""

    @abstractmethod
    def open(self, zone: str, scratch: Path) -> ReadingPlan:
        """How to read it. Raises `RefusedError` if it cannot be read."""

    @abstractmethod
    def checksum(self, plan: ReadingPlan) -> str:
        """Equal for two deliveries of the same rows."""

    def rows(self, plan: ReadingPlan) -> Iterable[Rows]:
        return self.read_ahead[1] if self.read_ahead else checked_rows(plan)

    def check_unchanged(self) -> None:  # noqa: B027 (only a file can change)
        """Raises `RefusedError` if it has changed since it was opened."""


@dataclass(eq=False)
class FileDelivery(Delivery):
    source: Source
    is_from_inbox: bool = False
    """Then `table` is only the name of a folder."""

    def __post_init__(self) -> None:
        source = self.source
        self.name, self.size = source.name, source.stored.size if source.stored else None
        if source.stored and not source.refusal:
            mappings = [format.mapping.model_dump() for format in self.formats]
            asked = [source.stored.etag, self.table, mappings, dict(source.partitions)]
            digest = hashlib.sha256(json.dumps(asked, default=str).encode())
            if source.live_rows is not None:
                digest.update(source.live_rows.to_numpy(zero_copy_only=False))
            self.stamp = digest.hexdigest()

    def open(self, zone: str, scratch: Path) -> ReadingPlan:
        if self.read_ahead:
            return self.read_ahead[0]
        if self.source.url:
            self.content = downloaded(self.source, scratch)
        else:
            self._signature = signature(self.source.path)
            self.size = self._signature[0]
            self.content = Content(self.source)

        def open_as(format: Format) -> Reader:
            return open_reader(self.content, format, format.known_names, scratch, zone)

        path = self.content.path
        return choose_plan(open_as, path, self.formats, self.table, zone, self.is_from_inbox)

    def pin(self) -> int:
        """Notes the state that `check_unchanged` compares with, unless it has. Returns the size."""
        if self.size is None:
            self._signature = signature(self.source.path)
            self.size = self._signature[0]
        return self.size

    def checksum(self, plan: ReadingPlan) -> str:
        return plan.checksum(self.content)

    def check_unchanged(self) -> None:
        if not self.source.url and signature(self.source.path) != self._signature:
            raise RefusedError("It changed while it was being read. Ingest it once it is whole.")


@dataclass(eq=False)
class ArrowDelivery(Delivery):
    """Known by its source and cursor, not by its content. It can be read only once."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]

    def open(self, zone: str, scratch: Path) -> ReadingPlan:
        rest = (batch for batch in self.batches if batch.num_rows)
        first = list(islice(rest, 1))  # Choosing the conventions looks at this one alone.

        def open_as(format: Format) -> Reader:
            return ArrowReader("Arrow", self.schema, lambda _: chain(first, rest), format.sources)

        return choose_plan(open_as, Path(), self.formats, self.table, zone)

    def checksum(self, plan: ReadingPlan) -> str:
        return hashlib.sha256(json.dumps([self.name, self.cursor]).encode()).hexdigest()
