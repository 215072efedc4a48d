"""What every reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl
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


class Reader(ABC):
    kind: str
    names: list[str]
    delimiter: str | None = None
    title = ""
    """The text above the header."""
    has_late_names = False
    """Whether a column can first appear on any line."""

    @abstractmethod
    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        """Yields, in the file's order, calls that each parse one batch and can run on any thread.

        `wanted` gives the column of ours that each is for. Cells come as text, unless the file
        has types of its own.
        """

    def has_bare_numbers(self, name: str) -> bool:
        """Whether the column's text is that of numbers in a syntax that knows no decimal comma."""
        return False

    def states(self, name: str) -> bool:
        """Whether an empty cell of this column says that it is empty, rather than nothing."""
        return True


def any_match(text: pl.Series, pattern: str) -> bool:
    """Whether some cell matches. On a small column, Arrow takes a fifth of Polars' time."""
    return bool(compute.any(compute.match_substring_regex(text.to_arrow(), pattern)).as_py())


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise RefusedError(f"It has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")
