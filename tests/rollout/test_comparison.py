from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from sorl_data.rollout.comparison import Change, Comparison, compare, verdict_on
from sorl_data.settings.rollout import RolloutSettings

SETTINGS = RolloutSettings()


def audited(shares, names, **columns):
    """`shares` has a row per day and a column per campaign."""
    days = len(shares)
    rows = {
        "day": [date(2026, 3, 1) + timedelta(d) for d in range(days) for _ in names],
        "campaign_id": list(names) * days,
        "live_share": np.ravel(shares).astype(float),
    }
    usual = {
        "budget": 10.0,
        "spend": 10.0,
        "spendable": 10.0,
        "due_spend": 10.0,
        "over_target": 0.0,
    }
    usual |= {"wins_due": 5000.0, "budget_is_logged_spend": False}
    return pl.DataFrame(rows).with_columns(**usual | columns)


BEFORE = audited([[0.9, 0.8, 0.95, 0.5]] * 5, "abcd")
CONTROLS = audited([[0.95, 0.5]], "cd")


def test_each_campaign_meets_its_own_past_less_what_befell_the_controls():
    canary, controls = audited([[0.9, 0.8]], "ab"), audited([[0.76, 0.4]], "cd")
    assert compare(BEFORE, canary, controls, SETTINGS).changes["value"].mean == pytest.approx(0.25)
    assert compare(BEFORE, canary, canary.clear(), SETTINGS).changes["value"].mean == pytest.approx(
        0
    )


def test_campaigns_count_by_their_money():
    money = pl.Series([90.0, 10.0])
    canary = audited([[0.81, 1.2]], "ab", spendable=money, spend=money)
    value = compare(BEFORE, canary, CONTROLS, SETTINGS).changes["value"]
    assert value.mean == pytest.approx(0.9 * -0.1 + 0.1 * 0.5)


@pytest.mark.parametrize(
    ("shares", "columns", "word"),
    [
        ([0.81, 0.72], {}, "value changes by -10.0%"),
        ([0.0, 0.0], {}, "value changes by -100.0%"),
        ([0.9, 0.8], {"spend": 8.5}, "delivery changes by -15.0%"),
        ([0.9, 0.8], {"over_target": 0.25}, "targets changes by -20.0%"),
    ],
)
def test_one_day_of_two_campaigns_shows_harm(shares, columns, word):
    comparison = compare(BEFORE, audited([shares], "ab", **columns), CONTROLS, SETTINGS)
    verdict, reason = verdict_on(comparison, 1, SETTINGS)
    assert verdict == "rolled_back"
    assert word in reason


@pytest.mark.slow
def test_looking_every_night_keeps_false_alarms_under_the_stated_rate():
    """At a rate of 20%, so that few trials are needed."""
    settings = RolloutSettings(false_alarm_rate=0.2, tolerance=0, max_days=3)
    random, alarms = np.random.default_rng(0), 0
    for _ in range(80):
        shares = random.uniform(0.5, 1, 8) * random.normal(1, 0.05, (13, 8))
        baseline, arms = (
            audited(shares[:10], "abcdefgh"),
            {"ab": shares[10:, :2], "cdefgh": shares[10:, 2:]},
        )
        looks = (
            compare(
                baseline, *(audited(own[:days], names) for names, own in arms.items()), settings
            )
            for days in (1, 2, 3)
        )
        alarms += any(look.changes["value"].high < 0 for look in looks)
    assert 2 <= alarms <= 16


def comparison(days, low, high, delivery=0.0):
    side = {"delivery": Change(delivery, -1, 1), "targets": Change(0, -1, 1)}
    return Comparison(days, 5, 20, {"value": Change((low + high) / 2, low, high)} | side)


@pytest.mark.parametrize(
    ("found", "settings", "verdict"),
    [
        (comparison(1, -0.3, -0.01), {}, "rolled_back"),
        (comparison(2, 0.01, 0.05), {}, "waiting"),
        (comparison(3, -0.019, 0.05), {}, "promoted"),
        (comparison(3, -0.019, 0.05, delivery=-0.08), {}, "waiting"),
        (comparison(6, -0.021, 0.05), {}, "waiting"),
        (comparison(7, -0.021, 0.05), {}, "rolled_back"),
        (comparison(7, -0.021, 0.05), {"if_undecided": "promote"}, "promoted"),
    ],
)
def test_the_rule(found, settings, verdict):
    assert verdict_on(found, found.days, RolloutSettings(**settings))[0] == verdict


@pytest.mark.parametrize(("days", "logged_days"), [(0, 15), (7, 7)])
def test_a_canary_that_was_never_compared_is_not_promoted(days, logged_days):
    assert verdict_on(Comparison(days, 1, 20, {}), logged_days, SETTINGS)[0] == "rolled_back"


@pytest.mark.parametrize(
    ("days", "may_promote", "verdict"),
    [(3, True, "promoted"), (2, True, "rolled_back"), (3, False, "rolled_back")],
)
def test_a_trial_whose_days_keep_breaking_ends(days, may_promote, verdict):
    assert verdict_on(comparison(days, -0.01, 0.1), 15, SETTINGS, may_promote)[0] == verdict
