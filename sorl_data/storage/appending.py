"""Appends whole lines to a file that several processes may share."""

import fcntl
import os
from io import FileIO
from pathlib import Path

from sorl_data.storage.files import make_folder


def append_lines(path: Path, lines: bytes) -> None:
    """Adds all of `lines` to the file or, if that fails, none. It does not flush them."""
    make_folder(path.parent)
    with path.open("ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        append_to(file, lines)


def append_to(file: FileIO, lines: bytes) -> None:
    """`append_lines` for a file that the caller has opened and locked."""
    size, left = file.seek(0, os.SEEK_END), memoryview(lines)
    try:
        while left:
            left = left[file.write(left) :]
    except OSError:
        file.truncate(size)
        raise


def drop_half_line(path: Path) -> None:
    """Cuts off the unfinished line that a killed writer left, if there is one."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Another process may be writing it now.
        cut_half_line(path)


def cut_half_line(path: Path) -> None:
    """`drop_half_line` for a file that the caller has locked."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        if file.read(1) not in (b"\n", b""):
            file.seek(0)
            status = path.stat()
            os.truncate(path, sum(len(line) for line in file if line.endswith(b"\n")))
            # Ingest takes files oldest first, and a later record of a step must stay the later.
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
