"""ORC."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from importlib.resources import files
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import dataset

from sorl_data.ingest.content import Content
from sorl_data.ingest.readers import nested
from sorl_data.ingest.readers.arrow import BATCH_BYTES, ArrowReader, check_row_size, opened
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.results import RefusedError

# ORC does not tell how long its values are, so it is unpacked in steps that cannot fill memory.
_ROWS_PROBED, _ROWS_PER_STEP, _STEPS_PER_BATCH = 16, 1024, 128

# Arrow reads zone files itself, and a slim container has none of its own.
if not Path("/usr/share/zoneinfo").is_dir():
    os.environ.setdefault("TZDIR", str(files("tzdata") / "zoneinfo"))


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
        for name, ours in wanted.items():
            type = nested.type_at(self.schema, name)
            is_bare_clock = isinstance(type, pa.TimestampType) and not type.tz
            if ours in ("ts", "converted_at") and is_bare_clock and self._is_zone_in_doubt:
                raise RefusedError(
                    f"The times in {name} are on the clock of the cluster that wrote this ORC "
                    "file, which may not be the workspace's. Give the cluster's zone, such as "
                    "--log-timezone UTC."
                )
        return super().batches(wanted)

    def _record_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as stream:
            file = dataset.OrcFileFormat().make_fragment(stream)
            read = partial(file.to_batches, columns=columns, batch_readahead=0, use_threads=False)
            for probe in islice(read(batch_size=_ROWS_PROBED), 1):
                check_row_size(probe.nbytes * _ROWS_PER_STEP // _ROWS_PROBED, _ROWS_PER_STEP)
            held: list[pa.RecordBatch] = []
            for step in read(batch_size=_ROWS_PER_STEP):
                held.append(step)
                if len(held) == _STEPS_PER_BATCH or step.nbytes * len(held) > BATCH_BYTES:
                    yield pa.concat_batches(held)
                    held = []
            if held:
                yield pa.concat_batches(held)
