"""The actor and the critic as numpy runs them. Training holds the same shapes in torch."""

from typing import NamedTuple

import numpy as np

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.features import FEATURES, columns_of
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State
from sorl_data.support.arrays import Floats, NamedArrays, clip

MIN_CURVATURE = 0.02
"""Keeps the critic's parabola from going flat. Chosen by hand on the simulated market."""

PEAK = 1
"""The output of a critic that is the action with the greatest Q."""

_FIRST_LAYERS, _LAST_LAYERS = ("linear", "weight_1"), ("linear", "weight_3", "bias_3")


class Network(NamedTuple):
    """Two hidden layers, beside a linear path from the state to the output.

    It reads all of `FEATURES`. One with a single output is an `Actor`.
    """

    linear: Floats
    weight_1: Floats
    bias_1: Floats
    weight_2: Floats
    bias_2: Floats
    weight_3: Floats
    bias_3: Floats

    def __call__(self, features: Floats) -> Floats:
        hidden = features
        for weight, bias in ((self.weight_1, self.bias_1), (self.weight_2, self.bias_2)):
            hidden = hidden.dot(weight)
            hidden += bias
            hidden = np.maximum(hidden, 0.0, out=hidden)
        output: Floats = hidden.dot(self.weight_3) + self.bias_3 + features.dot(self.linear)
        return output

    def act(self, state: State, profiles: Profiles, ops: Arithmetic = ARRAYS) -> Value:
        return ops.pick(self(state.features).T, 0)

    def as_network(self) -> "Network":
        return self

    def over_planner(self, output: int = 0) -> "Network":
        """For a network whose `output` is an action over the even pacer's multiplier."""
        linear = self.linear.copy()
        linear[FEATURES.index("resolver"), output] -= 1
        return self._replace(linear=linear)

    def from_earlier_planner(self, output: int = 0) -> "Network":
        """`over_planner`, for formats 1 and 2. What it learnt against their planner counts half.

        Today's planner does a part of that itself, and the whole would be done twice.
        """
        row, share = FEATURES.index("resolver"), np.ones(len(self.bias_3))
        if self.linear[row].any() or self.weight_1[row].any():
            share[output] = 0.5
        moved = self.over_planner(output)
        return moved._replace(**{name: getattr(moved, name) * share for name in _LAST_LAYERS})

    def to_arrays(self, features: tuple[str, ...]) -> NamedArrays:
        """The weights, with first layers that have a row for each of `features`."""
        arrays, rows = self._asdict(), columns_of(features)
        if any(np.delete(arrays[name], rows, axis=0).any() for name in _FIRST_LAYERS):
            raise ValueError("The network reads a feature that is not among those to be stored.")
        return arrays | {name: arrays[name][rows] for name in _FIRST_LAYERS}

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, features: tuple[str, ...]) -> "Network":
        """The same function of the state: features that it did not know get zero weights."""
        padded = {name: np.zeros((len(FEATURES), arrays[name].shape[1])) for name in _FIRST_LAYERS}
        for name, weights in padded.items():
            weights[columns_of(features)] = arrays[name]
        return cls(**arrays | padded)


def advantages(critic: Network, features: Floats, actions: Floats) -> Floats:
    """Q less its peak, at (rows, any number of) actions.

    The critic's outputs are a parabola's greatest Q, the action there and its raw curvature.
    """
    outputs = clip(critic(features), -1e50, 1e50).T
    curvature = np.logaddexp(0.0, outputs[2]) + MIN_CURVATURE
    distance = actions.T - outputs[PEAK]
    q_values: Floats = -0.5 * curvature * distance * distance
    return q_values.T


def linear_actor(bias: float = 0.0, **weights: float) -> Network:
    """The actor whose action is `bias` plus these features, each times its weight."""
    linear = np.zeros((len(FEATURES), 1))
    for name, weight in weights.items():
        linear[FEATURES.index(name)] = weight
    one = np.zeros((1, 1))
    return Network(linear, 0 * linear, one[0], one, one[0], one, np.array([bias]))
