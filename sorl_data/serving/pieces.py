"""Joins small objects of records, of which a busy server would leave a million a day.

The joined object is written before its pieces are deleted. A kill in between leaves records twice,
and ingest keeps one for each campaign and step.
"""

import logging
import time
from collections import deque
from pathlib import Path

from sorl_data.errors import RetryableError, SorlError
from sorl_data.storage.locations import Url, bucket_client

logger = logging.getLogger(__name__)

# Chosen by hand: about 2,000 decisions. Answers wait while a joined object goes up.
_MAX_JOINED_BYTES = 2 << 20


class Pieces:
    """Uploads and joins in one thread, so that the objects' times keep the records' order."""

    def __init__(self, folder: Url, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self._names: list[str] = []
        self._content = bytearray()
        self._due = 0.0
        self._joined: deque[list[str]] = deque()
        self._may_delete = True

    def upload(self, file: Path) -> None:
        size = file.stat().st_size
        if len(self._content) + size > _MAX_JOINED_BYTES:
            self.join()
        bucket_client().write(self._folder / file.name, file)
        if size <= _MAX_JOINED_BYTES and self._may_delete:
            if not self._names:
                self._due = time.monotonic() + self._seconds
            self._names.append(file.name)
            self._content += file.read_bytes()

    def join(self, if_due: bool = False) -> None:
        if if_due and time.monotonic() < self._due:
            return
        if len(self._names) > 1:
            name = self._names[-1].replace(".jsonl", "_joined.jsonl")  # It sorts after that one.
            bucket_client().write(self._folder / name, bytes(self._content))
            self._joined.append(self._names)
        self._names, self._content = [], bytearray()

    def delete_joined(self) -> None:
        """Deletes the pieces of what has been joined. Any thread may call it."""
        while True:
            try:
                names = self._joined.popleft()
            except IndexError:
                return
            try:
                bucket_client().delete_all(self._folder, names)
            except RetryableError:
                self._joined.append(names)
                return
            except SorlError as error:
                logger.warning(f"Records stay in small objects, which slow ingest down. {error}")
                self._may_delete = False
