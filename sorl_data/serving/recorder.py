"""Takes a bidder's decisions at once, and writes their records in the background."""

import json
import logging
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sorl_data.serving.decisions import Decision
from sorl_data.serving.journal import Journal
from sorl_data.serving.repeating import repeating
from sorl_data.serving.uploads import Uploads
from sorl_data.storage.locations import Url

logger = logging.getLogger(__name__)

# Chosen by hand. While records cannot be written, the oldest give way: a day of 1,000 campaigns.
_MAX_WAITING = 100_000
_WRITE_SECONDS, _UPLOAD_SECONDS = 1.0, 30.0


class Recorder:
    def __init__(self, folder: Path | Url) -> None:
        self._records = (
            Uploads(folder, _UPLOAD_SECONDS)
            if isinstance(folder, Url)
            else Journal(folder, _WRITE_SECONDS)
        )
        self._new: deque[Decision] = deque(maxlen=_MAX_WAITING)
        self._unwritten: deque[str] = deque(maxlen=_MAX_WAITING)
        self._problem: str | None = None
        self._writing = threading.Lock()

    @property
    def problem(self) -> str | None:
        return self._problem or self._records.problem

    def add(self, decision: Decision) -> None:
        self._new.append(decision)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._records.running():
            try:
                with repeating(self._write, _WRITE_SECONDS):
                    yield
            finally:
                self._write()

    def _write(self) -> None:
        with self._writing:
            for _ in range(len(self._new)):
                self._unwritten.append(json.dumps(self._new.popleft().to_record()) + "\n")
            if not self._unwritten:
                return
            try:
                self._records.append("".join(self._unwritten).encode())
            except OSError as error:
                problem = f"Decisions cannot be recorded: {error.strerror}."
                if problem != self._problem:
                    logger.error(problem)
                self._problem = problem
            else:
                self._unwritten.clear()
                self._problem = None
