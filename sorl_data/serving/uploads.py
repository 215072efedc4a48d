"""Records decisions in a bucket. They go to a spool, and each upload takes all that has gathered.

A file keeps its name and its content until the bucket has it, so sending it again is harmless.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sorl_data.errors import SorlError
from sorl_data.serving.pieces import Pieces
from sorl_data.serving.repeating import repeating
from sorl_data.serving.spool import Spool
from sorl_data.storage.locations import Url, bucket_client

logger = logging.getLogger(__name__)

# Chosen by hand. A bucket that is well takes a tenth of that patience. Kubernetes allows a stopping
# server 30 seconds by default.
PATIENCE_SECONDS, SECONDS_TO_FINISH = 2.0, 20.0
_PAUSE_SECONDS = 1.0


class Uploads:
    """Uploads while it is `running`, and joins the small objects of every `seconds` into one."""

    def __init__(self, folder: Url, seconds: float) -> None:
        # A server that may not write there must not start. Ingest passes over hidden names.
        bucket_client().write(folder / ".writable", b"")
        self._folder, self._spool, self._pieces = folder, Spool(folder), Pieces(folder, seconds)
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        self._is_stopping = self._has_stopped = False
        self.problem: str | None = None
        """Why records are waiting in the spool."""

    def append(self, lines: bytes) -> None:
        self._spool.append(lines)

    def store(self) -> None:
        """Returns once what was appended is in the bucket or, in an outage, flushed to disk."""
        with self._changed:
            asked = self._asked = self._asked + 1
            self._changed.notify_all()
            self._changed.wait_for(
                lambda: self._answered >= asked or self.problem, PATIENCE_SECONDS
            )
            if self._answered >= asked:
                return
            if self.problem is None:
                self._note(f"{self._folder} has not taken them within {PATIENCE_SECONDS:g} s.")
        self._spool.flush()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._upload, name="sorl-uploads", daemon=True)
        thread.start()
        try:
            with repeating(self._pieces.delete_joined, _PAUSE_SECONDS):
                yield
        finally:
            with self._changed:
                self._asked, self._is_stopping = self._asked + 1, True
                self._changed.notify_all()
            thread.join(SECONDS_TO_FINISH)
            self._has_stopped = True
            self._spool.close()
            if self._answered < self._asked:
                logger.error(
                    f"The last decisions did NOT reach {self._folder}. They are in "
                    f"{self._spool.folder}, and go up with the next start here. If there will be "
                    "none, ingest them with `--table decisions`."
                )

    def _upload(self) -> None:
        while not self._has_stopped:
            with self._changed:
                self._changed.wait_for(lambda: self._asked > self._answered)
                asked, is_last = self._asked, self._is_stopping
            try:
                for file in self._spool.waiting():
                    self._pieces.upload(file)
                with self._changed:
                    self._answered, self.problem = asked, None
                    self._changed.notify_all()
                self._pieces.join(if_due=not is_last)
            except (SorlError, OSError) as error:
                self._note(str(error))
                time.sleep(_PAUSE_SECONDS)
            if is_last and self._answered == asked:
                self._pieces.delete_joined()
                return

    def _note(self, cause: str) -> None:
        problem = f"Decisions are waiting in {self._spool.folder}. {cause}"
        if problem != self.problem:
            logger.warning(problem)
        with self._changed:
            self.problem = problem
            self._changed.notify_all()
