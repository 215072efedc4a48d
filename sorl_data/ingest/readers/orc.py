"""ORC."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow import dataset

from sorl_data.ingest.content import Content
from sorl_data.ingest.readers import nested
from sorl_data.ingest.readers.arrow import BATCH_ROWS, ArrowReader, opened
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.results import RefusedError


class OrcReader(ArrowReader):
    def __init__(
        self, content: Content, paths: Collection[str], scratch: Path, is_zone_in_doubt: bool
    ) -> None:
        self._open = partial(opened, content, scratch, "ORC")
        self._is_zone_in_doubt = is_zone_in_doubt
        with self._open() as stream:
            schema = dataset.OrcFileFormat().make_fragment(stream).physical_schema
        super().__init__("ORC", schema, self._record_batches, paths)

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
        with self._open() as stream:
            yield from (
                dataset.OrcFileFormat()
                .make_fragment(stream)
                .to_batches(
                    columns=columns, batch_size=BATCH_ROWS, batch_readahead=0, use_threads=False
                )
            )
