"""The log that says what a workspace in a bucket holds, and who holds its locks.

Entry n is created only if it is absent, by a writer that has read every entry before it. So all
writers agree on one order, and one whose lease was revoked learns so before it can add anything.
No entry is ever deleted, since a writer that had slept could then create it a second time.
"""

import base64
import gzip
import uuid
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

from pydantic import BaseModel, Field, field_validator

from sorl_data.errors import SorlError
from sorl_data.storage import objects
from sorl_data.storage.locations import Url

STORE = "_store"
"""The prefix of a workspace's objects that are not meant for other tools."""

_FORMAT_VERSION = 1
# Chosen by hand: about one checkpoint a night, and a second's reading after it.
_CHECKPOINT_EVERY = 50


class StoredFile(BaseModel):
    """A file's content is carried here, or is in the object at `key`, or both."""

    size: int
    modified_ns: int
    sha256: str
    key: str | None = None
    packed: str | None = None
    entry: int = 0
    """The entry that wrote it."""

    def carry(self, content: bytes) -> None:
        self.packed = base64.b64encode(zlib.compress(content)).decode()

    def carried(self) -> bytes:
        return zlib.decompress(base64.b64decode(self.packed or ""))


class _Record(BaseModel):
    format_version: int = _FORMAT_VERSION
    copied: int = 0
    """The last entry whose files for other tools are known to be at their plain names."""

    @field_validator("files", check_fields=False)
    @classmethod
    def _stay_inside(cls, files: dict[str, object]) -> dict[str, object]:
        if any({"", ".", ".."} & set(name.split("/")) for name in files):
            raise ValueError("a name leaves the workspace")
        return files


class Entry(_Record):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Tells our own entry from another's when the answer to its creation was lost."""
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    holder: str | None = None
    holds: list[str] = []
    """All the locks that `holder` has from now on."""
    revokes: list[str] = []
    """The holders whose leases had expired."""
    files: dict[str, StoredFile | None] = {}
    """By their paths in the workspace. None deletes one."""


class State(_Record):
    """What the entries up to `number` add up to. A checkpoint is one of these."""

    number: int = 0
    files: dict[str, StoredFile] = {}
    leases: dict[str, list[str]] = {}
    """The locks of each holder."""

    def apply(self, entry: Entry) -> None:
        self.number += 1
        self.copied = max(self.copied, entry.copied)
        for holder in (*entry.revokes, entry.holder or ""):
            self.leases.pop(holder, None)
        if entry.holder and entry.holds:
            self.leases[entry.holder] = entry.holds
        for name, file in entry.files.items():
            if file is None:
                self.files.pop(name, None)
            else:
                self.files[name] = file.model_copy(update={"entry": self.number})


Record = TypeVar("Record", Entry, State)


class CommitLog:
    def __init__(self, workspace: Url) -> None:
        self._entries = workspace / STORE / "log"
        self._checkpoint = workspace / STORE / "checkpoint.json.gz"
        self.state = State()
        # It only saves reading the entries before it.
        with suppress(FileNotFoundError, _DamagedError):
            self.state = _read(State, self._checkpoint)

    def catch_up(self) -> set[str]:
        """Reads the entries that are new, and returns the names of the files that they change."""
        known = self.state.number
        listed = objects.list_objects(self._entries, after=self._url(known))
        numbers = [int(name) for found in listed if (name := found.url.name[:-8]).isdecimal()]
        wanted = map(self._url, range(known + 1, max(numbers, default=0) + 1))
        try:
            entries = objects.in_parallel(lambda url: _read(Entry, url), wanted)
        except FileNotFoundError as gap:
            raise SorlError(f"{gap.filename} is missing. Restore it from a backup.") from None
        for entry in entries:
            self.state.apply(entry)
        return {name for entry in entries for name in entry.files}

    def append(self, entry: Entry) -> bool:
        """Adds the entry, unless another writer has added one that we have not read."""
        if self.state.number == 0:
            self._require_conditional_writes()
        if not objects.create(self._url(self.state.number + 1), _packed(entry)):
            return False
        self.state.apply(entry)
        if self.state.number % _CHECKPOINT_EVERY == 0:
            with suppress(SorlError):
                objects.write(self._checkpoint, _packed(self.state))
        return True

    def first_gap(self) -> Url | None:
        """An entry that is missing, which readers of the checkpoint would not notice."""
        wanted = {self._url(number + 1) for number in range(self.state.number)}
        return min(
            wanted - {found.url for found in objects.list_objects(self._entries)}, default=None
        )

    def _require_conditional_writes(self) -> None:
        """Some stores that speak S3 ignore the condition, and would let two writers both win."""
        probe = self._entries.parent / "probe"
        if all(objects.create(probe, uuid.uuid4().bytes) for _ in range(2)):
            raise SorlError(
                f"The store of {probe.parent.parent} ignores conditional writes (If-None-Match), "
                "so it cannot hold a workspace."
            )

    def _url(self, number: int) -> Url:
        return self._entries / f"{number:012d}.json.gz"


class _DamagedError(SorlError):
    pass


def _packed(record: Entry | State) -> bytes:
    """gzip is there for its checksum, since the files' contents are compressed already."""
    return gzip.compress(record.model_dump_json().encode(), compresslevel=1)


def _read(kind: type[Record], url: Url) -> Record:
    content = objects.read(url)
    try:
        record = kind.model_validate_json(gzip.decompress(content))
    except (ValueError, OSError, EOFError, zlib.error):
        raise _DamagedError(f"{url} is damaged. Restore it from a backup.") from None
    if record.format_version > _FORMAT_VERSION:
        raise SorlError(f"{url} was written by a later release. Upgrade sorl-data.")
    return record
