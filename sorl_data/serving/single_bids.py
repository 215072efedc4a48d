"""`Policy.bids` for one auction at a time, in plain Python, where numpy's overhead would rule."""

import math
from bisect import bisect_left
from collections.abc import Mapping

from sorl_data.serving.decisions import Decision
from sorl_data.serving.policy import Policy
from sorl_data.support.arrays import TINY


class SingleBids:
    """The bids of one decision. Its arguments are not checked."""

    def __init__(self, policy: Policy, decision: Decision) -> None:
        self._identity = policy.policy_id, policy.caps
        self._multiplier, self._max_bid = decision.multiplier, float(decision.max_bid)
        shading = policy.model.shading
        self._table = table = shading.table_of(decision.campaign_id) if shading else None
        if shading and table:
            self._columns, levels = shading.segments
            self._segments = {level: number for number, level in enumerate(levels)}
            self._edges: list[float] = table.value_edges.tolist()
            self._start, self._step = float(table.log_start), float(table.log_step)
            self._last_point = table.choice.shape[2] - 1

    def is_of(self, policy: Policy) -> bool:
        """Whether `policy` is the one that decided, though it may have been loaded again."""
        return (policy.policy_id, policy.caps) == self._identity

    def bid(
        self, value: float, first_price: bool, floor: float, context: Mapping[str, object] | None
    ) -> float:
        bid = worth = self._multiplier * value
        if first_price and (table := self._table):
            segment = len(self._segments)
            if context:
                level = tuple([str(context[name]) for name in self._columns if name in context])
                segment = self._segments.get(level, segment)
            position = (math.log(max(worth, TINY)) - self._start) / self._step
            point = int(min(max(position, 0.0), self._last_point))
            chosen = table.choice.item(segment, bisect_left(self._edges, value), point)
            bid = min(max(table.prices.item(chosen), floor), worth)
        return min(bid, self._max_bid)
