import numpy as np
import pytest

from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.memory import ENTRIES, advance, empty_memory, remember
from sorl_data.bidding.state import observe
from sorl_data.serving.requests import history_array
from tests.serving.models import DAY, EVERYONE, STEPS, random_policy, random_request


def test_remembering_a_day_equals_advancing_through_it():
    policy, random = random_policy(), np.random.default_rng(0)
    days = [random_request(policy, random, name, STEPS)["history"] for name in EVERYONE]
    history = np.array(list(map(history_array, days)))
    history[:, -1, 1:6] *= [[0], [1], [1], [1]]
    profiles = policy.model.profiles
    profiles = profiles._replace(active_chance=0.9 * profiles.active_chance)
    memory = empty_memory(len(history))
    for step in range(STEPS):
        np.testing.assert_allclose(remember(history[:, :step], profiles), memory, rtol=1e-12)
        alone = advance(memory[0], history[0, step], profiles.single(0), step)
        memory = advance(memory, history[:, step], profiles, step)
        np.testing.assert_allclose(alone, memory[0], rtol=1e-12)
    unused = {name for (_, name), sums in zip(ENTRIES, memory.T, strict=True) if not sums.any()}
    assert unused == {"unreported_spend", "unseen_steps"}


def test_serving_sees_the_state_that_training_sees():
    policy, random = random_policy(), np.random.default_rng(1)
    for _ in range(40):
        request = random_request(policy, random) | {"cpa_target": 20.0}
        profiles = policy.model.profiles.take([policy.model.row_of(request["campaign_id"])])
        memory = empty_memory(1)
        for step, stats in enumerate(history_array(request["history"])):
            memory = advance(memory, stats[None], profiles, step)
        budget, target = np.array([[request["budget"]], [20.0]])
        trained_on = observe(memory, len(request["history"]), budget, target, profiles)
        np.testing.assert_allclose(
            policy.decide(**request).state, trained_on.features[0], atol=1e-9
        )


def test_the_pacing_features_on_paper():
    history = [(40, 300, 6, 30, 1, spend, None) for spend in (100, 100, 100, 100, 100, 50)]
    decision = random_policy().decide("007", DAY, 1100, history)
    state = dict(zip(FEATURES, decision.state, strict=True))
    assert (decision.step, decision.money_left) == (6, 550)
    assert state["time_left"] == 0.75
    assert state["money_left"] == state["money_spent"] == pytest.approx(0.5)
    assert state["schedule_lead"] == pytest.approx(-0.25)
    assert state["last_pace"] == pytest.approx(50 / (1100 / STEPS) - 1)
