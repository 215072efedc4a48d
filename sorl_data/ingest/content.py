"""A file's content, decompressed and checksummed."""

import errno
import hashlib
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from sorl_data.errors import RetryableError, SorlError
from sorl_data.ingest.compression import DAMAGE, compression_of, decompressed
from sorl_data.ingest.results import UNREADABLE, RefusedError
from sorl_data.ingest.sources import Source

# The first block is small, so that a wrong file is refused at once.
FIRST_BLOCK_BYTES = 1 << 20
BLOCK_BYTES = 12 << 20
# A chunk stays in the processor's cache while it is checksummed and searched.
_CHUNK_BYTES = 1 << 20
# An archive of nothing is at most its header, with a file name in it.
MAX_EMPTY_BYTES = 512

_UNSUPPORTED = {
    "an Excel workbook in the old xls format, or one with a password": rb"\xd0\xcf\x11\xe0",
    "a tar archive": rb"(?s).{257}ustar[ \0]",
    "a 7z archive": rb"7z\xbc\xaf",
    "compressed with LZO": rb"\x89LZO",
    "a Hadoop sequence file": rb"SEQ[\x01-\x06]",
    "a Hive RCFile": rb"RCF\x01",
    "an Arrow file": rb"ARROW1",
    "encrypted Parquet": rb"PARE[\0-\x1f]",
}


class Content:
    """The bytes of a file. Once they have been read to the end, `checksum` is known."""

    def __init__(self, source: Source) -> None:
        if source.refusal:
            raise RefusedError(source.refusal)
        self.source = source
        self.path = source.path
        self.checksum: str | None = None
        self._copy: Path | None = None
        try:
            self.compression = compression_of(self.path)
        except DAMAGE as error:
            raise _unreadable(self.source, error) from None
        chunks = self._read()
        self.head = next(chunks, b"")
        # A small file is read once, and kept.
        self.is_small = len(self.head) < FIRST_BLOCK_BYTES and next(chunks, None) is None
        for kind, pattern in _UNSUPPORTED.items():
            if re.match(pattern, self.head):
                raise RefusedError(
                    f"It is {kind}. Ingest reads CSV, TSV, JSON Lines, Parquet, ORC, Avro and xlsx."
                )

    def chunks(self) -> Iterator[bytes]:
        return iter([self.head]) if self.is_small else self._read()

    def seekable(self, scratch: Path) -> pa.NativeFile:
        """Opens the content for a format that is read from its end, through a copy if need be."""
        if self.is_small:
            return pa.BufferReader(self.head)
        if self.compression and not self._copy:
            self._copy = scratch / f"decompressed-{uuid.uuid4().hex}"
            with self._copy.open("wb") as copy:
                copy.writelines(self.chunks())
        return pa.OSFile(str(self._copy or self.path))

    def compute_checksum(self) -> str:
        if self.checksum is None:
            for _ in self.chunks():
                pass
        assert self.checksum is not None
        return self.checksum

    def _read(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        size = FIRST_BLOCK_BYTES
        try:
            with decompressed(self.path, self.compression) as stream:
                while chunk := stream.read(size):
                    digest.update(chunk)
                    yield chunk
                    size = min(_CHUNK_BYTES, BLOCK_BYTES) if len(chunk) == size else size
        except DAMAGE as error:
            if self.compression and not getattr(error, "errno", None):
                raise RefusedError(
                    f"The {self.compression} archive is truncated or damaged ({error})."
                ) from None
            raise _unreadable(self.source, error) from None
        self.checksum = digest.hexdigest()


def is_empty(source: Source) -> bool:
    """Whether the file holds nothing but white space, compressed or not."""
    try:
        is_small = source.path.is_file() and source.path.stat().st_size <= MAX_EMPTY_BYTES
        return is_small and not any(chunk.strip() for chunk in Content(source).chunks())
    except (OSError, UnicodeError, RefusedError):  # It is refused in its turn.
        return False


def _unreadable(source: Source, error: Exception) -> SorlError:
    cause = getattr(error, "strerror", None) or error
    # Passing over it would put it after later files, and it could then undo their corrections.
    if getattr(error, "errno", None) in (errno.EIO, errno.ETIMEDOUT, errno.ESTALE):
        return RetryableError(
            f"{source.name} cannot be read just now: {cause}. Run again, or take the file away."
        )
    return RefusedError(f"{UNREADABLE}: {cause}.")
