import shutil
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

from sorl_data.bidding.features import FEATURES
from sorl_data.learn import loop
from sorl_data.learn.algorithms import LEARNERS
from sorl_data.learn.learner import Batch
from sorl_data.learn.networks import q_of
from sorl_data.learn.training import CONTROLLERS, one_thread
from sorl_data.registry import Registry
from sorl_data.settings.learn import Algorithm, LearnSettings
from sorl_data.workspace import Workspace
from tests.conftest import TRAINING_SEED
from tests.nightly.faults import quick_night

BASELINES = ["bc", "ddpg", "bcq", "cql_h", "cql_rho", "iql"]
STATE = torch.zeros(128, len(FEATURES))


def bandit(algorithm, best, updates=250, ends=True, **changes):
    """A learner after one state's data: actions about 0.1 either side of 0.1, best at `best`."""
    settings = LearnSettings(width=8, learning_rate=0.03, soft_update=0.2, **changes)
    learner = LEARNERS[algorithm](settings, None, None, np.random.default_rng(TRAINING_SEED))
    random, one = np.random.default_rng(TRAINING_SEED + 1), torch.ones(len(STATE), 1)
    with one_thread():
        for update in range(updates):
            action = torch.tensor(random.normal(0.1, 0.1, one.shape), dtype=torch.float32)
            reward = 1 - 0.5 * (action - best) ** 2
            batch = Batch(
                STATE, action, 0.1 * one, reward, STATE, ends * one, 0 * one, 0.1 * one, one
            )
            learner.update(batch, update / updates)
    return learner


def action_of(learner):
    return learner.actor(STATE)[0].item()


def test_every_named_algorithm_exists():
    assert set(get_args(Algorithm)) == LEARNERS.keys() | CONTROLLERS.keys()


def test_cloning_ignores_the_reward():
    assert action_of(bandit("bc", best=-1.0)) == pytest.approx(0.1, abs=0.01)


def follows_the_reward(algorithm):
    """An untrained actor gives 0 and a cloned one 0.1, so the better action lies above both.

    Between seeds a learner's action has a deviation of 0.01, around 0.28 at the most.
    """
    return 0.11 < action_of(bandit(algorithm, best=0.25)) < 0.33


@pytest.mark.parametrize("algorithm", BASELINES[1:])
def test_it_moves_towards_a_better_action_inside_the_data(algorithm):
    assert follows_the_reward(algorithm)


def test_a_learner_that_does_nothing_or_only_clones_does_not(monkeypatch):
    assert not follows_the_reward("bc")
    monkeypatch.setattr(LEARNERS["ddpg"], "update", lambda *_: None)
    assert not follows_the_reward("ddpg")


def test_bcq_and_iql_stay_in_the_data_where_ddpg_leaves_it():
    actions = {name: action_of(bandit(name, best=1.2)) for name in ("ddpg", "bcq", "iql")}
    # Five of the data's deviations above their mean. Over seeds, DDPG ends at 0.70 ± 0.01.
    assert actions["ddpg"] > 0.1 + 5 * 0.1
    # The best of ten normal draws is 1.54 deviations up on average, and BCQ adds its nudge.
    assert actions["bcq"] == pytest.approx(0.1 + 0.154 + 0.075, abs=0.02)
    assert 0.15 < actions["iql"] < 0.4


@pytest.mark.parametrize("algorithm", ["bcq", "iql"])
def test_their_own_targets_sum_the_discounted_rewards(algorithm):
    learner = bandit(algorithm, best=0.1, ends=False, discount=0.5)
    assert q_of(learner.critic, STATE).max_q[0].item() == pytest.approx(2, abs=0.05)


def test_a_heavier_penalty_holds_cql_h_nearer_the_behaviour():
    light, heavy = (bandit("cql_h", 1.2, alpha_1=alpha, alpha_2=alpha) for alpha in (0.0, 1.0))
    assert action_of(heavy) < action_of(light) - 0.3


def test_cql_h_is_vcql_without_its_shape_term():
    actions = [action_of(bandit(name, 0.3, 20, beta=0.0)) for name in ("cql_h", "vcql")]
    assert actions[0] == pytest.approx(actions[1], abs=1e-5)
    assert action_of(bandit("vcql", 0.3, 20, beta=5.0)) != pytest.approx(actions[0], abs=1e-3)


def test_cql_rho_penalises_around_the_policy_that_it_started_from():
    learner = bandit("cql_rho", best=1.2)
    batch = Batch(*[STATE] * 7, spread=torch.full((len(STATE), 1), 0.1), money=STATE)
    assert action_of(learner) > 0.5
    assert learner.penalised_actions(batch).mean().item() == pytest.approx(0, abs=0.02)


@pytest.fixture(scope="module")
def candidate_of(trained_workspace, tmp_path_factory):
    """Runs a brief night with other learner settings, and returns its candidate and its parent."""
    root = shutil.copytree(trained_workspace.root, tmp_path_factory.mktemp("baselines") / "ws")
    with (root / "sorl.toml").open("a") as settings:
        settings.write("[exploration]\nmax_loss = 0\n")
    workspace = Workspace.open(root)

    def run(**changes):
        brief = {"seeds": 1, "rounds": 1, "updates_per_round": 20, "replayed_days": 20}
        learn = LearnSettings(seed=TRAINING_SEED, **brief, **changes)
        changed = replace(
            workspace, settings=workspace.settings.model_copy(update={"learn": learn})
        )
        candidate = Registry(workspace).policy(quick_night(changed).candidate)
        return candidate, Registry(workspace).policy(candidate.manifest["parent"])

    return run


@pytest.mark.parametrize("algorithm", BASELINES)
def test_a_night_trains_and_registers_it(candidate_of, algorithm):
    candidate, parent = candidate_of(algorithm=algorithm, weight_decay=0)
    assert candidate.manifest["algorithm"] == algorithm
    assert candidate.manifest["test_ratio"] > 0.8
    # The parent alone scores that well. Weight decay is off, so only learning moves the actor.
    states = np.random.default_rng(0).normal(0, 0.3, (100, len(FEATURES)))
    before, after = (policy.model.actor.as_network()(states) for policy in (parent, candidate))
    assert np.abs(after - before).mean() > 1e-4


@pytest.mark.parametrize(
    ("preset", "table"),
    [
        ("paper-simulated", [1e-4, 0.01, 200, 1_000, 0.99, 0.002, 0.002, 0.001]),
        ("paper-production", [2e-5, 0.01, 64, 10_000, 0.999, 0.001, 0.001, 0.002]),
    ],
)
def test_a_paper_preset_has_its_table_its_state_and_no_replay(
    candidate_of, monkeypatch, preset, table
):
    monkeypatch.delattr(loop, "replayed_transitions")
    policy, _ = candidate_of(preset=preset)
    used = policy.manifest["settings"]["learn"]
    keys = "learning_rate soft_update batch_size buffer discount alpha_1 alpha_2 beta"
    assert [used[key] for key in keys.split()] == table
    assert not used["shaped_reward"]
    for network in (policy.model.actor, policy.model.critic):
        heeded = np.hstack([network.linear, network.weight_1]).any(axis=1)
        assert set(np.array(FEATURES)[heeded]) == {"money_left", "time_left", "money_spent"}
