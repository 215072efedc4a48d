"""Records decisions in a folder.

A process appends to one file an hour, and holds it open only while it writes. So ingest can take
the file at any quiet moment: taking it again replaces the same rows.
"""

import threading
import time
import uuid
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from sorl_data.storage.appending import append_lines, drop_half_line
from sorl_data.storage.files import flush, make_folder


class Journal:
    problem = None
    """Nothing waits here: whatever goes wrong is raised."""

    def __init__(self, folder: Path) -> None:
        self._folder = make_folder(folder)
        self._writer = uuid.uuid4().hex[:8]
        self._unflushed: set[Path] = set()
        self._flushing = threading.Lock()
        for earlier in folder.glob("served-*.jsonl"):
            with suppress(FileNotFoundError, PermissionError):
                drop_half_line(earlier)  # That decision was never answered.

    def append(self, lines: bytes) -> None:
        """Once this returns, the records survive the death of the process. All or none are kept."""
        hour = time.strftime("%Y%m%dT%H", time.gmtime())
        path = self._folder / f"served-{hour}-{self._writer}.jsonl"
        append_lines(path, lines)
        self._unflushed.add(path)

    def store(self) -> None:
        """Makes what was appended survive a power cut too."""
        with self._flushing:
            for path in self._unflushed.copy():
                self._unflushed.remove(path)
                try:
                    with suppress(FileNotFoundError):
                        flush(path)
                except OSError:
                    self._unflushed.add(path)  # Another caller's records may be in it.
                    raise
                with suppress(OSError):  # Not every file system can.
                    flush(self._folder)

    def running(self) -> AbstractContextManager[None]:
        return nullcontext()
