"""The files of a built day, and the checksums by which a reader verifies what it reads.

Each block of a file has a checksum of its own, so that reading a few episodes of a large day costs
neither reading nor verifying the rest. Parquet's own page checksums would not do. They leave out
the page headers and the footer, where one wrong byte can change what is read without an error, and
neither Polars nor DuckDB verifies them.
"""

import io
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import pyarrow.parquet as pq

from sorl_data.errors import SorlError
from sorl_data.storage.cache import fetched
from sorl_data.storage.files import write_json

CONTENTS = "contents.json"
"""Lists a day's files. It is written last, so a day is built exactly when it has one."""
SUMMARIES = "summaries"
"""The folder, inside a day's, to which nights add what they work out from it."""

_VERIFIED_ON_READING = ("auctions", "sample")
# About half a row group of auctions.
_BLOCK_BYTES = 256 << 10
# Verifying a file of this size takes about as long as opening it.
_SMALL_BYTES = 1 << 20


class Checksums(TypedDict):
    bytes: int
    blocks: str
    """The CRC-32 of each block, in eight hexadecimal digits."""


class DamagedBuildError(SorlError):
    def __init__(self, path: Path) -> None:
        super().__init__(path)

    def __str__(self) -> str:
        return f"{self.args[0]} is damaged or missing. Delete its folder, which is rebuilt."


def is_built(folder: Path) -> bool:
    return (folder / CONTENTS).exists()


def shard_file(folder: Path, table: str, shard: int) -> Path:
    return folder / f"{table}-{shard:04d}.parquet"


def table_files(folder: Path, table: str) -> list[Path]:
    """The files of one of a built day's tables."""
    return [folder / name for name in read_contents(folder) if name.startswith(table)]


def checksums_of(path: Path) -> Checksums:
    with fetched(path).open("rb") as file:
        blocks = "".join(map(_crc, iter(lambda: file.read(_BLOCK_BYTES), b"")))
        return Checksums(bytes=file.tell(), blocks=blocks)


def write_contents(folder: Path, files: Mapping[str, Checksums]) -> None:
    write_json(folder / CONTENTS, dict(sorted(files.items())))


def read_contents(folder: Path) -> dict[str, Checksums]:
    try:
        files = json.loads((folder / CONTENTS).read_bytes())
        return {
            name: Checksums(bytes=file["bytes"], blocks=file["blocks"])
            for name, file in files.items()
        }
    except (FileNotFoundError, ValueError, KeyError):
        raise DamagedBuildError(folder / CONTENTS) from None


def damaged_files(folder: Path, thorough: bool) -> list[Path]:
    """Unless `thorough`, a large file of auctions need only have its size: readers verify those."""

    def is_sound(path: Path, expected: Checksums) -> bool:
        try:
            is_small = expected["bytes"] <= _SMALL_BYTES
            if thorough or is_small or not path.name.startswith(_VERIFIED_ON_READING):
                return checksums_of(path) == expected
            return path.stat().st_size == expected["bytes"]
        except FileNotFoundError:
            return False

    try:
        files = read_contents(folder)
    except DamagedBuildError:
        return [folder / CONTENTS]
    return [folder / name for name in files if not is_sound(folder / name, files[name])]


@contextmanager
def open_checked(path: Path) -> Iterator[pq.ParquetFile]:
    """Opens a Parquet file of a built day. Reading a damaged part raises `DamagedBuildError`."""
    try:
        expected, file = read_contents(path.parent)[path.name], fetched(path).open("rb")
    except (KeyError, FileNotFoundError):
        raise DamagedBuildError(path) from None
    with file:
        if os.fstat(file.fileno()).st_size != expected["bytes"]:
            raise DamagedBuildError(path)
        yield pq.ParquetFile(_CheckedFile(path, file, expected["blocks"]), pre_buffer=False)


class _CheckedFile(io.RawIOBase):
    def __init__(self, path: Path, file: BinaryIO, blocks: str) -> None:
        self._path, self._file, self._blocks = path, file, blocks
        self._verified: set[int] = set()

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> Any:
        start, content = self._file.tell(), self._file.read(size)
        touched = range(start // _BLOCK_BYTES, -(-(start + len(content)) // _BLOCK_BYTES))
        for block in set(touched) - self._verified:
            stored = os.pread(self._file.fileno(), _BLOCK_BYTES, block * _BLOCK_BYTES)
            if _crc(stored) != self._blocks[8 * block : 8 * block + 8]:
                raise DamagedBuildError(self._path)
            self._verified.add(block)
        return content


def _crc(block: bytes) -> str:
    return f"{zlib.crc32(block):08x}"
