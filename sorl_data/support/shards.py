"""Runs the shards of a job: in this process, or on a cluster where a flow has connected one.

The data alone decides how a job is cut, and results come back in order. So nothing that is
computed depends on how many workers there are.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from sorl_data.support.progress import track

Shard = TypeVar("Shard")
Result = TypeVar("Result")
Cluster = Callable[[Callable[[Any], Any], Sequence[Any]], Generator[Any, None, None]]
"""Like `map`, with each call made by a worker."""

_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)
_this_thread = threading.local()


def spread(
    work: Callable[[Shard], Result], shards: Sequence[Shard], label: str, threads: int = 1
) -> Generator[Result, None, None]:
    """Yields `work(shard)` for each shard, in order. Without a cluster, `threads` run at a time.

    On a cluster, `work`, the shards and the results are pickled, and the workspace and any `Path`
    in it become the receiver's own. A worker may die, so a shard must be safe to run again. A
    job of one shard is not worth sending.
    """
    cluster = _cluster.get() if len(shards) > 1 else None
    results = cluster(work, shards) if cluster else in_threads(work, shards, threads)
    with closing(results):
        for _ in track(shards, label):
            yield next(results)


def has_cluster() -> bool:
    return _cluster.get() is not None


@contextmanager
def spreading_over(cluster: Cluster) -> Iterator[None]:
    """Sends the shards of every `spread` in the block to `cluster`."""
    token = _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.reset(token)


def in_threads(
    work: Callable[[Shard], Result], items: Iterable[Shard], threads: int
) -> Generator[Result, None, None]:
    """Like `map`, with at most `threads` results worked out ahead of the one that is asked for.

    Where `work` calls this again, its threads share the cores with those of the other items.
    """
    cores = getattr(_this_thread, "cores", os.cpu_count() or 1)
    if (threads := min(threads, cores)) <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads, initializer=_allow_cores, initargs=(cores // threads,))
    try:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads or pending[0].done():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _allow_cores(cores: int) -> None:
    _this_thread.cores = cores
