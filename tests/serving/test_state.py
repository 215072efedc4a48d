import numpy as np
import pytest

from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.goal import Goal
from sorl_data.replay.walk import Walk
from sorl_data.serving.requests import history_array
from tests.serving.models import DAY, EVERYONE, STEPS, random_policy, random_request


def test_serving_sees_the_state_that_training_sees():
    policy, random = random_policy(), np.random.default_rng(0)
    requests = [random_request(policy, random, name, STEPS) for name in EVERYONE]
    history = np.array([history_array(request["history"]) for request in requests])
    history[0, 5:8, 1:6] = history[1, 9, :6] = 0
    budget = np.array([request["budget"] for request in requests])
    target = np.array([20.0, 0, 0, 20.0])
    profiles = policy.model.profiles_on(policy.model.rows_of(EVERYONE), DAY.weekday())
    walk = Walk.start(Goal(budget, target), profiles)
    for step in range(STEPS):
        served = policy.decide_many(EVERYONE, DAY, budget, history[:, :step], False, target)
        np.testing.assert_allclose(served.state, walk.state.features, atol=1e-6)
        walk = walk.after(history[:, step])


def test_the_pacing_features_on_paper():
    history = [(40, 300, 6, 30, 1, spend, None) for spend in (100, 100, 100, 100, 100, 50)]
    decision = random_policy().decide("007", DAY, 1100, history)
    state = dict(zip(FEATURES, decision.state, strict=True))
    assert decision.step == 6
    assert 500 < decision.money_left <= 550
    assert state["time_left"] == 0.75
    assert state["money_left"] == pytest.approx(decision.money_left / 1100)
    assert state["money_spent"] == pytest.approx(1 - state["money_left"])
    assert state["schedule_lead"] == pytest.approx(state["money_left"] - 0.75)
    assert state["last_pace"] == pytest.approx(50 / (1100 / STEPS) - 1)
