"""Checks large files side by side before their turn: in threads, or on a cluster's workers.

This only saves time. A file that cannot be checked in this way is left to be read in its turn.
"""

import uuid
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from copy import copy
from functools import partial
from pathlib import Path

import polars as pl

from sorl_data.ingest import reading_ahead
from sorl_data.ingest.checking import Checked, check
from sorl_data.ingest.deliveries import Delivery, FileDelivery
from sorl_data.ingest.history import History
from sorl_data.ingest.results import RefusedError
from sorl_data.lake.transactions import Transaction
from sorl_data.storage.files import STAGING_PREFIX, discard, make_folder
from sorl_data.support.shards import spread
from sorl_data.workspace import Workspace

# About what checking one large file holds in memory.
_MEGABYTES_PER_FILE = 300


def checked_ahead(
    writing: Transaction, waiting: Sequence[Delivery], history: History
) -> Generator[Checked | None, None, None]:
    """Yields a result, or None, for each of the first few deliveries: for one at least."""
    new = _leading_new_files(waiting, history)
    # Were one of them refused, the ids after it would be too high, and `Store` would mend them.
    large = {
        ingest_id: file
        for ingest_id, file in enumerate(new, history.next_id)
        if (file.size or 0) > reading_ahead.MAX_SMALL_BYTES
    }
    ids = range(history.next_id, history.next_id + max(len(new), 1))
    if len(large) < 2:
        yield from (None for _ in ids)
        return
    workspace, folder = writing.workspace, writing.staging / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    threads = min(pl.thread_pool_size(), workspace.settings.memory_limit_mb // _MEGABYTES_PER_FILE)
    work = partial(_check, workspace, folder)
    with closing(spread(work, list(large.items()), "Checking files", threads)) as results:
        try:
            yield from (next(results) if ingest_id in large else None for ingest_id in ids)
        finally:
            discard(folder)  # After an error, this ends each thread at its next write.


def _leading_new_files(waiting: Sequence[Delivery], history: History) -> list[FileDelivery]:
    """The files before the first that may be a repeat, which need not be parsed at all."""
    new = []
    with suppress(RefusedError):
        for file in waiting:
            if not isinstance(file, FileDelivery) or file.pin() in history.sizes:
                break
            new.append(file)
    return new


def _check(
    workspace: Workspace, parent: Path, numbered: tuple[int, FileDelivery]
) -> Checked | None:
    ingest_id, file = numbered[0], copy(numbered[1])
    folder = make_folder(parent / uuid.uuid4().hex)
    with suppress(RefusedError):
        file.check_unchanged()  # A worker may have no file at this path, or another one.
        plan = file.open(workspace.settings.timezone, folder)
        if not plan.reading.is_outcome:
            return check(workspace, file, plan, ingest_id, folder)
    discard(folder)
    return None
