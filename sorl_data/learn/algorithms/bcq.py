"""BCQ (Fujimoto et al.): the best of a few likely actions, each nudged a little.

An action is one number, so a conditional normal distribution does the work of the paper's VAE. Q
is a parabola, so the best nudge is known and needs no network. Serving runs one network, so the
actor is taught BCQ's choice.
"""

from functools import cached_property

import torch
from torch import Tensor

from sorl_data.learn.learner import Batch, Learner
from sorl_data.learn.losses import half_squared_error
from sorl_data.learn.networks import Net, Parabola, q_of

_MAX_NUDGE = 0.075
_LOG_DEVIATION_RANGE = (-4.0, 2.0)


class BCQ(Learner):
    @cached_property
    def likely_action(self) -> Net:
        return self.new_net(1, self.actor.export())

    @cached_property
    def log_deviation(self) -> Net:
        """Of the data's actions about `likely_action`, in spreads."""
        return self.new_net(1)

    def trained_nets(self) -> list[Net]:
        return [self.actor, self.critic, self.likely_action, self.log_deviation]

    def behaviour(self, state: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        deviation = spread * self.log_deviation(state).clamp(*_LOG_DEVIATION_RANGE).exp()
        return self.likely_action(state), deviation

    @torch.no_grad()
    def choose(self, q: Parabola, mean: Tensor, deviation: Tensor, batch: Batch) -> Tensor:
        drawn = mean + deviation * self.normal_draws(batch)
        nudged = drawn + (q.peak - drawn).clamp(-_MAX_NUDGE, _MAX_NUDGE)
        return nudged.gather(1, q(nudged).argmax(dim=1, keepdim=True))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            next_q = q_of(self.target_critic, batch.next_state)
            next_action = self.choose(
                next_q, *self.behaviour(batch.next_state, batch.spread), batch
            )
        q = q_of(self.critic, batch.state)
        mean, deviation = self.behaviour(batch.state, batch.spread)
        surprise = 0.5 * ((batch.action - mean) / deviation).square() + deviation.log()
        choice = self.choose(q, mean, deviation, batch)
        return {
            "td": half_squared_error(q(batch.action), self.backed_up(batch, next_q(next_action))),
            "behaviour": surprise.mean(),
            "actor": half_squared_error(self.actor(batch.state), choice),
        }
