"""V-CQL: conservative Q-learning that keeps the last critic's shape (Mou et al., 2022)."""

from torch import Tensor

from sorl_data.learn.learner import Batch, Learner
from sorl_data.learn.losses import (
    half_squared_error,
    policy_gradient,
    shape_divergence,
    soft_maximum,
)
from sorl_data.learn.networks import q_of


class VCQL(Learner):
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        q = q_of(self.critic, batch.state)
        sampled = self.uniform_actions(batch)
        q_sampled = q(sampled)
        reference_sampled = q_of(self.reference_critic, batch.state)(sampled)
        return {
            "td": half_squared_error(q(batch.action), self.td_target(batch)),
            "logsumexp_q": settings.alpha_1 * soft_maximum(q_sampled),
            "behaviour_q": -settings.alpha_2 * q(batch.behaviour_action).mean(),
            "kl_penalty": settings.beta * shape_divergence(q_sampled, reference_sampled),
            "actor": policy_gradient(q, self.actor(batch.state)),
        }
