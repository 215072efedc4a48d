"""The user's guard rails: caps on the bid, on the multiplier, and on its change in one step.

The formulas run on arrays, on plain numbers and into the ONNX graph: see `bidding.arithmetic`.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.support.arrays import TINY

# A draw in less than this share of its zone teaches next to nothing, and its density is huge.
# Chosen by hand.
_MIN_SHARE_OF_ZONE = 0.1


class Choice(NamedTuple):
    """A step's multiplier, before and after its exploring draw."""

    planned: Value
    multiplier: Value
    density: Value
    """Of the draw, per unit of multiplier. 0 where nothing was drawn."""


class Caps(NamedTuple):
    """Each cap is infinite where there is none."""

    max_bid: Value = math.inf
    max_multiplier: Value = math.inf
    max_change: Value = math.inf
    """As a share of the last step's multiplier, up or down."""

    @classmethod
    def of_manifest(cls, manifest: Mapping[str, Any]) -> "Caps":
        return cls(**manifest.get("caps", {}))

    def to_manifest(self) -> dict[str, Any]:
        """A manifest's entries."""
        caps = {name: cap for name, cap in self._asdict().items() if cap < math.inf}
        return {"caps": caps} if caps else {}

    def tightened(self, other: "Caps", ops: Arithmetic) -> "Caps":
        return Caps(*map(ops.minimum, self, other))

    def bounds(self, last_multiplier: Value, ops: Arithmetic) -> tuple[Value, Value]:
        """The least and the greatest multiplier. A `last_multiplier` of 0 stands for none."""
        last = ops.maximum(last_multiplier, TINY)
        change = ops.where(last_multiplier > 0, self.max_change, math.inf)
        high = ops.minimum(last * (1 + change), self.max_multiplier)
        return ops.minimum(last * ops.maximum(1 - change, 0.0), high), high


def within(choice: Choice, zone: float, low: Value, high: Value, ops: Arithmetic) -> Choice:
    """Keeps a choice between two multipliers, with a density that describes what is sent.

    Clipping a draw would pile its chance on the bound. So the plan is clipped, and the whole zone
    is narrowed around it until it fits. Where too little room is left, nothing is drawn. Neither
    depends on the random number, so the draws that remain are a fair sample.
    """
    planned = ops.clip(choice.planned, low, high)
    positive = ops.maximum(planned, TINY)
    room = ops.minimum(high / positive, positive / ops.maximum(low, TINY))
    share = ops.minimum(ops.log(ops.maximum(room, 1.0)) / max(zone, TINY), 1.0)
    draws = (choice.density > 0) & (share >= _MIN_SHARE_OF_ZONE)
    share = ops.maximum(share, _MIN_SHARE_OF_ZONE)
    factor = ops.maximum(choice.multiplier, TINY) / ops.maximum(choice.planned, TINY)
    narrowed = ops.where(share < 1.0, positive * factor**share, choice.multiplier)
    density = choice.density * (choice.multiplier / ops.maximum(narrowed * share, TINY))
    return Choice(
        planned,
        ops.where(draws, ops.clip(narrowed, low, high), planned),
        ops.where(draws, density, 0.0),
    )
