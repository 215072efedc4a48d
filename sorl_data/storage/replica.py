"""Keeps a cache's files in step with the commit log of a workspace in a bucket."""

import logging
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import groupby
from pathlib import Path

from sorl_data.errors import RetryableError, SorlError
from sorl_data.storage import objects
from sorl_data.storage.cache import Cache, checksum, fetch, fetched, placeholder
from sorl_data.storage.commit_log import STORE, CommitLog, Entry, StoredFile
from sorl_data.storage.files import STAGING_PREFIX, make_folder, new_file
from sorl_data.storage.locations import Url

logger = logging.getLogger(__name__)

COMMITTED = ("workspace.json", "lake", "derived", "registry", "nights", "reports")
"""What the log holds. The settings and the inbox are plain objects, which their owner writes."""
FILES = f"{STORE}/files"

_LAKE_DATA = re.compile(r"lake/[^_/][^/]*/(day=[^/]+/)?[^/]+\.parquet")
_FETCHED_WHEN_READ = (".parquet", ".arrow", ".npz", ".npy", ".html", ".png")
# In bytes, chosen by hand. Every process reads what the log carries, so it carries little that
# only some will need.
_MAX_CARRIED, _MAX_CARRIED_BULK = 2**20, 2**11

Signature = tuple[int, ...]
EntryMaker = Callable[[bool], Entry | None]
"""Is told whether there are changes, and is asked anew whenever another writer came first."""


class Replica:
    """The workspace's files as of the last entry read, with this process's changes on top."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self.log = CommitLog(url)
        self.log.catch_up()
        if self.log.state.number == 0 and objects.stat(url / "workspace.json"):
            raise SorlError(
                f"{url} holds a copy of a workspace's folder, and no log of commits. "
                "Put a workspace in a bucket with `sorl move`, under an empty prefix."
            )
        self.cache = Cache(url)
        self.root = self.cache.root
        self._unchanged: dict[str, Signature] = {}
        self._behind: set[str] = set()  # What a restore that failed has left for the next.
        self._copied = 0
        self._restore(self.log.state.files, is_watched=False)

    def pull(self) -> set[str]:
        """Takes in others' commits, and returns what they changed. They override our changes."""
        names = self.log.catch_up()
        self._restore(names)
        return names

    def revert(self) -> bool:
        """Undoes every change that is not committed, and returns whether there was one."""
        names = self._changed(self._scan())
        self._restore(names)
        return bool(names)

    def mend(self) -> None:
        """Puts back the files that something else has deleted from the cache."""
        self._restore(self._vanished(self._scan()))

    def append(self, next_entry: EntryMaker) -> bool:
        """Adds an entry without files, unless `next_entry` declines."""
        while entry := next_entry(False):
            if self.log.append(entry):
                return True
            self.pull()
        return False

    def push(self, next_entry: EntryMaker) -> None:
        """Commits our changes. Where another has changed the same file first, theirs stands."""
        self._restore(())
        removed = self.cache.removed.copy()
        found = self._scan()
        if vanished := self._vanished(found):
            raise RetryableError(
                f"Something has deleted {vanished[0]} from the cache in {self.root.parent}. "
                "Nothing was committed, and the bucket still has it."
            )
        names = self._changed(found)
        stored = objects.in_parallel(lambda n: self._store(n) if n in found else None, names)
        changes = dict(zip(names, stored, strict=True))
        files = self.log.state.files
        while entry := next_entry(bool(changes)):
            entry.files, entry.copied = changes, self._copied
            replaced = [files.get(name) for name in changes]
            if self.log.append(entry):
                for name in changes:
                    self._note(name, found.get(name))
                self.cache.removed -= removed
                self._tidy(replaced + stored)
                return
            overridden = self.pull()
            changes = {name: file for name, file in changes.items() if name not in overridden}
        if stored:
            self._tidy(stored)

    def evict(self, names: Iterable[str]) -> None:
        """Makes fetched files placeholders again."""
        stored = [name for name in names if name in self.log.state.files]
        self._restore(filter(_is_fetched_when_read, stored))

    @contextmanager
    def borrowing(self, folder: Path) -> Iterator[None]:
        """Shows the files of the workspace in `folder` as our changes, without copying them."""
        names = [name for name, _ in committed_files(folder)]
        for name in names:
            make_folder((self.root / name).parent)
            (self.root / name).symlink_to(folder / name)
        try:
            yield
        finally:
            self._restore(names)

    def copy_out(self, names: Iterable[str]) -> None:
        """Puts these files at their plain names."""
        folders = groupby(sorted(names), lambda name: name.rpartition("/")[0])
        objects.in_parallel(self._copy_in_order, [list(group) for _, group in folders])

    def _store(self, name: str) -> StoredFile:
        path = fetched(self.root / name)
        with path.open("rb") as file:
            status, sha256 = os.fstat(file.fileno()), checksum(file)
        stored = StoredFile(size=status.st_size, modified_ns=status.st_mtime_ns, sha256=sha256)
        if is_lake_data(name):
            stored.key = name  # It ends in its content's checksum, so no writer can change it.
        if stored.size <= (_MAX_CARRIED_BULK if _is_fetched_when_read(name) else _MAX_CARRIED):
            stored.carry(path.read_bytes())
        elif stored.key is None:
            stored.key = f"{FILES}/{uuid.uuid4().hex}{path.suffix}"
        if stored.key:
            objects.write(self.url / stored.key, path)
        return stored

    def _tidy(self, maybe_unused: list[StoredFile | None]) -> None:
        """What follows a commit. If it fails, the next commit or `gc` makes up for it."""
        state = self.log.state
        keys = {file.key for file in maybe_unused if file and file.key}
        unused = keys - {file.key for file in state.files.values()}
        since = max(self._copied, state.copied)
        due = [name for name, file in state.files.items() if file.entry > since]
        try:
            self.copy_out(filter(is_copied, due))
            self._copied = state.number
            objects.in_parallel(objects.delete, [self.url / key for key in sorted(unused)])
        except SorlError as error:
            logger.warning(f"The commit is made, but other tools may not see it yet. {error}")

    def _copy_in_order(self, names: list[str]) -> None:
        """A Delta reader must never find a commit without the one before it."""
        for name in names:
            file = self.log.state.files[name]
            with suppress(FileNotFoundError):  # `doctor` reports it.
                content = objects.read(self.url / file.key) if file.key else file.carried()
                objects.write(self.url / name, content)

    def _restore(self, names: Iterable[str], is_watched: bool = True) -> None:
        """Makes these files in the cache what the log says that they are.

        It runs for every file as a process starts, when no reader can see one half written.
        """
        self._behind.update(names)
        files, names = self.log.state.files, sorted(self._behind)
        folders = {folder for name in names for folder in _folders_above(name)}
        for folder in folders:
            make_folder(self.root / folder)
        for name in names:
            path = self.root / name
            if (file := files.get(name)) is None:
                path.unlink(missing_ok=True)
                self._note(name, None)
                continue
            with new_file(path, durable=False) if is_watched else nullcontext(path) as staged:
                self._note(name, _signature(name, self._write(staged, file)))
        for folder in sorted(folders, reverse=True):
            _settle(self.root / folder)
        large = [name for name in names if name in files and files[name].packed is None]
        fetch(self.root / name for name in large if not _is_fetched_when_read(name))
        self._behind.clear()

    def _write(self, path: Path, file: StoredFile) -> os.stat_result:
        with path.open("wb") as opened:
            if file.key and file.packed is None:
                opened.write(placeholder(self.url / file.key, file.sha256))
                opened.truncate(max(file.size, opened.tell()))
            else:
                opened.write(file.carried())
            opened.flush()
            os.utime(opened.fileno(), ns=(file.modified_ns, file.modified_ns))
            return os.fstat(opened.fileno())

    def _note(self, name: str, signature: Signature | None) -> None:
        if signature:
            self._unchanged[name] = signature
        else:
            self._unchanged.pop(name, None)

    def _vanished(self, found: Mapping[str, Signature]) -> list[str]:
        gone = {name: self.root / name for name in self._unchanged.keys() - found.keys()}
        ours = self.cache.removed
        return sorted(name for name, path in gone.items() if ours.isdisjoint([path, *path.parents]))

    def _changed(self, found: Mapping[str, Signature]) -> list[str]:
        return sorted({name for name, _ in found.items() ^ self._unchanged.items()})

    def _scan(self) -> dict[str, Signature]:
        """The files at one moment. Another thread may be writing, so two looks have to agree."""
        found = None
        while found != (again := dict(committed_files(self.root))):
            found = again
        return again


