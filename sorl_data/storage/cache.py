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
from dataclasses import astuple
from io import BufferedReader
from pathlib import Path

from sorl_data.errors import CACHES, SorlError
from sorl_data.storage.files import discard, make_folder, new_file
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
        CACHES[str(self.root)] = str(url)

    def close(self) -> None:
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


def place(path: Path, source: Url, size: int, sha256: str | None) -> None:
    """Makes `path` a placeholder for an object. The object must be longer than its address."""
    with new_file(path, durable=False) as staged, staged.open("wb") as file:
        file.write(_MARK + json.dumps([astuple(source), sha256]).encode() + b"\n")
        file.truncate(max(size, file.tell()))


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

    with path.open("rb") as placeholder:
        if placeholder.read(len(_MARK)) != _MARK:
            return
        address, sha256 = json.loads(placeholder.readline())
        before = os.fstat(placeholder.fileno())
    with new_file(path, durable=False) as staged:
        try:
            objects.download(Url(*address), staged)
        except FileNotFoundError:
            raise LostFileError(f"{path} is missing from the bucket.") from None
        with staged.open("rb") as file:
            if sha256 and checksum(file) != sha256:
                raise LostFileError(f"{path} is damaged in the bucket.")
        os.utime(staged, ns=(before.st_atime_ns, before.st_mtime_ns))


def _clear_abandoned(parent: Path) -> None:
    """Deletes the caches of killed processes."""
    for marker in parent.glob(f"{_PREFIX}*/{_IN_USE}"):
        with suppress(OSError), marker.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            discard(marker.parent)
