"""Records decisions in a bucket. An object cannot be appended to, so they go up in batches.

A batch keeps its name and its content until the bucket has it, so sending it again is harmless.
"""

import errno
import logging
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.storage.locations import Url, bucket_client

logger = logging.getLogger(__name__)

# Chosen by hand. The backlog holds about 300,000 decisions. Kubernetes allows a stopping server
# 30 seconds by default.
MAX_BACKLOG_BYTES = 256 << 20
SECONDS_TO_FINISH = 20


class Uploads:
    """Holds records in memory, and uploads them every `seconds` while it is `running`."""

    def __init__(self, folder: Url, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self._server = uuid.uuid4().hex[:8]
        self._lock = threading.Lock()
        self._open: list[bytes] = []
        self._batches: deque[tuple[str, bytes]] = deque()
        self._backlog_bytes = 0
        self.problem: str | None = None
        # A server that may not write there must not start. Ingest passes over hidden names.
        bucket_client().write(folder / ".writable", b"")

    def append(self, lines: bytes) -> None:
        with self._lock:
            if self._backlog_bytes + len(lines) > MAX_BACKLOG_BYTES:
                raise OSError(errno.ENOBUFS, f"too many are waiting to go to {self._folder}")
            self._open.append(lines)
            self._backlog_bytes += len(lines)

    @contextmanager
    def running(self) -> Iterator[None]:
        stopping = threading.Event()

        def tend() -> None:
            while not stopping.wait(self._seconds):
                self._upload()
            while not self._upload():
                time.sleep(1)

        thread = threading.Thread(target=tend, name="sorl-uploads", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join(SECONDS_TO_FINISH)
            if thread.is_alive():
                self._keep_on_disk()

    def _upload(self) -> bool:
        """Returns whether the bucket took every batch."""
        self._close_batch()
        while batch := self._oldest():
            try:
                bucket_client().write(self._folder / batch[0], batch[1])
            except (SorlError, OSError) as error:
                problem = f"Decisions are waiting in memory. {error}"
                if problem != self.problem:
                    logger.warning(problem)
                self.problem = problem
                return False
            with self._lock:
                if self._batches:
                    self._backlog_bytes -= len(self._batches.popleft()[1])
        self.problem = None
        return True

    def _oldest(self) -> tuple[str, bytes] | None:
        with self._lock:
            return self._batches[0] if self._batches else None

    def _close_batch(self) -> None:
        with self._lock:
            if self._open:
                # Ingest goes by name, and a later record of a step must stay the later.
                name = f"served-{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{self._server}.jsonl"
                self._batches.append((name, b"".join(self._open)))
                self._open.clear()

    def _keep_on_disk(self) -> None:
        self._close_batch()
        with self._lock:
            batches, self._batches = self._batches, deque()
        folder = Path(tempfile.mkdtemp(prefix="sorl-decisions-"))
        for name, lines in batches:
            (folder / name).write_bytes(lines)
        logger.error(
            f"The last decisions did NOT reach {self._folder}. They are in {folder}: ingest them "
            "with `--table decisions` before this machine is gone."
        )
