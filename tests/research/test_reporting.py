from dataclasses import replace

import numpy as np
import pytest

from sorl_data.market import PRESETS, Market
from sorl_data.research.reporting import Trouble, findings_of, play_day
from tests.serving.models import DAY, STEPS, random_policy

POLICY = random_policy()
MARKET = Market(
    replace(PRESETS["exchange"], campaigns=2, impressions_per_step=30, steps_per_day=STEPS)
)


def test_an_undisturbed_day_is_the_day_of_a_bidder_that_sends_its_history():
    with_tokens = play_day(POLICY, MARKET, DAY, Trouble())
    assert with_tokens.spend.min() > 0
    np.testing.assert_allclose(with_tokens.score, MARKET.run_day(DAY, POLICY, log=False).score)


def test_each_trouble_changes_the_day():
    found = {finding.case: finding.value for finding in findings_of(POLICY, MARKET, [DAY])}
    assert len(set(found.values())) == len(found) == 7
    assert 1 / 1.5 < found["budget raised by half at noon"] <= 1
    whole_day = play_day(POLICY, MARKET, DAY, Trouble(pause=(0, 24)))
    assert whole_day.spend == pytest.approx(0)
