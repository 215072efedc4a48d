"""`Policy.bids` as a graph, for a policy that shades. A row is one auction."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.arithmetic import Value
from sorl_data.bidding.shading import Segments, Shading
from sorl_data.registry.onnx.files import Inputs, position_in, serialise
from sorl_data.registry.onnx.tracing import GRAPH, Traced, cast, gather, where
from sorl_data.serving.requests import MAX_INPUT
from sorl_data.support.arrays import TINY


def bids_to_onnx(policy_id: str, shading: Shading) -> bytes:
    text = np.array([""], dtype=object)
    examples: dict[str, NDArray[Any]] = {
        "campaign_id": text,
        **dict.fromkeys(("multiplier", "bid_cap", "value", "floor"), np.ones(1)),
        "first_price": np.ones(1, bool),
        **dict.fromkeys(shading.segments.columns, text),
    }
    inputs = Inputs(examples)
    metadata = {"policy_id": policy_id, "context_columns": ",".join(shading.segments.columns)}
    return serialise(inputs, _bids(shading, inputs), metadata)


def _bids(shading: Shading, given: Inputs) -> dict[str, Traced]:
    # A graph cannot raise. Bad input is flagged, and bids nothing.
    valid = given["bid_cap"] >= 0.0
    for name in ("multiplier", "value"):
        valid = valid & (given[name] >= 0.0) & (given[name] < MAX_INPUT)
    value: Value = where(valid, given["value"], 0.0)
    bid = worth = where(valid, given["multiplier"], 0.0) * value
    if shading.campaigns:
        row = position_in(shading.campaigns, given["campaign_id"])
        shades = given["first_price"] & (row < len(shading.campaigns))
        row = where(shades, row, 0)
        price = _price(shading, row, _segment(shading.segments, given), worth, value)
        floor: Value = given["floor"]
        bid = where(shades, GRAPH.minimum(np.fmax(floor, price), worth), worth)
    return {"bid": where(valid, GRAPH.minimum(bid, given["bid_cap"]), 0.0), "valid": valid}


def _segment(segments: Segments, given: Inputs) -> Value:
    """`Segments.of`, as one look-up in its grid."""
    if not segments.levels:
        return 0
    (texts, grid), cell = segments.grid(), 0
    for own, name in zip(texts, segments.columns, strict=True):
        cell = cell * (len(own) + 1) + position_in(own, given[name])
    return gather(grid.ravel(), cell)


def _price(shading: Shading, row: Value, segment: Value, worth: Value, value: Value) -> Value:
    """The lookup of `ShadingTable.bids`, for rows of any campaigns."""
    tables = shading.tables
    _, segments, bands, points = tables.choice.shape
    band = sum(where(value > gather(edge, row), 1, 0) for edge in tables.value_edges.T)
    start, step = gather(tables.log_start, row), gather(tables.log_step, row)
    position = (GRAPH.log(GRAPH.maximum(worth, TINY)) - start) / step
    point = cast(GRAPH.clip(position, 0.0, points - 1.0), np.int64)
    cell = ((row * segments + segment) * bands + band) * points + point
    chosen = cast(gather(tables.choice.ravel(), cell), np.int64)
    return gather(tables.prices.ravel(), row * tables.prices.shape[1] + chosen)
