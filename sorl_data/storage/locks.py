"""The locks of a workspace. The system frees a lock when its holder is killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from enum import StrEnum

from filelock import FileLock, Timeout

from sorl_data.errors import LockHeldError
from sorl_data.storage.layout import Layout


class Lock(StrEnum):
    """Whoever needs several takes them in this order, so that two holders cannot deadlock."""

    SCHEDULE = "schedule"
    SIMULATION = "simulation"
    NIGHTLY = "nightly"
    PREFECT = "prefect"
    INBOX = "inbox"
    LAKE = "lake"
    IMPACT = "impact"
    REGISTRY = "registry"
    EXPORT = "export"


def is_leased(name: str) -> bool:
    """Whether, in a bucket, the lock shuts out other machines too.

    The others guard a machine's own files, or work that may be done twice: the first commit stands.
    """
    return name != Lock.PREFECT and name in set(Lock)


def build_lock(day: date, *part: str) -> str:
    """Names the lock on one day's derived tables, or on a `part` of the work on them."""
    return "-".join(["build", str(day), *part])


def trial_lock(trial: str) -> str:
    """Names the lock on one training run."""
    return f"trial-{trial}"


@contextmanager
def hold(layout: Layout, name: str, wait_seconds: float) -> Iterator[None]:
    """Excludes other holders of the lock `name`. The thread that holds it may take it again."""
    lock = FileLock(layout.locks / f"{name}.lock", is_singleton=True)
    try:
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        raise LockHeldError(
            f"Another process holds the {name} lock of {layout.root}. Try again when it ends."
        ) from None
    try:
        yield
    finally:
        lock.release()


def are_free(layout: Layout, pattern: str) -> bool:
    """Whether no other process holds a lock whose name matches the glob `pattern`."""
    try:
        for path in layout.locks.glob(f"{pattern}.lock"):
            with hold(layout, path.stem, wait_seconds=0):
                pass
    except LockHeldError:
        return False
    return True
