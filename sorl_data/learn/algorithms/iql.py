"""IQL (Kostrikov et al.): Q is only ever asked about actions that are in the data."""

from functools import cached_property

import torch
from torch import Tensor

from sorl_data.learn.learner import Batch, Learner
from sorl_data.learn.losses import half_squared_error
from sorl_data.learn.networks import Net, q_of

_EXPECTILE = 0.7
_INVERSE_TEMPERATURE = 30.0
_MAX_WEIGHT = 100.0


class IQL(Learner):
    @cached_property
    def value(self) -> Net:
        """V, which starts as the max_q of the critic's parabola."""
        critic = self.critic.export()
        heights = {
            name: getattr(critic, name)[..., :1] for name in ("linear", "weight_3", "bias_3")
        }
        return self.new_net(1, critic._replace(**heights))

    def trained_nets(self) -> list[Net]:
        return [self.actor, self.critic, self.value]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            target = self.backed_up(batch, self.value(batch.next_state))
        advantage = q_of(self.target_critic, batch.state)(batch.action) - self.value(batch.state)
        side = torch.where(advantage > 0, _EXPECTILE, 1 - _EXPECTILE)
        weight = (_INVERSE_TEMPERATURE * advantage.detach()).exp().clamp(max=_MAX_WEIGHT)
        miss = (self.actor(batch.state) - batch.action) / batch.spread
        return {
            "td": half_squared_error(q_of(self.critic, batch.state)(batch.action), target),
            "value": (side * advantage.square()).mean(),
            "actor": (weight * miss.square()).mean(),
        }
