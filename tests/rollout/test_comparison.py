import math
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

from sorl_data.rollout.comparison import Change, Comparison, compare, verdict_on
from sorl_data.settings.rollout import RolloutSettings

SETTINGS = RolloutSettings()


def campaign_days(value, in_canary, **columns):
    """`value` has a row per day and a column per campaign."""
    days, campaigns = np.shape(value)
    return pl.DataFrame(
        {
            "day": [date(2026, 3, 1) + timedelta(d) for d in range(days) for _ in range(campaigns)],
            "campaign_id": [f"c{number}" for number in range(campaigns)] * days,
            "in_canary": list(in_canary) * days,
            "value": np.ravel(value).astype(float),
        }
    ).with_columns(
        **{
            "budget": 10.0,
            "max_cost_per_value": 0.0,
            "spend": 10.0,
            "conversions": "value",
            "revenue": 0.0,
        }
        | columns
    )


def test_each_campaign_is_measured_against_its_own_past():
    arms = [True, True, False, False]
    baseline = campaign_days([[1, 1000, 10, 100]], arms)
    changes = compare(baseline, campaign_days([[1.1, 1300, 9, 110]], arms), SETTINGS).changes
    error = math.sqrt((0.02 / 1.2**2 + 0.02) / 2)
    margin = stats.t.ppf(1 - 0.05 / 2 / 6, 2) * error
    assert changes["value"].mean == pytest.approx(0.2)
    assert changes["value"].low == pytest.approx(1.2 * math.exp(-margin) - 1)
    assert changes["CPA"].mean == pytest.approx(1 / 1.2 - 1)
    assert changes["ConBdg"].mean == pytest.approx(0)
    assert "ROI" not in changes


def test_overshooting_a_max_cost_per_value_counts_as_a_loss():
    arms = [True, True, False, False]
    baseline = campaign_days([[1] * 4], arms, max_cost_per_value=10.0)
    doubled = pl.when("in_canary").then(20.0).otherwise(10.0)
    live = campaign_days([[1] * 4], arms, max_cost_per_value=10.0, spend=doubled)
    assert compare(baseline, live, SETTINGS).changes["value"].mean == pytest.approx(-0.75)


def test_a_canary_that_wins_nothing_is_harm():
    arms = [True, True, False, False, False]
    live = campaign_days([[0, 0, 0.9, 1, 1.1]], arms)
    comparison = compare(campaign_days([[1] * 5], arms), live, SETTINGS)
    assert verdict_on(comparison, 1, SETTINGS)[0] == "rolled_back"
    assert all(math.isfinite(change.high) for change in comparison.changes.values())


@pytest.mark.slow
def test_looking_every_night_keeps_false_alarms_under_the_stated_rate():
    """At a rate of 20%, so that few trials are needed."""
    settings = RolloutSettings(false_alarm_rate=0.2, tolerance=0)
    random, arms, alarms = np.random.default_rng(0), [True] * 6 + [False] * 24, 0
    for _ in range(100):
        sizes = random.lognormal(0, 3, 30)
        baseline = campaign_days([sizes], arms)
        values = sizes * random.lognormal(random.normal(0, 0.2, (7, 1)), 0.3, (7, 30))
        looks = (compare(baseline, campaign_days(values[:n], arms), settings) for n in range(1, 8))
        alarms += any(look.changes["value"].high < 0 for look in looks)
    assert 2 <= alarms <= 20


@pytest.mark.parametrize(
    ("days", "low", "high", "if_undecided", "verdict"),
    [
        (1, -0.3, -0.01, "promote", "rolled_back"),
        (2, 0.01, 0.05, "promote", "waiting"),
        (3, -0.019, 0.05, "roll_back", "promoted"),
        (6, -0.021, 0.05, "promote", "waiting"),
        (7, -0.021, 0.05, "promote", "promoted"),
        (7, -0.021, 0.05, "roll_back", "rolled_back"),
    ],
)
def test_the_rule(days, low, high, if_undecided, verdict):
    comparison = Comparison(days, 5, 20, {"value": Change((low + high) / 2, low, high)})
    assert verdict_on(comparison, days, RolloutSettings(if_undecided=if_undecided))[0] == verdict


@pytest.mark.parametrize(("days", "logged_days"), [(0, 15), (7, 7)])
def test_a_canary_that_was_never_compared_is_not_promoted(days, logged_days):
    assert verdict_on(Comparison(days, 1, 20, {}), logged_days, SETTINGS)[0] == "rolled_back"


@pytest.mark.parametrize(
    ("days", "may_promote", "verdict"),
    [(3, True, "promoted"), (2, True, "rolled_back"), (3, False, "rolled_back")],
)
def test_a_trial_whose_days_keep_breaking_ends(days, may_promote, verdict):
    comparison = Comparison(days, 5, 20, {"value": Change(0, -0.1, 0.1)})
    assert verdict_on(comparison, 15, SETTINGS, may_promote)[0] == verdict
