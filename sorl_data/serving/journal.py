"""Writes each decision to a file before it is answered.

A server appends to one file an hour, and holds it open only while it writes. So nothing waits in
memory, and ingest can take the file at any quiet moment: taking it again replaces the same rows.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sorl_data.serving.repeating import repeating
from sorl_data.storage.appending import append_lines, drop_half_line
from sorl_data.storage.files import flush, make_folder

logger = logging.getLogger(__name__)


class Journal:
    """Flushes its files to disk every `seconds` while it is `running`."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self.problem: str | None = None
        self._server = uuid.uuid4().hex[:8]
        self._unsynced: set[Path] = set()
        self._lock = threading.Lock()
        make_folder(self._folder)
        for earlier in self._folder.glob("served-*.jsonl"):
            with suppress(FileNotFoundError, PermissionError):
                drop_half_line(earlier)  # That decision was never answered.

    def append(self, lines: bytes) -> None:
        """Once this returns, the records survive the death of the process. All or none are kept."""
        hour = time.strftime("%Y%m%dT%H", time.gmtime())
        path = self._folder / f"served-{hour}-{self._server}.jsonl"
        with self._lock:
            append_lines(path, lines)
            self._unsynced.add(path)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with repeating(self._sync, self._seconds):
                yield
        finally:
            self._sync()

    def _sync(self) -> None:
        """Makes what was appended survive a power cut too."""
        with self._lock:
            paths, self._unsynced = self._unsynced, set()
        for path in paths:
            try:
                with suppress(FileNotFoundError):
                    flush(path)
                self.problem = None
            except OSError as error:
                self.problem = f"Decisions cannot be recorded: {error.strerror}."
                logger.error(self.problem)
