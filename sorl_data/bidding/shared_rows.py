"""A column of curves in which many campaigns have the same one, each to its own scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sorl_data.support.arrays import Floats, Ints, NamedArrays

_INDEX, _SCALE = ".index", ".scale"


@dataclass(frozen=True)
class SharedRows:
    """Stands in for the array `distinct[index] * scale`, whose rows it gives on request."""

    distinct: Floats
    index: Ints
    scale: Floats | None = None

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), self.distinct.shape[1]

    def __getitem__(self, rows: Any) -> Floats:
        curves: Floats = self.distinct[self.index[rows]]
        return curves if self.scale is None else curves * self.scale[rows, None]


def joined(first: Any, second: Any) -> Any:
    """Two columns, one after the other. What either shares stays shared."""
    if not isinstance(first, SharedRows) and not isinstance(second, SharedRows):
        return np.concatenate([first, second])
    first, second = parts = [
        each if isinstance(each, SharedRows) else SharedRows(each, np.arange(len(each)))
        for each in (first, second)
    ]
    scales = [np.ones(len(each.index)) if each.scale is None else each.scale for each in parts]
    return SharedRows(
        np.concatenate([first.distinct, second.distinct]),
        np.concatenate([first.index, second.index + len(first.distinct)]),
        None if first.scale is None and second.scale is None else np.concatenate(scales),
    )


def to_stored(columns: dict[str, Any]) -> NamedArrays:
    arrays = dict(columns)
    for name, column in columns.items():
        if isinstance(column, SharedRows):
            arrays |= {name: column.distinct, name + _INDEX: column.index.astype(np.int32)}
            arrays |= {} if column.scale is None else {name + _SCALE: column.scale}
    return arrays


def from_stored(arrays: NamedArrays) -> dict[str, Any]:
    return {
        name: SharedRows(array, arrays[name + _INDEX], arrays.get(name + _SCALE))
        if name + _INDEX in arrays
        else array
        for name, array in arrays.items()
        if not name.endswith((_INDEX, _SCALE))
    }
