"""Measures how far a campaign's values and prices swing within a day, and then come back."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sorl_data.bidding.expectation import PRICE_NOISE
from sorl_data.support.arrays import TINY, Floats, NamedArrays

_STRETCHES = 8
# The belief expects this much of any campaign. A stretch with fewer auctions shows nothing.
_EXPECTED_SWING, _FEW_AUCTIONS = 0.01, 20


class Swings(NamedTuple):
    """Arrays are (value and price, episodes, stretches of the day)."""

    level: Floats
    """The log of the stretch's mean over its day's."""
    noise: Floats
    """The variance that it would have by chance."""
    seen: Floats

    @classmethod
    def in_days(
        cls,
        volume: Floats,
        value: Floats,
        priced: Floats,
        price: Floats,
        auctions: Floats,
        variance: Floats,
    ) -> "Swings":
        """From `DaySummaries.curves`, and each day's auctions and `value_variance`."""
        starts = np.unique(np.arange(_STRETCHES) * volume.shape[1] // _STRETCHES)
        sums, shares = (
            np.array(
                [
                    np.add.reduceat(each * (volume > 0), starts, axis=1, dtype=np.float64)
                    for each in pair
                ]
            )
            for pair in ((value, price), (volume, priced))
        )
        whole_day = (sums.sum(axis=2, keepdims=True) + TINY) / (
            shares.sum(axis=2, keepdims=True) + TINY
        )
        counts, chance = (
            shares * auctions[:, None],
            np.array([variance, 0 * variance + PRICE_NOISE]),
        )
        seen = (counts >= _FEW_AUCTIONS) & (sums > 0)
        level = np.log((sums + TINY) / (shares + TINY) / whole_day)
        return cls(level * seen, chance[..., None] / (counts + TINY) * seen, seen * 1.0)

    def of(self, weights: csr_array) -> NamedArrays:
        """The profiles' fields, for each row of `weights` over the episodes."""
        found = {}
        for name, level, noise, seen in zip(("value_swing", "price_swing"), *self, strict=True):
            total = weights @ seen + TINY
            # A stretch's usual level is itself taken from these days, which uses up some of them.
            freedom = total - weights.power(2) @ seen / total
            squares = weights @ level**2 - (weights @ level) ** 2 / total
            excess = (squares - weights @ noise * freedom / total).sum(axis=1)
            found[name] = np.maximum(excess / (freedom.sum(axis=1) + 0.1) - _EXPECTED_SWING, 0.0)
        return found
