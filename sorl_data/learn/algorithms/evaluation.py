"""Learns the critic of an actor that is held still."""

from torch import Tensor

from sorl_data.learn.learner import Batch, Learner
from sorl_data.learn.losses import half_squared_error
from sorl_data.learn.networks import Net, q_of


class Evaluation(Learner):
    def trained_nets(self) -> list[Net]:
        return [self.critic]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        q = q_of(self.critic, batch.state)
        return {"td": half_squared_error(q(batch.action), self.td_target(batch))}
