"""Writes that a reader sees whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STAGING_PREFIX = ".staging-"


def staging_path(target: Path) -> Path:
    """An unused name beside `target`, so that renaming it there stays on one file system."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")


def write_atomically(target: Path, content: str | bytes) -> None:
    staged = staging_path(target)
    try:
        with staged.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)


def write_json(target: Path, content: Any) -> None:
    write_atomically(target, json.dumps(content, indent=2, default=str, allow_nan=False) + "\n")


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `target` if the block succeeds."""
    staged = staging_path(target)
    staged.mkdir()
    try:
        yield staged
        staged.rename(target)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
