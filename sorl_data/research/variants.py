"""Policies that differ from a good one at random, for testing how well they can be told apart."""

import numpy as np

from sorl_data.bidding.network import Network
from sorl_data.serving.model import Model
from sorl_data.simulation.fresh_days import FreshDays
from sorl_data.support.arrays import Floats

_MAX_FEATURES = 3
_MIN_SCATTER = 1e-3


class Variants:
    """A change is a weight for each standardised feature, then one for a constant."""

    def __init__(self, fresh: FreshDays, model: Model, random: np.random.Generator) -> None:
        self._actor, self._random = model.actor.as_network(), random
        features = fresh.states(model)
        self._mean, scatter = features.mean(axis=0), features.std(axis=0)
        self._scale = (scatter > _MIN_SCATTER) / np.maximum(scatter, _MIN_SCATTER)

    def random_change(self) -> Floats:
        """Of length one, in a few features: so it moves the log multiplier by about one."""
        choices = np.flatnonzero(np.append(self._scale, 1))
        count = self._random.integers(1, _MAX_FEATURES + 1)
        change = np.zeros(len(self._scale) + 1)
        change[self._random.choice(choices, count, replace=False)] = self._random.normal(size=count)
        return change / np.linalg.norm(change)

    def actor(self, change: Floats) -> Network:
        weights = change[:-1] * self._scale
        return self._actor._replace(
            linear=self._actor.linear + weights[:, None],
            bias_3=self._actor.bias_3 + change[-1] - weights @ self._mean,
        )
