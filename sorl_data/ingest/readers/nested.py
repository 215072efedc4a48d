"""Paths into nested data, such as `seatbid.0.bid.0.price`.

A step is a key, a position in an array, or `*`, which makes a row of each element.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from sorl_data.ingest.names import name_key
from sorl_data.ingest.results import RefusedError

EACH = "*"
Positions = NDArray[np.int64]


def steps_of(path: str) -> list[str]:
    return re.sub(r"\[(\d+|\*)\]", r".\1", path).split(".")


def enters_array(path: str) -> bool:
    return any(step == EACH or step.isdecimal() for step in steps_of(path)[1:])


def repeated_steps(paths: Iterable[str]) -> list[str]:
    """The steps up to the last `*`, on which all the paths must agree."""
    prefixes = [
        steps[: len(steps) - steps[::-1].index(EACH)]
        for steps in map(steps_of, paths)
        if EACH in steps[1:]
    ]
    longest = max(prefixes, key=len, default=[])
    for prefix in prefixes:
        if prefix != longest[: len(prefix)]:
            raise RefusedError(
                f"The mapping makes a row of each element of both {'.'.join(prefix)} and "
                f"{'.'.join(longest)}. Give one of them a position in place of the *."
            )
    return longest


def type_at(schema: pa.Schema, path: str) -> pa.DataType | None:
    """The type that the path leads to, or None if it leads nowhere."""
    type = pa.struct(schema)
    for step in steps_of(path):
        if pa.types.is_map(type) and step != EACH:
            type = type.item_type
        elif pa.types.is_struct(type) and (name := spelling(step, type.names)):
            type = type.field(name).type
        elif _is_list(type) and (step == EACH or step.isdecimal()):
            type = type.value_type
        else:
            return None
    return type


def root_of(schema: pa.Schema, path: str) -> str:
    """The top-level column that the path begins in."""
    return spelling(steps_of(path)[0], schema.names) or path


class Elements:
    """The rows that an Arrow table makes under `repeated_steps`."""

    def __init__(self, table: pa.Table, steps: Sequence[str]) -> None:
        self._table = table
        self.rows: Positions = np.arange(table.num_rows)
        """The table's row that each comes from."""
        self._stars: list[Positions] = []
        for end in (index for index, step in enumerate(steps) if step == EACH):
            arrays, positions = self._locate(steps[:end])
            lengths = _lengths(arrays)[positions]
            self.rows, *self._stars = (
                np.repeat(each, lengths) for each in (self.rows, *self._stars)
            )
            firsts = np.repeat(lengths.cumsum() - lengths, lengths)
            self._stars.append(np.arange(len(firsts)) - firsts)

    def column(self, path: str) -> pa.Array:
        values, positions = self._locate(steps_of(path))
        return values.take(pa.array(positions, mask=positions < 0))

    def _locate(self, steps: Sequence[str]) -> tuple[pa.Array, Positions]:
        """An array of values, and each row's position in it, which is -1 where it has none."""
        values = self._table[root_of(self._table.schema, steps[0])].combine_chunks()
        positions, stars = self.rows, iter(self._stars)
        for step in steps[1:]:
            if pa.types.is_map(values.type):
                key = pa.scalar(step).cast(values.type.key_type)
                values = compute.map_lookup(values, key, "last")
            elif pa.types.is_struct(values.type):
                name = spelling(step, values.type.names)
                values = values.flatten()[values.type.get_field_index(name)]
            else:
                index = next(stars) if step == EACH else int(step)
                lengths = _lengths(values)
                starts = lengths.cumsum() - lengths
                positions = np.where(index < lengths[positions], starts[positions] + index, -1)
                values = values.flatten()
        return values, positions


def _lengths(arrays: pa.Array) -> Positions:
    """With a 0 at the end, which the position -1 finds."""
    return np.append(compute.list_value_length(arrays).fill_null(0).to_numpy(), 0).astype(np.int64)


def _is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def spelling(step: str, names: Iterable[str]) -> str | None:
    alike = [name for name in names if name_key(name) == name_key(step)]
    return step if step in alike else next(iter(alike), None)
