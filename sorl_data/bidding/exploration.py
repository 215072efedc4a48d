"""SER: safe and efficient exploration (Mou et al., NeurIPS 2022).

A draw shifts the log multiplier by at most ξ. The zone is cut into equal cells; a cell is picked
with weight Normal(shift; 0, σ²) · exp(Q / λ), then a point uniformly inside it. So the density
of the draw is known exactly.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.support.arrays import Floats, clip

_WORD = 2**64 - 1


@dataclass(frozen=True)
class Exploration:
    zone: float
    """ξ, the largest shift of the log multiplier."""
    sigma: float
    temperature: float
    """λ. The smaller it is, the more the draws follow the critic."""
    cells: int
    first_step: int
    last_step: int

    def covers(self, step: Value) -> Value:
        return (self.zone > 0) & (self.first_step <= step) & (step <= self.last_step)

    @cached_property
    def shifts(self) -> Floats:
        """The middle of each cell."""
        return self.zone * ((2 * np.arange(self.cells) + 1) / self.cells - 1)

    @cached_property
    def _log_normal(self) -> Floats:
        return -0.5 * (self.shifts / self.sigma) ** 2

    def draw(
        self, q_values: Floats, uniform: Floats, ops: Arithmetic = ARRAYS
    ) -> tuple[Floats, Floats]:
        """A shift for each row and its density, from Q at `shifts` and a number in [0, 1)."""
        by_cell = clip(q_values.T, -1e200, 1e200)
        gaps = by_cell - by_cell.max(axis=0)
        logits = gaps * (1 / self.temperature) + ops.for_every_row(self._log_normal)
        weights = np.exp(logits - logits.max(axis=0))
        upper = ops.running_sum(weights)
        total = upper[self.cells - 1]
        point = uniform * total
        cell = (upper > point).argmax(axis=0)
        weight = ops.pick(weights, cell)
        inside = ops.clip(1 - (ops.pick(upper, cell) - point) / weight, 0.0, 1.0)
        width = 2 * self.zone / self.cells
        shift = ops.minimum((inside + cell) * width - self.zone, self.zone)
        return shift, weight / (total * width)


def campaign_seed(policy_id: str, campaign_id: str) -> int:
    key = f"{policy_id}|{campaign_id}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(key).digest()[:8])


def seeded_uniform(seed: Value, epoch_day: Value, step: int) -> Value:
    """The number behind one decision's draw: the same on every replica, and ever after.

    It is output number `epoch_day` × 2¹⁶ + `step` of SplitMix64 (Steele, Lea and Flood, 2014) from
    the campaign's seed. It takes Python integers, or arrays of uint64.
    """
    mixed = (seed + ((epoch_day << 16) + step) * 0x9E3779B97F4A7C15) & _WORD
    mixed = ((mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9) & _WORD
    mixed = ((mixed ^ (mixed >> 27)) * 0x94D049BB133111EB) & _WORD
    return ((mixed ^ (mixed >> 31)) >> 11) / 2**53
