"""The actor and the critic in torch, with the shapes that `sorl_data.serving` runs."""

import copy
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.network import MIN_CURVATURE, Network

_PAPER_FEATURES = ("money_left", "time_left", "money_spent")
Module = TypeVar("Module", bound=nn.Module)


class Net(nn.Module):
    """Starts as the function `start`, or as zero, and sees only the features of its `state`."""

    seen: Tensor

    def __init__(
        self,
        outputs: int,
        width: int,
        state: str,
        random: np.random.Generator,
        start: Network | None = None,
    ) -> None:
        super().__init__()
        inputs = len(FEATURES)
        fresh = Network(
            linear=np.zeros((inputs, outputs)),
            weight_1=random.normal(0, inputs**-0.5, (inputs, width)),
            bias_1=np.zeros(width),
            weight_2=random.normal(0, width**-0.5, (width, width)),
            bias_2=np.zeros(width),
            weight_3=np.zeros((width, outputs)),
            bias_3=np.zeros(outputs),
        )
        if start is not None and len(start.bias_1) == width and start.weight_3.any():
            fresh = start
        elif start is not None:
            fresh = fresh._replace(linear=start.linear, bias_3=start.bias_3)
        self.weights = nn.ParameterList(torch.tensor(array, dtype=torch.float32) for array in fresh)
        self._weights = tuple(self.weights)
        seen = [state != "paper" or name in _PAPER_FEATURES for name in FEATURES]
        self.register_buffer("seen", torch.tensor(seen, dtype=torch.float32))

    def forward(self, state: Tensor) -> Tensor:
        linear, weight_1, bias_1, weight_2, bias_2, weight_3, bias_3 = self._weights
        state = state * self.seen
        hidden = torch.addmm(bias_1, state, weight_1).relu_()
        hidden = torch.addmm(bias_2, hidden, weight_2).relu_()
        return torch.addmm(torch.addmm(bias_3, state, linear), hidden, weight_3)

    def export(self) -> Network:
        network = Network(*(weight.detach().cpu().double().numpy() for weight in self._weights))
        seen = self.seen.cpu().numpy()[:, None]
        return network._replace(linear=network.linear * seen, weight_1=network.weight_1 * seen)


class Parabola(NamedTuple):
    """Q of a batch of states, as a function of the action. Each field is (batch, 1)."""

    max_q: Tensor
    peak: Tensor
    curvature: Tensor

    def __call__(self, actions: Tensor) -> Tensor:
        """Q at (batch, any number of) actions."""
        return self.max_q - 0.5 * self.curvature * (actions - self.peak).square()

    def detach(self) -> "Parabola":
        return Parabola(*(field.detach() for field in self))


def q_of(critic: Net, state: Tensor) -> Parabola:
    max_q, peak, raw_curvature = critic(state).split(1, dim=1)
    return Parabola(max_q, peak, nn.functional.softplus(raw_curvature) + MIN_CURVATURE)


def frozen_copy(module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)
