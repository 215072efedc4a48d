"""What a bidder's campaigns have spent, kept beside its records for the bidder that comes after it.

Each process keeps one file. It starts from all the files that it finds, and replaces them with its
own. A process that is still running writes its file again.
"""

import json
import logging
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from sorl_data.errors import SorlError
from sorl_data.serving.artifact import read_bytes
from sorl_data.storage.files import delete, write_atomically
from sorl_data.storage.locations import Url, bucket_client

logger = logging.getLogger(__name__)

_SAVE_SECONDS = 5.0
# Chosen by hand: longer than a flight is likely to be paused.
_KEPT_FOR = timedelta(90)


class Books(NamedTuple):
    """One campaign's spend over all replicas. Of two, the greater is the later."""

    day: date
    flight_start: str
    """Empty without a flight."""
    spent_before: float
    """By that flight, before `day`."""
    spent: float


class KeptBooks:
    def __init__(self, records: Path | Url) -> None:
        self._folder = records / ".books"  # Ingest passes over hidden names.
        self._file, self._saved = self._folder / uuid.uuid4().hex[:8], b""
        self.problem: str | None = None
        self.inherited: dict[str, Books] = {}
        """By campaign. They are saved again until the bidder has its own."""
        try:
            self._replaced = self._files()
            for file in self._replaced:
                with suppress(FileNotFoundError):  # Another bidder has just started.
                    self._inherit(file)
        except OSError as error:
            raise SorlError(f"{self._folder} cannot be read: {error.strerror}.") from None

    @contextmanager
    def running(self, current: Callable[[], Iterable[tuple[str, Books]]]) -> Iterator[None]:
        """Saves `current()` every few seconds during the block, and at its end."""
        stopping = threading.Event()

        def keep() -> None:
            while not stopping.wait(_SAVE_SECONDS):
                self._save(current())
            self._save(current())

        thread = threading.Thread(target=keep, name="sorl-books", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join(_SAVE_SECONDS)  # A bucket that is down must not hold up the shutdown.

    def _files(self) -> list[Path | Url]:
        if isinstance(self._folder, Url):
            return [found.url for found in bucket_client().list_objects(self._folder)]
        return [*self._folder.glob("[!.]*")]

    def _inherit(self, file: Path | Url) -> None:
        try:
            for name, day, start, before, spent in map(json.loads, read_bytes(file).splitlines()):
                books = Books(date.fromisoformat(day), str(start), float(before), float(spent))
                self.inherited[name] = max(books, self.inherited.get(name, books))
        except (ValueError, TypeError):
            raise SorlError(
                f"{file} is damaged. Delete it, and give each campaign's `spent` to `set_terms`."
            ) from None

    def _save(self, current: Iterable[tuple[str, Books]]) -> None:
        known = self.inherited | dict(current)
        since = max((books.day for books in known.values()), default=date.max) - _KEPT_FOR
        # A line at a time, so that no bid waits for the whole of a large file.
        content = "".join(
            json.dumps([name, books.day.isoformat(), *books[1:]]) + "\n"
            for name, books in known.items()
            if books.day >= since
        ).encode()
        if content == self._saved:
            return
        try:
            if isinstance(self._file, Url):
                bucket_client().write(self._file, content)
            else:
                write_atomically(self._file, content)
        except (OSError, SorlError) as error:
            problem = f"The spend so far cannot be saved, so a restart would forget it. {error}"
            if not self.problem:
                logger.warning(problem)
            self.problem = problem
            return
        self._saved, self.problem = content, None
        replaced, self._replaced = self._replaced, []
        for file in replaced:
            with suppress(OSError, SorlError):  # The next bidder tries again.
                bucket_client().delete(file) if isinstance(file, Url) else delete(file)
