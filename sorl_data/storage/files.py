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
    staged = _staging_path(target)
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
    staged = make_folder(_staging_path(target))
    try:
        yield staged
        staged.rename(target)
    except BaseException:
        discard(staged)
        raise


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


def _staging_path(target: Path) -> Path:
    """An unused name beside `target`, so that renaming it there stays on one file system."""
    return make_folder(target.parent) / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
