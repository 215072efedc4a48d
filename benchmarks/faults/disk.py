"""A workspace on disk, whose file operations are wrapped so that any one of them can go wrong.

DuckDB's own reads and writes cannot be wrapped. It writes only under staging names, and the
operations on either side of it are.
"""

import builtins
import errno
import functools
import io
import os
import shutil
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import polars as pl
from deltalake import DeltaTable
from deltalake.table import TableAlterer

from faults.injection import Operation, Trace
from sorl_data.workspace import Workspace


def _first(path=".", *_, dir_fd=None, **__):
    if isinstance(path, int):
        return os.readlink(f"/proc/self/fd/{path}")  # noqa: PTH115
    return path if dir_fd is None else f"{_first(dir_fd)}/{path}"


def _second(_, path=None, *__, table_uri=None, **___):
    return path or table_uri


def _new_folder(path, *_, **__):
    return None if Path(path).is_dir() else path


def _table(owner, *_, **__):
    return getattr(owner, "table", owner).table_uri


def _opens_to_write(_, mode="r", *__, **___):
    return bool(mode & (os.O_WRONLY | os.O_RDWR) if isinstance(mode, int) else set(mode) - {*"rbt"})


# Each function, how to find its path among its arguments, and whether it writes.
_OPERATIONS = [
    (builtins, "open", _first, _opens_to_write),
    (io, "open", _first, _opens_to_write),
    (os, "open", _first, _opens_to_write),
    (os, "listdir", _first, False),
    (os, "scandir", _first, False),
    (os, "mkdir", _new_folder, True),
    (os, "rename", _second, True),
    (os, "replace", _second, True),
    (os, "unlink", _first, True),
    (os, "rmdir", _first, True),
    (os, "fsync", _first, True),
    (pl, "read_parquet", _first, False),
    (pl.DataFrame, "write_parquet", _second, True),
    (DeltaTable, "__init__", _second, False),
    (DeltaTable, "create_write_transaction", _table, True),
    (TableAlterer, "add_columns", _table, True),
    (TableAlterer, "set_table_properties", _table, True),
]


class Disk:
    name = "disk"

    def __init__(self, folder):
        self._folder, self._live = folder, folder / "live"

    def open(self):
        return Workspace.open(self._live)

    def clear(self):
        shutil.rmtree(self._live, ignore_errors=True)

    def save(self, name):
        shutil.copytree(self._live, self._folder / name)

    def restore(self, name):
        self.clear()
        shutil.copytree(self._folder / name, self._live)

    @contextmanager
    def faulty(self, fault):
        """Yields a function that lists the block's operations, one of which meets `fault`."""
        trace = Trace(fault)
        with ExitStack() as patches:
            for owner, name, path_of, writes in _OPERATIONS:
                wrapped = self._wrapped(trace, getattr(owner, name), path_of, writes)
                patches.enter_context(patch.object(owner, name, wrapped))
            yield lambda: trace.operations

    def after_kill(self):
        """The system has freed the dead job's locks."""

    def _wrapped(self, trace, function, path_of, writes):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            _, inside, path = str(path_of(*args, **kwargs)).partition(f"{self._live}/")
            if not inside:
                return function(*args, **kwargs)
            changes = writes(*args, **kwargs) if callable(writes) else writes
            kind = trace.note(Operation(function.__name__, path, changes))
            if kind is None:
                return function(*args, **kwargs)
            if kind == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if kind == "timeout":
                with suppress(OSError):
                    function(*args, **kwargs)
            code = errno.ETIMEDOUT if kind == "timeout" else errno.EIO
            raise OSError(code, os.strerror(code), path)

        return wrapper
