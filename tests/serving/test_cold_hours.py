import numpy as np
import pytest

from sorl_data.serving import StepStats
from tests.serving.models import DAY, random_policy


def test_an_unknown_campaign_does_not_climb_without_end_while_it_is_closed():
    policy, history = random_policy(), []
    for _ in range(22):
        multiplier = policy.decide("new", DAY, 100.0, history, False).multiplier
        history.append(StepStats(multiplier, 0, 0.0, 0, 0.0, 0.0))
    highest_known = np.exp(policy.model.profiles.log_reference[:-1].max())
    assert history[0].multiplier < highest_known <= history[-1].multiplier < 100 * highest_known
    assert history[-1].multiplier == pytest.approx(history[-3].multiplier)
