"""Keeps records on this machine's disk until their bucket has them.

The processes that record in one place share a folder. Each holds a lock on its own files, so a file
that can be locked is a dead process's, and whoever locks it takes it over.
"""

import fcntl
import hashlib
import os
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.storage.appending import append_to, cut_half_line
from sorl_data.storage.files import delete, flush, make_folder, new_file
from sorl_data.storage.locations import Url

# A bucket's name means another place at another endpoint.
_STORE_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AZURE_STORAGE_ACCOUNT_NAME")


class Spool:
    def __init__(self, destination: Url) -> None:
        place = repr([str(destination), *map(os.getenv, _STORE_VARIABLES)])
        self.folder = make_folder(_root() / hashlib.sha256(place.encode()).hexdigest()[:16])
        self._held: dict[Path, FileIO] = {}
        self._growing: Path | None = None
        self._lock = threading.Lock()

    def append(self, lines: bytes) -> None:
        """Once this returns, the records survive the death of the process. All or none are kept."""
        with self._lock:
            self._growing = self._growing or self._new_file()
            append_to(self._held[self._growing], lines)

    def flush(self) -> None:
        """Makes what is waiting survive a power cut too."""
        for path in (*self._held, self.folder):
            with suppress(FileNotFoundError):
                flush(path)

    def waiting(self) -> Iterator[Path]:
        """Yields the files, oldest first, and deletes each once the next is asked for."""
        self._take_over()
        with self._lock:
            paths = sorted(self._held)
        for path in paths:
            with self._lock:
                if path == self._growing:
                    self._growing = None
                file = self._held[path]
            if path.exists() and path.stat().st_size:
                yield path
            delete(path)
            with self._lock:
                del self._held[path]
            file.close()

    def close(self) -> None:
        """Leaves what is waiting to the next process."""
        with self._lock:
            self._growing = None
            for file in self._held.values():
                file.close()

    def _new_file(self) -> Path:
        # Ingest goes by name within a second, and a later record of a step must stay the later.
        name = f"served-{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.jsonl"
        with new_file(self.folder / name, durable=False) as staged:
            file = FileIO(staged, "a")
            fcntl.flock(file, fcntl.LOCK_EX)
        self._held[self.folder / name] = file
        return self.folder / name

    def _take_over(self) -> None:
        for path in set(self.folder.glob("served-*.jsonl")).difference(self._held):
            with suppress(FileNotFoundError):
                file = FileIO(path)
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    cut_half_line(path)  # That decision was never answered.
                except (BlockingIOError, FileNotFoundError):
                    file.close()
                    continue
                with self._lock:
                    self._held[path] = file


def _root() -> Path:
    """`$SORL_SPOOL`, else a folder that outlasts a reboot, else one in the temporary folder."""
    if given := os.environ.get("SORL_SPOOL"):
        return Path(given).absolute()
    with suppress(OSError, RuntimeError):
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        if os.access(root := make_folder(state / "sorl/spool"), os.W_OK):
            return root
    root = Path(tempfile.gettempdir(), f"sorl-spool-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise SorlError(f"{root} is another user's. Name a folder for records in SORL_SPOOL.")
    return root
