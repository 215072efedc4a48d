"""When freed memory is kept for the next array, and when it goes back to the system."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The numbers of glibc's settings, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_TRIM_THRESHOLD: 1 << 30, _MMAP_MAX: 0}
# Any setting stops glibc from raising its thresholds, so they are left at the most it would reach.
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65_536}

_may_tune = threading.Event()


def release_unused_memory() -> None:
    """Arrow and numpy each keep what they have freed, so a later stage could not use it."""
    import pyarrow as pa  # Every command imports this module, and some need no Arrow.

    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # This trims malloc's heap, which numpy uses.


def allow_tuning() -> None:
    """Lets `reusing_memory` change malloc's settings, which cannot be put back as they were.

    Only an entry point may call this, since a library does not own its caller's process.
    """
    _may_tune.set()


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keeps what one batch of arrays frees for the next, until the block ends, if allowed.

    Otherwise the system clears new pages for every batch, which is a third of loading a replay.
    """
    _set_malloc(_KEEPING)
    try:
        yield
    finally:
        _set_malloc(_USUAL)
        release_unused_memory()


def _set_malloc(settings: dict[int, int]) -> None:
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)  # macOS has none.
    if mallopt and _may_tune.is_set():
        for number, value in settings.items():
            mallopt(number, value)
