"""Keeps a little disk space aside, so that a rollback and `gc` work when the disk is full."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sorl_data.storage.cache import is_cached
from sorl_data.storage.files import discard, write_atomically
from sorl_data.storage.layout import Layout

# Chosen by hand: several times a new history and a published policy with 2,000 campaigns' profiles.
RESERVE_BYTES = 16 * 2**20


@contextmanager
def spare_room(layout: Layout) -> Iterator[None]:
    """Frees the reserve for the block if the disk is nearly full, and refills it once it fits."""
    if is_cached(layout.root):
        yield
        return
    if free_bytes(layout) < RESERVE_BYTES:
        discard(layout.reserve)
    try:
        yield
    finally:
        if not layout.reserve.exists() and free_bytes(layout) > 2 * RESERVE_BYTES:
            with suppress(OSError):
                # Random, because a file system that compresses would store zeros in no space.
                write_atomically(layout.reserve, os.urandom(RESERVE_BYTES))


def free_bytes(layout: Layout) -> int:
    return shutil.disk_usage(layout.root).free
