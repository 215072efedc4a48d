from datetime import date

import numpy as np
import pytest

from sorl_data.market import FixedMultiplier
from sorl_data.research.impact.environments import reference
from sorl_data.research.impact.market import CustomerMarket
from sorl_data.research.impact.values import Design, compare_values, last_touch_values
from sorl_data.settings.learn import LearnSettings


def test_last_touch_credit_worked_by_hand():
    values = last_touch_values(reference("B"), win_share=0.5)
    histories = [np.array(shown, bool) for shown in ([], [1], [1, 0])]
    assert values(np.ones((3, 2)), histories, 1.0) == pytest.approx(
        [7 * (1 + 0.8 / 2 + 0.4 / 4), 3.5 * (1 + 0.8 / 2), 7]
    )


def test_the_market_holds_the_budget_and_ads_add_nothing_without_one():
    market = CustomerMarket(reference("B"), seed=0, daily_customers=100, steps=4)
    bidding = FixedMultiplier(100.0), lambda contexts, *_: np.ones(len(contexts))
    broke = market.run_day(date(2026, 3, 2), "c", 0.0, *bidding)
    assert broke.conversions == pytest.approx(broke.conversions_with_no_ads)
    short = market.run_day(date(2026, 3, 3), "c", 50.0, *bidding)
    assert 48 < sum(step.spend for step in short.steps) <= 50
    assert short.conversions > short.conversions_with_no_ads


@pytest.mark.slow
def test_incremental_values_earn_more_on_the_same_budget():
    quick = LearnSettings(algorithm="pacer", rounds=1, updates_per_round=5, replayed_days=20)
    design = Design(2, 200, logged_days=7, test_days=5, steps_per_day=12, learn=quick)
    result = compare_values(design)
    assert result["seeds_ahead"] == 2
    assert result["gain_in_conversions"]["estimate"] > 0.03
    for kind in ("incremental", "last_touch"):
        assert 0.95 * design.budget < result[kind]["spend"] <= design.budget
