"""Declares a graph's inputs, and turns it with its traced outputs into an ONNX file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto, helper

from sorl_data.registry.onnx.tracing import Tape, Traced

INTERFACE_VERSION = 2
"""Of the inputs and outputs. A further output does not change it."""

# Old enough for any runtime since 2022.
_IR_VERSION, _OPSETS = 8, {"": 17, "ai.onnx.ml": 3}


class Inputs(dict[str, Traced]):
    """A new graph's inputs, from an example row of each."""

    def __init__(self, examples: Mapping[str, NDArray[Any]]) -> None:
        self.tape = Tape()
        super().__init__({name: Traced(self.tape, name, row) for name, row in examples.items()})


def position_in(texts: Sequence[str], text: Traced) -> Traced:
    """Where each row's text is among `texts`, or one past the last."""
    return text.tape.record(
        "LabelEncoder",
        [text],
        np.zeros(1, np.int64),
        domain="ai.onnx.ml",
        keys_strings=texts,
        values_int64s=range(len(texts)),
        default_int64=len(texts),
    )


def serialise(inputs: Inputs, outputs: Mapping[str, Traced], metadata: dict[str, str]) -> bytes:
    tape = inputs.tape
    tape.keep_only(output.name for output in outputs.values())
    copies = [helper.make_node("Identity", [outputs[name].name], [name]) for name in outputs]
    graph = helper.make_graph(
        tape.nodes + copies,
        metadata["policy_id"],
        [_declared(name, value) for name, value in inputs.items()],
        [_declared(name, value) for name, value in outputs.items()],
        list(tape.constants.values()),
    )
    model = helper.make_model(
        graph,
        producer_name="sorl-data",
        ir_version=_IR_VERSION,
        model_version=INTERFACE_VERSION,
        opset_imports=[helper.make_opsetid(*item) for item in _OPSETS.items()],
    )
    helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())


def _declared(name: str, value: Traced) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(value.example.dtype)
    return helper.make_tensor_value_info(name, kind, ["batch", *value.shape[1:]])
