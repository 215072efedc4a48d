from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from sorl_data.evaluate.bootstrap import bootstrap_mean
from sorl_data.evaluate.gate import judge
from sorl_data.settings.gate import GateSettings


def scores(share=0.9, campaigns=8, days=3, **columns):
    """A policy's rows, as `score_policies` gives them."""
    count = campaigns * days
    share = np.broadcast_to(share, count)
    defaults = {"ratio": share, "share": share, "covered_share": share}
    return pl.DataFrame(
        {
            "day": [date(2026, 3, 1) + timedelta(row // campaigns) for row in range(count)],
            "campaign_id": [f"c{row % campaigns}" for row in range(count)],
            "spent_share": np.tile([0.5, 1.0], (count, 1)),
        }
    ).with_columns(**defaults | {"coverage": 1.0, "missed": 0.0, "unspent": 0.0} | columns)


def noise(sd, count=24):
    values = np.random.default_rng(0).normal(0, sd, count)
    return values - values.mean()


def failed(candidate, champion=None):
    evidence = judge(candidate, scores() if champion is None else champion, GateSettings())
    names = [check.name for check in evidence.checks if not check.passed]
    assert evidence.passed == (not names)
    return names


def test_a_clear_gain_passes():
    assert failed(scores(0.92 + noise(0.01))) == []


def test_the_pairing_sees_a_small_gain_through_large_differences_between_days():
    luck = noise(0.04)
    assert failed(scores(0.855 + luck + noise(0.001)[::-1]), scores(0.85 + luck)) == []


@pytest.mark.parametrize(
    ("candidate", "champion", "check"),
    [
        (scores(0.902 + noise(0.02)), None, "gain"),
        (scores(0.95, covered_share=0.89), None, "coverage"),
        (scores(0.69), scores(0.6), "ratio"),
        (scores(0.95, missed=0.3), None, "early_spend"),
        (scores(0.95, unspent=0.2), None, "unspent"),
        (
            scores(np.tile([0.8] + [0.95] * 19, 3), campaigns=20),
            scores(campaigns=20),
            "worst_campaign",
        ),
    ],
)
def test_each_check_can_stop_a_candidate_alone(candidate, champion, check):
    assert failed(candidate, champion) == [check]


def test_an_identical_policy_is_not_promoted():
    assert "gain" in failed(scores())


def test_among_thousands_of_campaigns_bad_luck_is_not_harm():
    many = {"campaigns": 2000, "days": 1}
    assert failed(scores(0.91 + noise(0.025, 2000), **many), scores(**many)) == []


def test_the_bound_holds_its_level_on_small_samples_and_shared_day_shocks(monkeypatch):
    monkeypatch.setattr("sorl_data.evaluate.bootstrap._RESAMPLES", 300)
    random, frame = np.random.default_rng(1), scores(campaigns=4, days=6)
    false_alarms = 0
    for _ in range(200):
        gain = np.repeat(random.normal(size=6), 4) + 0.3 * random.normal(size=24)
        false_alarms += bootstrap_mean(frame.with_columns(gain=gain), "gain", 0.95).low > 0
    assert 2 <= false_alarms <= 17
