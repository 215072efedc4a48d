"""A workspace in a bucket, as one process sees it: its cache, its leases and its commits."""

import atexit
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from sorl_data.errors import LockHeldError, RetryableError, SorlError
from sorl_data.storage import heartbeats, objects
from sorl_data.storage.commit_log import Entry
from sorl_data.storage.files import delete
from sorl_data.storage.heartbeats import Heartbeat, live_holders
from sorl_data.storage.locations import Url
from sorl_data.storage.replica import Replica

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class LeaseLostError(SorlError):
    """Another job has taken over, so this one may commit nothing more."""


class Bucket:
    """A process is one holder, whichever of its threads took a lock. Use `open_bucket` to get it.

    A process that works `on_behalf_of` another holder commits only while that lease lasts.
    """

    def __init__(self, url: Url, on_behalf_of: str | None = None) -> None:
        self.url, self.on_behalf_of = url, on_behalf_of
        self.replica = Replica(url)
        self.root, self.state = self.replica.root, self.replica.log.state
        self._mutex = threading.RLock()
        self._pulled = time.monotonic()
        self._heartbeat: Heartbeat | None = None
        self._wanting = 0
        self._leased: set[str] = set()
        self._entered: set[str] = set()
        self._working: Counter[int] = Counter()
        self._undone: set[int] = set()

    @property
    def holder(self) -> str | None:
        """Our name in the log, while we hold a lease."""
        return self._heartbeat.holder if self._heartbeat and self._leased else None

    def refresh(self, max_age: float = 0) -> None:
        """Takes in others' commits, unless that was done within `max_age` seconds."""
        with self._mutex:
            if time.monotonic() - self._pulled >= max_age:
                self.replica.pull()
                self._pulled = time.monotonic()

    def commit(self) -> None:
        """Commits our changes. Even with none, it raises if a lease has been lost."""
        with self._mutex, self._all_or_nothing():
            self.refresh()
            self._push(self._leased)

    @contextmanager
    def hold(self, name: str, is_leased: bool, wait_seconds: float) -> Iterator[None]:
        """Refreshes on entry and commits on exit. The caller has shut out our other threads."""
        if name in self._entered:
            yield
            return
        with self._beating(is_leased):
            if is_leased:
                self._acquire(name, wait_seconds)
            else:
                self.refresh()
            with self._mutex:
                self._entered.add(name)
                self._working[threading.get_ident()] += 1
            try:
                yield
            except BaseException:
                with suppress(SorlError, OSError):  # As on disk, what was written stays.
                    self._release(name)
                raise
            self._release(name)

    def are_free(self, pattern: str) -> bool:
        """Whether no other live process holds a lease whose name matches the glob `pattern`."""
        with self._mutex:
            self.refresh()
            rivals = self._rivals(pattern)
            return not (rivals and rivals & live_holders(self.url, self._heartbeat))

    def evict(self, paths: Iterable[Path]) -> None:
        with self._mutex:
            self.replica.evict(path.relative_to(self.root).as_posix() for path in paths)

    def copy_down(self, *names: str) -> None:
        """Brings objects that the owner writes, such as sorl.toml, to their places in the cache."""
        for name in map(os.path.normpath, names):
            if not name.startswith(("/", "~", "../")):  # Those name this machine's own files.
                try:
                    objects.download(self.url / name, self.root / name)
                except FileNotFoundError:
                    delete(self.root / name)

    def _acquire(self, name: str, wait_seconds: float) -> None:
        def claim(_: bool) -> Entry | None:
            self._require_leases()
            rivals = self._rivals(name)
            if rivals and rivals & live_holders(self.url, self._heartbeat):
                return None
            return self._entry(self._leased | {name}, revokes=rivals)

        deadline = time.monotonic() + wait_seconds
        with self._mutex:
            self.replica.mend()
        while True:
            with self._mutex:
                self.refresh()
                if self.replica.append(claim):
                    self._leased.add(name)
                    return
            if (left := deadline - time.monotonic()) <= 0:
                raise LockHeldError(
                    f"Another process holds the {name} lock of {self.url}. Try again when it ends. "
                    f"If it was killed, its lease expires within {heartbeats.LEASE_SECONDS:g} s."
                )
            time.sleep(min(left, _POLL_SECONDS))

    def _release(self, name: str) -> None:
        with self._mutex:
            try:
                with self._all_or_nothing():
                    self._push(self._leased - {name})
            finally:
                self._leased.discard(name)
                self._entered.discard(name)
                self._working -= Counter([threading.get_ident()])

    def _push(self, holds: set[str]) -> None:
        def commit(has_changes: bool) -> Entry | None:
            self._require_leases()
            return self._entry(holds) if has_changes or holds != self._leased else None

        self._require_leases()
        self.replica.push(commit)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Changes that failed to commit must not slip into a later commit, under other locks."""
        thread = threading.get_ident()
        try:
            if thread in self._undone:
                self._undone.remove(thread)
                raise RetryableError(f"A commit to {self.url} failed, and undid this work too.")
            yield
        except BaseException:
            if self.replica.revert():
                self._undone |= self._working.keys() - {thread}
            raise

    def _entry(self, holds: set[str], revokes: set[str] | None = None) -> Entry:
        holder = self._heartbeat.holder if self._heartbeat else None
        return Entry(holder=holder, holds=sorted(holds), revokes=sorted(revokes or ()))

    def _require_leases(self) -> None:
        """An entry is accepted only if the state that passed this check is still the latest."""
        leases = self.state.leases
        if lost := self._leased - set(leases.get(self.holder or "", ())):
            raise LeaseLostError(
                f"This job showed no sign of life for {heartbeats.LEASE_SECONDS:g} s, and another "
                f"took over its {min(lost)} lock of {self.url}. It has committed nothing since."
            )
        if self.on_behalf_of and self.on_behalf_of not in leases:
            raise LeaseLostError(f"The job that asked for this work on {self.url} has ended.")

    def _rivals(self, pattern: str) -> set[str]:
        own = self._heartbeat and self._heartbeat.holder
        return {
            holder
            for holder, names in self.state.leases.items()
            if holder != own and any(fnmatch(name, pattern) for name in names)
        }

    @contextmanager
    def _beating(self, is_needed: bool) -> Iterator[None]:
        with self._mutex:
            if is_needed and self._heartbeat is None:
                self._heartbeat = Heartbeat(self.url)
            self._wanting += is_needed
        try:
            yield
        finally:
            with self._mutex:
                self._wanting -= is_needed
                if self._heartbeat and not self._wanting:
                    heartbeat, self._heartbeat = self._heartbeat, None
                    heartbeat.stop()


_opened: dict[tuple[Url, str | None, str | None], Bucket] = {}
_opening = threading.Lock()


def open_bucket(url: Url, on_behalf_of: str | None = None) -> Bucket:
    """The process's one view of the workspace at `url`, brought up to date."""
    parent = os.environ.get("SORL_CACHE")
    with _opening:
        own = _opened.get((url, None, parent))
        key = (url, None if own and own.holder == on_behalf_of else on_behalf_of, parent)
        if key in _opened:
            _opened[key].refresh()
            return _opened[key]
        bucket = Bucket(url, key[1])
        # A worker outlives the nights that it works for, and must not keep each one's files.
        for ended in [
            k for k in _opened if k[0] == url and k[1] and k[1] not in bucket.state.leases
        ]:
            _opened.pop(ended).replica.cache.close()
        _opened[key] = bucket
        return bucket


@atexit.register
def _clear_caches(pid: int = os.getpid()) -> None:
    while _opened and os.getpid() == pid:
        _opened.popitem()[1].replica.cache.close()
