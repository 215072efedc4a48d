"""ORC."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow import dataset

from sorl_data.ingest.content import Content
from sorl_data.ingest.readers import nested
from sorl_data.ingest.readers.arrow import BATCH_ROWS, ArrowReader
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.results import RefusedError


class OrcReader(ArrowReader):
    def __init__(
        self, content: Content, paths: Collection[str], scratch: Path, is_zone_in_doubt: bool
    ) -> None:
        self._content = content
        self._scratch = scratch
        self._is_zone_in_doubt = is_zone_in_doubt
        with self._open() as file:
            super().__init__("ORC", file.physical_schema, self._record_batches, paths)

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        for name, kind in wanted.items():
            type = nested.type_at(self.schema, name)
            is_bare_clock = isinstance(type, pa.TimestampType) and not type.tz
            if kind == "timestamp" and is_bare_clock and self._is_zone_in_doubt:
                raise RefusedError(
                    f"The times in {name} are on the clock of the cluster that wrote this ORC "
                    "file, which may not be the workspace's. Give the cluster's zone, such as "
                    "--log-timezone UTC."
                )
        return super().batches(wanted)

    def _record_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            yield from file.to_batches(
                columns=columns, batch_size=BATCH_ROWS, batch_readahead=0, use_threads=False
            )

    @contextmanager
    def _open(self) -> Iterator[dataset.Fragment]:
        with self._content.seekable(self._scratch) as stream:
            try:
                yield dataset.OrcFileFormat().make_fragment(stream)
            except (OSError, pa.ArrowException) as error:
                raise RefusedError(f"The ORC file is truncated or damaged ({error}).") from None