def committed_files(root: Path, folder: str = "") -> Iterator[tuple[str, Signature]]:
    """The files under a workspace's `root` that belong in the log."""
    with suppress(FileNotFoundError), os.scandir(root / folder) as entries:
        for entry in entries:
            name = folder + entry.name
            if entry.name.startswith(STAGING_PREFIX) or not (folder or name in COMMITTED):
                continue
            if entry.is_dir():
                yield from committed_files(root, f"{name}/")
            else:
                with suppress(FileNotFoundError):
                    yield name, _signature(name, entry.stat())


def _folders_above(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _settle(folder: Path) -> None:
    """Drops a folder that is now empty, and dates any other by its newest content, for `gc`."""
    with suppress(OSError), os.scandir(folder) as entries:
        if times := [entry.stat().st_mtime_ns for entry in entries]:
            os.utime(folder, ns=(max(times), max(times)))
        else:
            folder.rmdir()


def is_lake_data(name: str) -> bool:
    return bool(_LAKE_DATA.fullmatch(name))


def is_copied(name: str) -> bool:
    """Whether the file is also put at its plain name, for Delta readers and browsers."""
    return name.startswith("reports/") or "/_delta_log/" in name


def _is_fetched_when_read(name: str) -> bool:
    return name.endswith(_FETCHED_WHEN_READ) and "/_delta_log/" not in name


def _signature(name: str, status: os.stat_result) -> Signature:
    """Changes when the file is written, and not when it is fetched, which replaces its inode."""
    may_be_fetched = name.endswith(_FETCHED_WHEN_READ) or status.st_size > _MAX_CARRIED
    return status.st_size, status.st_mtime_ns, 0 if may_be_fetched else status.st_ino
