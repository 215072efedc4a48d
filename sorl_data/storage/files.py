"""Every way in which the package changes a file: writing, renaming, deleting and flushing."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError

STAGING_PREFIX = ".staging-"
REMOVALS: dict[Path, set[Path]] = {}
"""What has been deleted or moved away under each folder that is listed here to be watched."""


def write_atomically(target: Path, content: str | bytes) -> None:
    """Writes a file that a reader sees whole or not at all."""
    with new_file(target) as staged:
        staged.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(target: Path, content: Any) -> None:
    write_atomically(target, json.dumps(content, indent=2, default=str, allow_nan=False) + "\n")


@contextmanager
def new_file(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a path for a library to write, which replaces `target` if the block succeeds."""
    # Beside `target`, so that the rename stays on one file system.
    staged = make_folder(target.parent) / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    try:
        yield staged
        if durable:
            flush(staged)
        staged.replace(target)
    except BaseException:
        discard(staged)
        raise


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `target` if the block succeeds."""
    with new_file(target, durable=False) as staged:
        yield make_folder(staged)


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yields an empty folder in `parent`, else in the system's, and deletes it afterwards."""
    inside = parent and make_folder(parent)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=inside) as folder:
        yield Path(folder)


def make_folder(folder: Path) -> Path:
    """Creates `folder` and its parents, unless they exist, and returns it."""
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def rename(source: Path, target: Path) -> Path:
    """Moves `source` over `target` in one step, within one file system, and returns `target`."""
    make_folder(target.parent)
    with _removing(source):
        return source.replace(target)


def delete(path: Path) -> None:
    """Deletes a file, or a folder with all that it holds. It need not exist."""
    with _removing(path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Deletes as much of `path` as it can, for clean-up that must not hide another error."""
    with suppress(OSError), _removing(path):
        shutil.rmtree(path, ignore_errors=True)
        path.unlink()


def discard_staged(folder: Path) -> None:
    """Deletes the files that killed writers left in `folder`. The caller is its one writer now."""
    for leftover in filter(Path.is_file, folder.glob(f"{STAGING_PREFIX}*")):
        discard(leftover)


def flush(path: Path) -> None:
    """Makes a file's content, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _removing(path: Path) -> Iterator[None]:
    """Notes it before and after, since the watcher may empty its list in between."""
    lists = [paths for root, paths in list(REMOVALS.items()) if path.is_relative_to(root)]
    for paths in lists:
        paths.add(path)
    try:
        yield
    finally:
        for paths in lists:
            paths.add(path)


def read_record(path: Path, latest_format: int, *keys: str) -> dict[str, Any] | None:
    """A JSON file with a `format_version` and these `keys`, or None if it is not there."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = int(record["format_version"])
        if version <= latest_format and not record.keys() >= set(keys):
            raise KeyError(keys)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise SorlError(f"{path} is damaged. Restore it from a backup.") from None
    if version > latest_format:
        raise SorlError(f"{path} was written by a later release. Upgrade sorl-data.")
    return record


def content_of(path: Path) -> bytes:
    """The file's bytes, or none if it does not exist."""
    return path.read_bytes() if path.exists() else b""
