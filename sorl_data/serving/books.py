"""What a bidder's campaigns have spent, kept beside its records for the bidder that comes after it.

Each process keeps one file, with its own campaigns and all that it has read of the others'. So it
can delete the files that it has read, once they have fallen still.
"""

import json
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

from sorl_data.errors import SorlError
from sorl_data.serving.artifact import read_bytes
from sorl_data.storage.files import delete, write_atomically
from sorl_data.storage.locations import Url, bucket_client

logger = logging.getLogger(__name__)

_SAVE_SECONDS, _READ_SECONDS = 5.0, 60.0
# Chosen by hand. The second is longer than a flight is likely to be paused.
_STILL_SECONDS, _KEPT_SECONDS = 3600, 90 * 86_400


class Books(NamedTuple):
    """One campaign's spend over all replicas."""

    day: date
    spent: float
    flight_start: str
    """Empty without a flight."""
    spent_before: float
    """By that flight, before `day`."""
    unseen_since: int | None
    """The minute since 1970 from which the incumbent's spend has not been reported, if it bids."""
    assumed_before: float = 0.0
    """What the flight is taken to have spent besides, on the incumbent's unreported days."""


class _Entry(NamedTuple):
    changed_at: float
    books: Books


class KeptBooks:
    def __init__(self, records: Path | Url) -> None:
        self._folder = records / ".books"  # Ingest passes over hidden names.
        self._file = self._folder / uuid.uuid4().hex[:8]
        self._entries: dict[str, _Entry] = {}
        self._own: dict[str, Books] = {}
        self._still: list[Path | Url] = []
        self._is_saved = True
        self.problem: str | None = None
        try:
            self._read_others()
        except OSError as error:
            raise SorlError(f"{self._folder} cannot be read: {error.strerror}.") from None

    def latest(self, campaign_id: str) -> Books | None:
        """Another process's. Where this one's are the latest, the campaign has been removed."""
        entry = self._entries.get(campaign_id)
        return entry.books if entry and entry.books is not self._own.get(campaign_id) else None

    @contextmanager
    def running(self, current: Callable[[], Iterable[tuple[str, Books | None]]]) -> Iterator[None]:
        """Saves `current()` every few seconds during the block, and at its end.

        The others' files are read again each minute, in case a campaign is moved here, and each
        time while `current()` gives None for one that another process may still be bidding for.
        """
        stopping = threading.Event()

        def keep() -> None:
            is_last = False
            while not is_last:
                is_last = stopping.wait(_SAVE_SECONDS)
                try:
                    self._keep(dict(current()), is_last)
                    self.problem = None
                except (OSError, SorlError) as error:
                    problem = f"A restart would forget the spend so far. {error}"
                    if not self.problem:
                        logger.warning(problem)
                    self.problem = problem

        thread = threading.Thread(target=keep, name="sorl-books", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join(_SAVE_SECONDS)  # A bucket that is down must not hold up the shutdown.

    def _keep(self, current: dict[str, Books | None], is_last: bool) -> None:
        for name, books in current.items():
            if books and books != self._own.get(name):
                self._own[name], self._entries[name] = books, _Entry(time.time(), books)
                self._is_saved = False
        if not self._is_saved:
            self._save()
        is_due = None in current.values() or time.monotonic() - self._read_at > _READ_SECONDS
        if is_due and not is_last:
            self._read_others()

    def _read_others(self) -> None:
        self._read_at = time.monotonic()
        if isinstance(self._folder, Url):
            files = [found.url for found in bucket_client().list_objects(self._folder)]
        else:
            files = [*self._folder.glob("[!.]*")]
        try:
            changed = {file: self._read(file) for file in files if file != self._file}
        except FileNotFoundError:  # What it held is now in a file that was not listed.
            self._read_others()
            return
        self._still = [file for file, at in changed.items() if at < time.time() - _STILL_SECONDS]

    def _read(self, file: Path | Url) -> float:
        """Takes the entries that are later than those known. Returns when the file last changed."""
        last = 0.0
        try:
            for name, at, day, *others in map(json.loads, read_bytes(file).splitlines()):
                known, last = self._entries.get(name), max(last, at)
                if not known or at > known.changed_at:
                    self._entries[name] = _Entry(at, Books(date.fromisoformat(day), *others))
        except (ValueError, TypeError):
            raise SorlError(
                f"{file} is damaged. Delete it, and give each campaign's `spent` to `set_terms`."
            ) from None
        return last

    def _save(self) -> None:
        since = time.time() - _KEPT_SECONDS
        # A line at a time, so that no bid waits for the whole of a large file.
        content = "".join(
            json.dumps([name, at, books.day.isoformat(), *books[1:]]) + "\n"
            for name, (at, books) in self._entries.items()
            if at >= since
        ).encode()
        if isinstance(self._file, Url):
            bucket_client().write(self._file, content)
        else:
            write_atomically(self._file, content)
        self._is_saved, still, self._still = True, self._still, []
        for file in still:
            with suppress(OSError, SorlError):  # The next bidder tries again.
                bucket_client().delete(file) if isinstance(file, Url) else delete(file)
