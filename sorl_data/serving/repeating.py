"""Work that a server or a bidder does in the background."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Calls `action` in a thread every `seconds` during the block."""
    stopping = threading.Event()

    def repeat() -> None:
        while not stopping.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(1)  # A call that waits on a bucket must not hold up the shutdown.
