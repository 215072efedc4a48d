"""Records the decisions of a server or a bidder, in a folder or a bucket.

A record is appended to a local file at once, where a kill cannot lose it. Storing it, by a flush or
an upload, takes longer, and serves all the records that came meanwhile.
"""

import json
import logging
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from sorl_data.errors import RetryableError, SorlError
from sorl_data.serving.decisions import Decision
from sorl_data.serving.journal import Journal
from sorl_data.serving.repeating import repeating
from sorl_data.serving.uploads import Uploads
from sorl_data.storage.locations import Url

logger = logging.getLogger(__name__)

# Chosen by hand. While the disk takes no records, the oldest give way: a day of 1,000 campaigns.
_MAX_WAITING = 100_000
_STORE_SECONDS = 1.0


def line_of(decision: Decision) -> bytes:
    return json.dumps(decision.to_record()).encode() + b"\n"


class Recorder:
    def __init__(self, folder: Path | Url, upload_seconds: float = 30.0) -> None:
        try:
            self._records = (
                Uploads(folder, upload_seconds) if isinstance(folder, Url) else Journal(folder)
            )
        except OSError as error:
            place = error.filename or folder
            raise SorlError(f"Decisions cannot be recorded in {place}: {error.strerror}.") from None
        self._unwritten: deque[bytes] = deque(maxlen=_MAX_WAITING)
        self._problem: str | None = None
        self._lock = threading.Lock()
        self._storing = ThreadPoolExecutor(1, "sorl-records")
        self._next: Future[None] | None = None

    @property
    def problem(self) -> str | None:
        return self._problem or self._records.problem

    def submit(self, lines: bytes) -> Future[None]:
        """For a server, which answers once the future is done. Callers share it: cancel none.

        Raises:
            RetryableError: Nothing was recorded. The future may hold one too.
        """
        with self._lock:
            self._append(lines)
            self._next = self._next or self._storing.submit(self._store_submitted)
            return self._next

    def add(self, decision: Decision) -> None:
        """For a bidder, which waits only for the append, and bids on if that fails."""
        with self._lock:
            self._unwritten.append(line_of(decision))
        self._append_oldest()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile stores what is added, and what an earlier process left."""
        with self._records.running():
            try:
                with repeating(self._catch_up, _STORE_SECONDS):
                    yield
            finally:
                self._catch_up()

    def _catch_up(self) -> None:
        while self._append_oldest():
            pass
        with suppress(RetryableError), self._noting_problems():
            self._records.store()

    def _append_oldest(self) -> bool:
        """Returns whether there was one, and it is written now."""
        with self._lock, suppress(RetryableError):
            if self._unwritten:
                self._append(self._unwritten[0])
                self._unwritten.popleft()
                return True
        return False

    def _append(self, lines: bytes) -> None:
        with self._noting_problems():
            self._records.append(lines)
        self._problem = None

    def _store_submitted(self) -> None:
        with self._lock:
            self._next = None
        with self._noting_problems():
            self._records.store()

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"Decisions cannot be recorded: {error.strerror}."
            if problem != self._problem:
                logger.error(problem)
            self._problem = problem
            raise RetryableError(problem) from None
