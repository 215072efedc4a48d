"""Opens a compressed file as a stream of its plain bytes."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import cramjam
import pyarrow as pa

from sorl_data.ingest.results import RefusedError

DAMAGE = (
    OSError,
    EOFError,
    pa.ArrowInvalid,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
    cramjam.DecompressionError,
)
ZIP_MAGIC = b"PK\x03\x04"
_FRAMED_SNAPPY_MAGIC = b"\xff\x06\0\0sNaPpY"
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh\d",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ",
    # After x and Ctrl-A, text does not go on with a byte that only a packed block would have.
    "deflate": rb"x[\x9c\xda]|x\x01(?s:.*)[\0\2-\x08\x0e-\x1f]",
    "framed Snappy": _FRAMED_SNAPPY_MAGIC,
    "Java Snappy": rb"\x82SNAPPY\0",
    "zip": ZIP_MAGIC,
}
# Hadoop's block formats have no magic number. They begin with a length, whose first byte is 0.
_HADOOP_SUFFIXES = {".snappy": "Hadoop Snappy", ".hsnappy": "Hadoop Snappy", ".lz4": "Hadoop LZ4"}
_PIECE_BYTES = 1 << 20


def compression_of(path: Path) -> str | None:
    """None for a plain file, and for a workbook, which is a zip archive of many parts."""
    with path.open("rb") as file:
        magic = file.read(512)
    if magic.startswith(b"\0") and path.suffix in _HADOOP_SUFFIXES:
        return _HADOOP_SUFFIXES[path.suffix]
    if path.suffix == ".deflate" and magic.startswith(b"x"):
        return "deflate"
    kind = next((name for name, pattern in _MAGIC.items() if re.match(pattern, magic)), None)
    if kind == "zip":
        if not zipfile.is_zipfile(path):
            raise RefusedError("The zip archive or Excel workbook is truncated or damaged.")
        with zipfile.ZipFile(path) as archive:
            return None if "[Content_Types].xml" in archive.namelist() else kind
    return kind


@contextmanager
def decompressed(path: Path, compression: str | None) -> Iterator[IO[bytes]]:
    """Reading raises one of `DAMAGE` if the file is cut short or fails its checksum."""
    if compression == "xz":
        with lzma.open(path) as stream:
            yield stream
    elif compression == "zip":
        with zipfile.ZipFile(path) as archive, _only_member(archive) as member:
            yield member
    elif compression in _PIECEWISE:
        with path.open("rb") as file:
            yield io.BufferedReader(_Pieces(_PIECEWISE[compression](file)))
    else:
        with pa.input_stream(str(path), compression=compression) as stream:
            yield stream


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    members = [
        name
        for name in archive.namelist()
        if not re.search(r"(?i)/$|(^|/)(\.[^/]|__MACOSX/|_SUCCESS$|readme(\.\w+)?$)", name)
    ]
    if len(members) != 1:
        raise RefusedError(
            f"The zip archive holds {len(members)} files. Unpack it, and ingest the folder."
        )
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # It is encrypted, or packed in a way that zipfile lacks.
        raise RefusedError(f"The zip archive cannot be opened ({error}). Unpack it.") from None


class _Pieces(io.RawIOBase):
    """A readable stream over an iterator of bytes."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _deflate(file: io.BufferedReader) -> Iterator[bytes]:
    """One zlib stream, or several end to end."""
    packed = file.read(_PIECE_BYTES)
    while packed:
        stream = zlib.decompressobj()
        while not stream.eof:
            piece = stream.decompress(packed, _PIECE_BYTES)
            if not (packed or piece or stream.eof):
                raise EOFError("it ends too soon")
            yield piece
            packed = stream.unused_data or stream.unconsumed_tail or file.read(_PIECE_BYTES)


def _hadoop_blocks(
    file: io.BufferedReader, unpack: Callable[[bytes, int], bytes]
) -> Iterator[bytes]:
    """Each block is its plain length, then packed chunks that each follow their own length."""
    while file.peek(1):
        left = int.from_bytes(_exactly(file, 4))
        while left > 0:
            piece = unpack(_exactly(file, int.from_bytes(_exactly(file, 4))), left)
            left -= len(piece)
            yield piece


def _snappy(packed: bytes, max_size: int = 0) -> bytes:
    return bytes(cramjam.snappy.decompress_raw(packed))


def _lz4(packed: bytes, max_size: int) -> bytes:
    plain = bytearray(min(max_size, 255 * len(packed)))  # LZ4 packs no tighter than this.
    return bytes(plain[: cramjam.lz4.decompress_block_into(packed, plain, len(plain))])


def _framed_snappy(file: io.BufferedReader) -> Iterator[bytes]:
    """Each frame is a type, a three-byte length and that many bytes, and stands alone."""
    while kind := file.read(1):
        length = _exactly(file, 3)
        frame = kind + length + _exactly(file, int.from_bytes(length, "little"))
        yield bytes(cramjam.snappy.decompress(_FRAMED_SNAPPY_MAGIC + frame))


def _java_snappy(file: io.BufferedReader) -> Iterator[bytes]:
    """A header of 16 bytes, then packed chunks that each follow their length."""
    _exactly(file, 16)
    while file.peek(1):
        yield _snappy(_exactly(file, int.from_bytes(_exactly(file, 4))))


def _exactly(file: io.BufferedReader, size: int) -> bytes:
    if len(read := file.read(size)) < size:
        raise EOFError("it ends too soon")
    return read


_PIECEWISE: dict[str | None, Callable[[io.BufferedReader], Iterator[bytes]]] = {
    "deflate": _deflate,
    "Hadoop Snappy": lambda file: _hadoop_blocks(file, _snappy),
    "Hadoop LZ4": lambda file: _hadoop_blocks(file, _lz4),
    "framed Snappy": _framed_snappy,
    "Java Snappy": _java_snappy,
}
