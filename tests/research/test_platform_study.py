"""The truth that a night on a platform is judged by."""

from dataclasses import replace
from datetime import date

import pytest

from sorl_data.market import PRESETS, FixedMultiplier, Market
from sorl_data.registry import Registry
from sorl_data.research.platform import change, play

DAY = date(2026, 3, 20)


@pytest.fixture(scope="module")
def market():
    return Market(replace(PRESETS["platform"], campaigns=4, steps_per_day=24, cpa_campaigns=0.5))


def test_a_batch_a_step_plays_the_day_that_single_decisions_do(market, trained_workspace):
    policy = Registry(trained_workspace).policy("champion")
    batched, single = play(market, DAY, policy, True, log=True), market.run_day(DAY, policy, True)
    assert batched.spend.sum() > 0
    assert batched.value == pytest.approx(single.value)
    assert len(batched.decisions) == len(single.decisions)


def test_a_campaign_that_stops_is_the_worst_off_and_the_others_make_up_a_part(market):
    usual = market.usual_multipliers
    before, after = (
        market.run_day(DAY, FixedMultiplier(each), log=False)
        for each in (usual, usual | {"c01": 0})
    )
    found = change(market, [before], [after])
    worth = before.score * list(usual.values())
    assert found.worst_campaign == pytest.approx(-1)
    assert -worth[0] / worth.sum() < found.gain < 0
    assert found.revenue < 0
