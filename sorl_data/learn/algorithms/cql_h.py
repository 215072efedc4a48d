"""CQL(H) (Kumar et al.): Q is pushed down over the whole range of actions."""

from torch import Tensor

from sorl_data.learn.learner import Batch, Learner
from sorl_data.learn.losses import half_squared_error, policy_gradient, soft_maximum
from sorl_data.learn.networks import q_of


class CQLH(Learner):
    def penalised_actions(self, batch: Batch) -> Tensor:
        return self.uniform_actions(batch)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        q = q_of(self.critic, batch.state)
        return {
            "td": half_squared_error(q(batch.action), self.td_target(batch)),
            "logsumexp_q": self.settings.alpha_1 * soft_maximum(q(self.penalised_actions(batch))),
            "behaviour_q": -self.settings.alpha_2 * q(batch.behaviour_action).mean(),
            "actor": policy_gradient(q, self.actor(batch.state)),
        }
