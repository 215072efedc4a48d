"""What every gradient learner has: an actor, a critic, their targets and one optimiser."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sorl_data.bidding.network import Network
from sorl_data.bidding.state import ACTION_LIMIT
from sorl_data.learn.networks import Net, frozen_copy, q_of
from sorl_data.settings.learn import LearnSettings

# Chosen by hand: the share of the learning rate at which the cosine ends.
_FINAL_RATE = 0.05
# Actions drawn for each state, for the conservative terms of the loss.
SAMPLED_ACTIONS = 10


class Batch(NamedTuple):
    """`Transitions` as tensors. States are (batch, features); the rest are (batch, 1)."""

    state: Tensor
    action: Tensor
    behaviour_action: Tensor
    reward: Tensor
    next_state: Tensor
    done: Tensor
    held_return: Tensor
    spread: Tensor
    money: Tensor


class Learner(ABC):
    learns_q: ClassVar[bool] = True
    """Whether `critic` ends up as Q. If not, one is fitted afterwards, for exploration."""
    uses_replay: ClassVar[bool] = True

    def __init__(
        self,
        settings: LearnSettings,
        actor: Network | None,
        critic: Network | None,
        random: np.random.Generator,
    ) -> None:
        self.settings = settings
        self.random = random
        self.actor = self.new_net(1, actor)
        self.critic = self.new_net(3, critic if self.learns_q else None)
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        self.reference_actor = frozen_copy(self.actor)
        self.reference_critic = frozen_copy(self.critic)
        weights = [weight for net in self.trained_nets() for weight in net.weights]
        hidden = [weight for net in self.trained_nets() for weight in net.weights[1::2]]
        others = [weight for weight in weights if all(weight is not other for other in hidden)]
        self._optimiser = torch.optim.AdamW(others, weight_decay=0.0, fused=True)
        self._optimiser.add_param_group({"params": hidden, "weight_decay": settings.weight_decay})
        self._online = [*self.actor.weights, *self.critic.weights]
        self._targets = [*self.target_actor.weights, *self.target_critic.weights]

    def new_net(self, outputs: int, start: Network | None = None) -> Net:
        settings = self.settings
        return Net(outputs, settings.width, settings.state, self.random, start).to(settings.device)

    def trained_nets(self) -> list[Net]:
        return [self.actor, self.critic]

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Named terms, whose sum is minimised. Each must reach only the network it is meant for."""

    def update(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """One gradient step, `progress` of the way through training."""
        cosine = (1 + math.cos(math.pi * progress)) / 2
        for group in self._optimiser.param_groups:
            group["lr"] = self.settings.learning_rate * (_FINAL_RATE + (1 - _FINAL_RATE) * cosine)
        terms = self.losses(batch)
        self._optimiser.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        self._optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._targets, self._online, self.settings.soft_update)
        return terms

    def td_target(self, batch: Batch) -> Tensor:
        """r + γ · Qtarget(s′, μtarget(s′))"""
        next_action = self.target_actor(batch.next_state).clamp(-ACTION_LIMIT, ACTION_LIMIT)
        next_q = q_of(self.target_critic, batch.next_state)(next_action)
        return self.backed_up(batch, next_q)

    def backed_up(self, batch: Batch, next_value: Tensor) -> Tensor:
        return batch.reward + self.settings.discount * (1 - batch.done) * next_value

    def uniform_actions(self, batch: Batch) -> Tensor:
        """(batch, sampled actions), drawn evenly from the whole range."""
        shape = len(batch.state), SAMPLED_ACTIONS
        actions = (2 * self.random.random(shape, dtype=np.float32) - 1) * ACTION_LIMIT
        return torch.from_numpy(actions).to(batch.state.device)

    def normal_draws(self, batch: Batch) -> Tensor:
        """(batch, sampled actions), from the standard normal distribution."""
        shape = len(batch.state), SAMPLED_ACTIONS
        draws = self.random.standard_normal(shape, dtype=np.float32)
        return torch.from_numpy(draws).to(batch.state.device)
