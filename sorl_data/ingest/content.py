"""A file's content, decompressed and checksummed."""

import hashlib
import re
from collections.abc import Iterator

import pyarrow as pa

from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.sources import Source

# The first block is small, so that a wrong file is refused at once.
FIRST_BLOCK_BYTES = 1 << 20
BLOCK_BYTES = 24 << 20

_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh\d",
}
_UNSUPPORTED = {
    "a zip archive or an Excel workbook": rb"PK\x03\x04",
    "an Excel workbook": rb"\xd0\xcf\x11\xe0",
    "an xz archive": rb"\xfd7zXZ",
    "a tar archive": rb"(?s).{257}ustar[ \0]",
}


class Content:
    """The bytes of a file. Once they have been read to the end, `checksum` is known."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.path = path = source.path
        self.checksum: str | None = None
        try:
            with path.open("rb") as file:
                magic = file.read(8)
        except OSError as error:
            raise RefusedError(f"It cannot be read: {error.strerror}.") from None
        self.compression = _matching(_COMPRESSIONS, magic)
        self.head = next(self.chunks(), b"")
        if kind := _matching(_UNSUPPORTED, self.head):
            raise RefusedError(
                f"It is {kind}. Ingest reads CSV, TSV, JSON Lines and Parquet: plain, gz, zst, bz2."
            )

    def chunks(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        size = FIRST_BLOCK_BYTES
        try:
            with pa.input_stream(str(self.path), compression=self.compression) as stream:
                while chunk := stream.read(size):
                    digest.update(chunk)
                    yield chunk
                    size = BLOCK_BYTES
        except (OSError, pa.ArrowInvalid) as error:
            if self.compression:
                raise RefusedError(
                    f"The {self.compression} archive is truncated or damaged ({error})."
                ) from None
            raise RefusedError(f"It cannot be read: {error}.") from None
        self.checksum = digest.hexdigest()

    def compute_checksum(self) -> str:
        if self.checksum is None:
            for _ in self.chunks():
                pass
        assert self.checksum is not None
        return self.checksum


def _matching(patterns: dict[str, bytes], head: bytes) -> str | None:
    return next((name for name, pattern in patterns.items() if re.match(pattern, head)), None)
