"""The local folder that stands for a workspace in a bucket, and the files it has yet to fetch.

Each process has a cache of its own. A large file is there as a placeholder until `fetch` is called:
a sparse file of the right size and age, which holds only its object's address. So listing and
sizing files need no request, and whatever reads one unfetched fails on it.
"""

import fcntl
import hashlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from sorl_data.errors import CACHES, SorlError
from sorl_data.storage.files import (
    REMOVALS,
    discard,
    make_folder,
    new_file,
    rename,
    temporary_folder,
)
from sorl_data.storage.locations import Url

_PREFIX = "sorl-cache-"
_FOLDER = re.compile(rf"/{_PREFIX}[0-9a-f]{{32}}/")
_IN_USE = "in use"
_MARK = b"sorl-data has not fetched "


class LostFileError(SorlError, FileNotFoundError):
    """The bucket lacks the object of a file, or holds other bytes."""


class Cache:
    """An empty folder for the workspace at `url`, under $SORL_CACHE or the temporary folder."""

    def __init__(self, url: Url) -> None:
        parent = make_folder(Path(os.environ.get("SORL_CACHE") or tempfile.gettempdir()))
        _clear_abandoned(parent)
        self._folder = parent.resolve() / f"{_PREFIX}{uuid.uuid4().hex}"
        self._folder.mkdir(mode=0o700)
        with new_file(self._folder / _IN_USE) as staged:
            self._in_use = staged.open("wb")
            fcntl.flock(self._in_use, fcntl.LOCK_EX)
        self.root = make_folder(self._folder / re.sub(r"[^\w.-]", "_", url.name))
        self.removed = REMOVALS[self.root] = set()
        """What we have deleted, as opposed to whatever cleans temporary folders."""
        CACHES[str(self.root)] = str(url)

    def close(self) -> None:
        del REMOVALS[self.root]
        discard(self._folder)
        self._in_use.close()


def fetch(paths: Iterable[Path]) -> list[Path]:
    """Downloads those of `paths` that are placeholders, and returns them all.

    Raises:
        LostFileError: An object is missing or damaged.
    """
    paths = list(paths)
    if wanted := [path for path in paths if is_placeholder(path)]:
        from sorl_data.storage.objects import in_parallel

        in_parallel(_fetch_one, wanted)
    return paths


def fetched(path: Path) -> Path:
    """`fetch` for one file."""
    return fetch([path])[0]


def placeholder(source: Url, sha256: str) -> bytes:
    """How a file starts that stands for this object."""
    return _MARK + json.dumps([source.scheme, source.bucket, source.key, sha256]).encode() + b"\n"


def is_cached(path: Path) -> bool:
    """Whether `path` is in some process's cache."""
    return bool(_FOLDER.search(str(path)))


def is_placeholder(path: Path) -> bool:
    if not is_cached(path):
        return False
    with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK
    return False


def checksum(file: BufferedReader) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


def _fetch_one(path: Path) -> None:
    from sorl_data.storage import objects

    with path.open("rb") as stand_in:
        if stand_in.read(len(_MARK)) != _MARK:
            return
        *address, sha256 = json.loads(stand_in.readline())
        before = os.fstat(stand_in.fileno())
    source = Url(*address)
    with temporary_folder(path.parent) as scratch:
        staged = scratch / "fetched"
        try:
            objects.download(source, staged)
        except FileNotFoundError:
            raise LostFileError(f"{path} is missing: there is no object {source}.") from None
        with staged.open("rb") as file:
            if checksum(file) != sha256:
                raise LostFileError(f"{path} is damaged: {source} fails its checksum.")
        os.utime(staged, ns=(before.st_atime_ns, before.st_mtime_ns))
        # Another thread may have taken in a commit that replaces or deletes it.
        if path.stat().st_mtime_ns == before.st_mtime_ns:
            rename(staged, path)
            return
    _fetch_one(path)


def _clear_abandoned(parent: Path) -> None:
    """Deletes the caches of killed processes."""
    for marker in parent.glob(f"{_PREFIX}*/{_IN_USE}"):
        with suppress(OSError), marker.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            discard(marker.parent)
