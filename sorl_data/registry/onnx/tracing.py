"""Records numpy code as ONNX nodes, so that the formulas of a decision exist only once.

A `Traced` stands in for an array. It carries an example value, from which numpy itself works out
the type of each result.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "absolute": "Abs",
    "power": "Pow",
    "floor": "Floor",
    "log": "Log",
    "exp": "Exp",
    "maximum": "Max",
    "minimum": "Min",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "bitwise_and": "And",
    "bitwise_or": "Or",
}
# What ONNX lacks in double precision. The second argument of fmax must not be NaN.
_COMPOSED: dict[str, Callable[..., Value]] = {
    "fmax": lambda a, b: where(a > b, a, b),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log(1 + np.exp(-abs(a - b))),
}


class Tape:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple[Any, ...], TensorProto] = {}

    def record(
        self, operator: str, inputs: Sequence[Value], example: Value, **attributes: Any
    ) -> "Traced":
        names, output = [self._name_of(value) for value in inputs], f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return Traced(self, output, np.asarray(example))

    def keep_only(self, outputs: Iterable[str]) -> None:
        """Drops the nodes and constants on which `outputs` do not depend."""
        needed = set(outputs)
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        self.nodes = [node for node in self.nodes if node.output[0] in needed]
        self.constants = {key: one for key, one in self.constants.items() if one.name in needed}

    def _name_of(self, value: Value) -> str:
        if isinstance(value, Traced):
            return value.name
        array = np.asarray(value)
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return self.constants[key].name


class Traced(NDArrayOperatorsMixin):
    def __init__(self, tape: Tape, name: str, example: NDArray[Any]) -> None:
        self.tape, self.name, self.example = tape, name, example
        self.shape = example.shape

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on a value. Use `where`.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value, **_out: Any) -> Any:
        """`out` is ignored, so traced code must use the result of an operation in place."""
        if ufunc.__name__ in _COMPOSED:
            return _COMPOSED[ufunc.__name__](*inputs)
        if method != "__call__" or ufunc.__name__ not in _OPERATORS:
            raise TypeError(f"np.{ufunc.__name__} has no ONNX operator here yet.")
        examples = [_example(value) for value in inputs]
        with np.errstate(all="ignore"):  # Only the type and the shape matter.
            result = ufunc(*examples)
        common = np.result_type(result, *examples)
        if ufunc is np.multiply and common == np.bool_:
            ufunc = np.bitwise_and
        operands = [cast(value, common) for value in inputs]
        # onnxruntime drops an Add of a constant that is zero in single precision, such as TINY.
        adds_floats = ufunc is np.add and common == np.float64
        operator = "Sum" if adds_floats else _OPERATORS[ufunc.__name__]
        return self.tape.record(operator, operands, result)

    def __getitem__(self, index: Value) -> "Traced":
        return gather(self, index)

    @property
    def T(self) -> "Traced":
        return self.tape.record("Transpose", [self], self.example.T)

    def transpose(self, *axes: int) -> "Traced":
        return self.tape.record("Transpose", [self], self.example.transpose(axes), perm=axes)

    def dot(self, matrix: NDArray[Any]) -> "Traced":
        return self.tape.record("MatMul", [self, cast(matrix, np.float64)], self.example @ matrix)

    def max(self, axis: int) -> "Traced":
        example = self.example.max(axis)
        return self.tape.record("ReduceMax", [self], example, axes=[axis], keepdims=0)

    def sum(self, axis: int) -> "Traced":
        return self.tape.record("ReduceSum", [self, [axis]], self.example.sum(axis), keepdims=0)

    def cumsum(self, axis: int) -> "Traced":
        return self.tape.record("CumSum", [self, axis], self.example.cumsum(axis))

    def take(self, index: Value, axis: int) -> "Traced":
        return gather(self, index, axis)

    def argmax(self, axis: int) -> "Traced":
        numbers, example = cast(self, np.float64), self.example.argmax(axis)
        return self.tape.record("ArgMax", [numbers], example, axis=axis, keepdims=0)

    def with_axis(self, axis: int) -> "Traced":
        return self.tape.record("Unsqueeze", [self, [axis]], np.expand_dims(self.example, axis))


def gather(values: Value, index: Value, axis: int = 0) -> Traced:
    example = np.take(_example(values), _example(index), axis)
    return _tape_of(values, index).record("Gather", [values, index], example, axis=axis)


def where(condition: Value, chosen: Value, otherwise: Value) -> Value:
    example = np.where(*map(_example, (condition, chosen, otherwise)))
    operands = [condition, cast(chosen, example.dtype), cast(otherwise, example.dtype)]
    return _tape_of(*operands).record("Where", operands, example)


def concatenate(parts: Sequence[Traced], axis: int) -> Traced:
    example = np.concatenate([part.example for part in parts], axis)
    return parts[0].tape.record("Concat", parts, example, axis=axis)


def _pick(entries: Traced, index: Traced | int) -> Traced:
    if isinstance(index, int):
        return entries[index]
    example = ARRAYS.pick(entries.example, index.example)[None]
    return entries.tape.record("GatherElements", [entries, index.with_axis(0)], example, axis=0)[0]


def _look_up(table: Value, index: Traced) -> Traced:
    if index.example.ndim == 1:
        return _look_up(table, index.with_axis(0))[0]
    operands = [table.T, cast(index, np.int64)]
    return index.tape.record("GatherElements", operands, np.zeros(index.shape), axis=0)


def _mix(matrix: NDArray[Any], value: Traced) -> Traced:
    return value.T.dot(matrix.T).T


def _table(columns: Sequence[Traced], like: Traced) -> Traced:
    example = ARRAYS.table([column.example for column in columns], like.example)
    return like.tape.record("Concat", [column.with_axis(1) for column in columns], example, axis=1)


def _example(value: Value) -> Value:
    return value.example if isinstance(value, Traced) else value


def _tape_of(*values: Value) -> Tape:
    return next(value.tape for value in values if isinstance(value, Traced))


def cast(value: Value, dtype: DTypeLike) -> Value:
    if not isinstance(value, Traced):
        return np.asarray(value, dtype)
    if value.example.dtype == dtype:
        return value
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return value.tape.record("Cast", [value], value.example.astype(dtype), to=kind)


GRAPH = Arithmetic(
    log=np.log,
    exp=np.exp,
    maximum=np.maximum,
    minimum=np.minimum,
    clip=ARRAYS.clip,
    where=where,
    may_hold=lambda _: True,
    pick=_pick,
    look_up=_look_up,
    running_sum=lambda entries: entries.cumsum(0),
    mix=_mix,
    for_every_row=ARRAYS.for_every_row,
    table=_table,
)
