"""V-CQL's terms on numbers that can be worked out on paper."""

import math

import numpy as np
import pytest
import torch

from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.network import MIN_CURVATURE, advantages, linear_actor
from sorl_data.learn.algorithms.vcql import VCQL
from sorl_data.learn.learner import Batch
from sorl_data.learn.networks import Net, q_of
from sorl_data.settings.learn import LearnSettings


def parabola(max_q, peak, curvature):
    raw = math.log(math.expm1(curvature - MIN_CURVATURE))
    actor = linear_actor()
    return actor._replace(linear=np.zeros((len(FEATURES), 3)), bias_3=np.array([max_q, peak, raw]))


def column(*numbers):
    return torch.tensor(numbers, dtype=torch.float32)[:, None]


@pytest.fixture
def learner():
    """Q = 1 − a², its reference is 1 − (a − 1)², and the actor plays 0.5."""
    settings = LearnSettings(discount=0.5, alpha_1=2, alpha_2=3, beta=5)
    random = np.random.default_rng(0)
    learner = VCQL(settings, linear_actor(0.5), parabola(1, 0, 2), random)
    learner.reference_critic = learner.new_net(3, parabola(1, 1, 2)).requires_grad_(False)
    learner.uniform_actions = lambda batch: torch.tensor([[0.0, 1.0], [0.0, 1.0]])
    return learner


STATE = torch.zeros(2, len(FEATURES))
BATCH = Batch(
    state=STATE,
    action=column(1, 0),
    behaviour_action=column(0.5, 1),
    reward=column(1, 3),
    next_state=STATE,
    done=column(0, 1),
    held_return=column(0, 0),
    spread=column(0, 0),
    money=torch.ones(1),
)


def test_each_term_has_its_value(learner):
    terms = {name: term.item() for name, term in learner.losses(BATCH).items()}
    # The first target is 1 + 0.5 · Q(0.5); the second step is terminal.
    assert terms["td"] == pytest.approx(0.5 * ((0 - 1.375) ** 2 + (1 - 3) ** 2) / 2)
    assert terms["logsumexp_q"] == pytest.approx(2 * math.log(math.e + 1))
    assert terms["behaviour_q"] == pytest.approx(-3 * (0.75 + 0) / 2)
    assert terms["kl_penalty"] == pytest.approx(5 * (math.e - 1) / (math.e + 1), rel=1e-5)
    assert terms["actor"] == pytest.approx(-0.75)


def test_the_divergence_runs_from_the_critic_to_the_reference(learner):
    learner.reference_critic = learner.new_net(3, parabola(0, 0.5, 2))
    p = math.e / (math.e + 1)
    expected = p * math.log(2 * p) + (1 - p) * math.log(2 * (1 - p))
    assert learner.losses(BATCH)["kl_penalty"].item() == pytest.approx(5 * expected, rel=1e-5)


def test_the_actors_loss_does_not_move_the_critic_and_the_reference_stays_frozen(learner):
    learner.losses(BATCH)["actor"].backward()
    assert all(weight.grad is None for weight in learner.critic.parameters())
    reference, target = learner.reference_critic.export(), learner.target_critic.export()
    learner.update(BATCH, 0)
    moved = learner.critic.export().bias_3 - target.bias_3
    assert np.abs(moved).min() > 0
    followed = learner.target_critic.export().bias_3 - target.bias_3
    np.testing.assert_allclose(followed, learner.settings.soft_update * moved, rtol=0.02)
    np.testing.assert_array_equal(learner.reference_critic.export().bias_3, reference.bias_3)


@pytest.mark.parametrize("state", ["market", "paper"])
def test_the_exported_network_computes_what_the_trained_one_does(state):
    random = np.random.default_rng(1)
    net = Net(3, 16, state, random)
    for weight in net.parameters():
        weight.data += torch.from_numpy(random.normal(0, 0.3, weight.shape)).float()
    features, actions = random.normal(size=(50, len(FEATURES))), random.normal(size=(50, 4))
    with torch.no_grad():
        q = q_of(net, torch.from_numpy(features).float())
        expected = q(torch.from_numpy(actions).float()) - q.max_q
        outputs = net(torch.from_numpy(features).float())
    np.testing.assert_allclose(net.export()(features), outputs, atol=1e-4)
    np.testing.assert_allclose(advantages(net.export(), features, actions), expected, 1e-3, 1e-3)
