"""Writes each decision to a file before it is answered.

A server appends to one file an hour, and holds it open only while it writes. So nothing waits in
memory, and ingest can take the file at any quiet moment: taking it again replaces the same rows.
"""

import json
import threading
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sorl_data.serving import Decision
from sorl_data.storage.appending import append_lines, drop_half_line
from sorl_data.storage.files import flush, make_folder


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._server = uuid.uuid4().hex[:8]
        self._unsynced: set[Path] = set()
        self._lock = threading.Lock()
        make_folder(self._folder)
        for earlier in self._folder.glob("served-*.jsonl"):
            with suppress(FileNotFoundError, PermissionError):
                drop_half_line(earlier)  # That decision was never answered.

    def append(self, decisions: Iterable[Decision]) -> None:
        """Once this returns, the records survive the death of the process. All or none are kept."""
        lines = "".join(json.dumps(decision.to_record()) + "\n" for decision in decisions).encode()
        if not lines:
            return
        hour = time.strftime("%Y%m%dT%H", time.gmtime())
        path = self._folder / f"served-{hour}-{self._server}.jsonl"
        with self._lock:
            append_lines(path, lines)
            self._unsynced.add(path)

    def sync(self) -> None:
        """Makes what was appended survive a power cut too."""
        with self._lock:
            paths, self._unsynced = self._unsynced, set()
        for path in paths:
            with suppress(FileNotFoundError):
                flush(path)
