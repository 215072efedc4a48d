"""The actor and the critic as numpy runs them. Training holds the same shapes in torch."""

from typing import NamedTuple

import numpy as np

from sorl_data.core.arrays import Floats, clip

MIN_CURVATURE = 0.02


class Network(NamedTuple):
    """Two hidden layers, beside a linear path from the state to the output."""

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


def advantages(critic: Network, features: Floats, actions: Floats) -> Floats:
    """Q less its peak, at (rows, any number of) actions.

    The critic's outputs are the height, the place and the raw curvature of a parabola.
    """
    outputs = clip(critic(features), -1e50, 1e50).T
    curvature = np.logaddexp(0.0, outputs[2]) + MIN_CURVATURE
    distance = actions.T - outputs[1]
    q_values: Floats = -0.5 * curvature * distance * distance
    return q_values.T
