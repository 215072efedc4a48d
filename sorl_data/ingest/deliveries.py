"""Where rows come from: a file, or Arrow data that a program hands over."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from sorl_data.ingest.content import Content
from sorl_data.ingest.downloads import downloaded
from sorl_data.ingest.finding import Request, signature
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.plans import ReadingPlan, plan_for, plan_with
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.rows import Rows, checked_rows


class Delivery(ABC):
    """Rows that the lake takes whole or not at all, and records in one row of `ingests`."""

    name: str
    table: str | None
    """None lets the columns say."""
    max_bad_share: float | None
    force: bool
    size: int | None = None
    """A file's bytes on disk, once it is open."""
    cursor: str | None = None
    """Which part of its source it is, if that is not a file."""
    stamp: str | None = None
    """See `Request.stamp`."""

    @abstractmethod
    def open(self, zone: str, scratch: Path) -> ReadingPlan:
        """How to read it. Raises `RefusedError` if it cannot be read."""

    @abstractmethod
    def checksum(self, plan: ReadingPlan) -> str:
        """Equal for two deliveries of the same rows."""

    def rows(self, plan: ReadingPlan) -> Iterable[Rows]:
        return checked_rows(plan)

    def check_unchanged(self) -> None:  # noqa: B027 (only a file can change)
        """Raises `RefusedError` if it has changed since it was opened."""


class FileDelivery(Delivery):
    def __init__(self, request: Request) -> None:
        self._request = request
        self.name = request.source.name
        self.stamp = request.stamp
        self.size = request.source.stored.size if request.source.stored else None
        self.table = request.table
        self.max_bad_share, self.force = request.max_bad_share, request.force
        self.path = request.path
        self.read_ahead: tuple[ReadingPlan, list[Rows]] | None = None
        """Its plan and all its rows, if it was read together with other small files."""

    def open(self, zone: str, scratch: Path) -> ReadingPlan:
        if self.read_ahead:
            return self.read_ahead[0]
        request = self._request
        if request.source.url:
            self._content = downloaded(request.source, scratch)
        else:
            self._signature = signature(request.path)
            self.size = self._signature[0]
            self._content = Content(request.source)
        return plan_for(
            self._content, request.formats, request.table, zone, scratch, request.is_from_inbox
        )

    def pin(self) -> int:
        """Notes the state that `check_unchanged` compares with, unless it has. Returns the size."""
        if self.size is None:
            self._signature = signature(self.path)
            self.size = self._signature[0]
        return self.size

    def checksum(self, plan: ReadingPlan) -> str:
        return plan.checksum(self._content)

    def rows(self, plan: ReadingPlan) -> Iterable[Rows]:
        return self.read_ahead[1] if self.read_ahead else checked_rows(plan)

    def check_unchanged(self) -> None:
        if not self._request.source.url and signature(self.path) != self._signature:
            raise RefusedError("It changed while it was being read. Ingest it once it is whole.")


class ArrowDelivery(Delivery):
    """Known by its source and cursor, not by its content. It can be read only once."""

    def __init__(
        self,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        source: str,
        cursor: str,
        table: str | None,
        formats: Sequence[Format],
        max_bad_share: float | None,
        force: bool,
    ) -> None:
        self._schema, self._batches, self._formats = schema, batches, formats
        self.name, self.cursor, self.table = source, cursor, table
        self.max_bad_share, self.force = max_bad_share, force

    def open(self, zone: str, scratch: Path) -> ReadingPlan:
        return plan_with("Arrow", self._schema, self._batches, self._formats, self.table, zone)

    def checksum(self, plan: ReadingPlan) -> str:
        return hashlib.sha256(json.dumps([self.name, self.cursor]).encode()).hexdigest()
