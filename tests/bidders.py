"""Bidders for simulated markets that need no training."""

import numpy as np

from sorl_data.market import FixedMultiplier


class Jittered(FixedMultiplier):
    """Explores at random around its multipliers, and records that it did."""

    def __init__(self, multipliers):
        super().__init__(multipliers)
        self.random = np.random.default_rng(0)

    def decide(self, **request):
        planned = super().decide(**request)
        drawn = planned._replace(
            multiplier=planned.multiplier * np.exp(self.random.normal(0, 0.15))
        )
        record = drawn.to_record() | {"planned_multiplier": planned.multiplier, "density": 1.0}
        return type("Decision", (), {**drawn._asdict(), "to_record": lambda _: record})()
