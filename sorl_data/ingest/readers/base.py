"""What every reader provides."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl
import pyarrow as pa
from pyarrow import compute

from sorl_data.ingest.results import RefusedError

MAX_COLUMNS = 5000


@dataclass(frozen=True)
class Batch:
    cells: dict[str, pl.Series]
    """The wanted columns, under the file's own names."""
    lines: pl.Series
    """Each row's line in the file. Rows made from the elements of one array share a line."""
    records: Callable[[Sequence[int]], list[str]]
    """The rows that start on the given lines, as they were delivered."""
    broken: dict[int, str] = field(default_factory=dict)
    """Lines that could not be split into cells, and why."""


class Reader(Protocol):
    kind: str
    names: list[str]
    delimiter: str | None
    notes: list[str]

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        """Yields, in the file's order, calls that each parse one batch and can run on any thread.

        `wanted` gives each column's type. A reader may return a column in that type, or as text.
        """
        ...


def dotted_fields(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    """The fields, and those nested in them under dotted names."""
    for outer in fields:
        yield outer
        if pa.types.is_struct(outer.type):
            yield from dotted_fields(outer.flatten())


def any_match(text: pl.Series, pattern: str) -> bool:
    """Whether some cell matches. On a small column, Arrow takes a fifth of Polars' time."""
    return bool(compute.any(compute.match_substring_regex(text.to_arrow(), pattern)).as_py())


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise RefusedError(f"It has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")
