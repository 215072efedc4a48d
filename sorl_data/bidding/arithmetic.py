"""Lets each formula of a decision be written once and run in three ways.

With `ARRAYS` a value has an entry for each row. With `NUMBERS` it is a plain float, since on one
row a numpy call costs twenty times its arithmetic. With a third, the export records the formulas
as an ONNX graph. So a formula may use operators and these functions, and may branch on a value only
through `may_hold`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from sorl_data.support.arrays import Floats, clip

Value = Any
"""A float, an array whose last axis is the rows, or a node of a graph."""


@dataclass(frozen=True, slots=True)
class Arithmetic:
    log: Callable[[Value], Value]
    exp: Callable[[Value], Value]
    maximum: Callable[[Value, Value], Value]
    minimum: Callable[[Value, Value], Value]
    clip: Callable[[Value, Value, Value], Value]
    where: Callable[[Value, Value, Value], Value]
    may_hold: Callable[[Value], bool]
    """False if a condition holds in no row, so that work can be skipped. A graph says True."""
    pick: Callable[[Value, Value], Value]
    """From (entries, rows), each row's entry at that row's index."""
    look_up: Callable[[Floats, Value], Value]
    """From (rows, entries), each row's entries at (any number, rows) whole numbers."""
    running_sum: Callable[[Value], Value]
    """Along the entries of (entries, rows)."""
    mix: Callable[[Floats, Value], Value]
    """A matrix times a value, along that one's first axis."""
    for_every_row: Callable[[Floats], Value]
    """A vector, shaped to combine with a value into (entries, rows)."""
    table: Callable[[Sequence[Value], Value], Value]
    """(rows, columns), with as many rows as the second argument."""


def _pick(entries: Floats, index: Value) -> Value:
    return entries[index, np.arange(len(index))] if np.ndim(index) else entries[index]


def _look_up(table: Floats, index: Value) -> Value:
    index = np.asarray(index, np.intp)
    return table.take(
        index if table.ndim == 1 else index + np.arange(0, table.size, table.shape[1])
    )


def _running_sum(entries: Floats) -> Floats:
    """np.cumsum, which along the first axis is ten times slower than this loop."""
    sums = entries.copy()
    for earlier, later in pairwise(sums):
        later += earlier
    return sums


def _mix(matrix: Floats, value: Floats) -> Floats:
    mixed: Floats = matrix.dot(value.reshape(len(value), -1))
    return mixed.reshape(len(matrix), *value.shape[1:])


def _table(columns: Sequence[Value], like: Floats) -> Floats:
    table = np.empty((len(columns), len(like)))
    for index, column in enumerate(columns):
        table[index] = column
    return np.ascontiguousarray(table.T)


ARRAYS = Arithmetic(
    log=np.log,
    exp=np.exp,
    maximum=np.maximum,
    minimum=np.minimum,
    clip=clip,
    where=np.where,
    may_hold=lambda condition: bool(np.any(condition)),
    pick=_pick,
    look_up=_look_up,
    running_sum=_running_sum,
    mix=_mix,
    for_every_row=lambda vector: vector[:, None],
    table=_table,
)

NUMBERS = Arithmetic(
    log=math.log,
    exp=math.exp,
    maximum=lambda a, b: a if a > b else b,
    minimum=lambda a, b: a if a < b else b,
    clip=lambda value, low, high: low if value < low else high if value > high else value,
    where=lambda condition, a, b: a if condition else b,
    may_hold=bool,
    pick=np.ndarray.item,
    look_up=_look_up,
    running_sum=np.add.accumulate,
    mix=_mix,
    for_every_row=lambda vector: vector,
    table=lambda columns, _: np.array(columns),
)
