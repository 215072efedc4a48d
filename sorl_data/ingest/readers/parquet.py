"""Parquet. Its cells come typed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from sorl_data.ingest.content import Content
from sorl_data.ingest.readers.arrow import BATCH_ROWS, ArrowReader
from sorl_data.ingest.results import RefusedError


class ParquetReader(ArrowReader):
    def __init__(self, content: Content, scratch: Path) -> None:
        self._path = content.path
        if content.compression:
            # Parquet is read from its end, which a compressed stream cannot reach.
            self._path = scratch / "decompressed"
            with self._path.open("wb") as copy:
                copy.writelines(content.chunks())
        with self._open() as file:
            super().__init__("Parquet", file.schema_arrow, self._record_batches)

    def _record_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            yield from file.iter_batches(BATCH_ROWS, columns=columns)

    @contextmanager
    def _open(self) -> Iterator[parquet.ParquetFile]:
        try:
            with parquet.ParquetFile(
                self._path, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
            ) as file:
                yield file
        except (OSError, pa.ArrowException) as error:
            raise RefusedError(f"The Parquet file is truncated or damaged ({error}).") from None
