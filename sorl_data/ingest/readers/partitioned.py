"""Adds the columns that a file's path gives, such as `day` in `day=2026-03-02/part-0.parquet`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers.base import Batch, Reader


class PartitionedReader:
    """Where the file has a column of the same name, the file's is used."""

    def __init__(self, file: Reader, partitions: Mapping[str, str | None]) -> None:
        self._file = file
        own = set(map(name_key, file.names))
        nearest = {name_key(name): name for name in partitions}
        self.values = {name: partitions[name] for key, name in nearest.items() if key not in own}
        self.names = [*file.names, *self.values]
        self.kind = file.kind
        self.delimiter = file.delimiter
        self.notes = file.notes

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        own = {name: type for name, type in wanted.items() if name not in self.values}
        added = [name for name in wanted if name in self.values]
        # The rows cannot be counted without reading some column.
        for parse in self._file.batches(own or {self._file.names[0]: "text"}):
            yield partial(self._completed, parse, added)

    def _completed(self, parse: Callable[[], Batch], names: list[str]) -> Batch:
        batch = parse()
        rows = len(batch.lines)
        added = {
            name: pl.Series(name, [self.values[name]], pl.String).new_from_index(0, rows)
            for name in names
        }
        return replace(batch, cells=batch.cells | added)
