from datetime import date, timedelta

import polars as pl
import pytest

from sorl_data.estimate.steering import with_steering
from sorl_data.replay.window import Window
from sorl_data.serving.requests import epoch_day
from tests.logs import MIDNIGHT, auction, catalog_of, deliver, workspace_with

pytestmark = pytest.mark.slow


def logs(folder, conversions, **terms):
    """Each day from 1 March spends 1,000 on 1,000 predicted conversions, each worth 2. A flight
    runs from the second day to the eighth, and has 500 left."""
    workspace = workspace_with(folder)
    rows = [
        auction(24 * day + n, 100, 100, 200, conversions=count / 10, revenue=count / 5)
        for day, count in enumerate(conversions)
        for n in range(10)
    ]
    deliver(workspace, "impressions", rows)
    flight = {"campaign_id": "a", "start_day": "2026-03-02", "end_day": "2026-03-08"}
    deliver(workspace, "flights", [flight | {"budget": 1000.0 * len(conversions) - 500} | terms])
    return workspace


def profile(workspace, first_day=date.min):
    window = Window(catalog_of(workspace).filter(pl.col("day") >= first_day), 4)
    return with_steering(workspace, window.catalog, *window.latest_profiles()).single(0)


@pytest.mark.parametrize(
    ("terms", "limit", "steering"),
    [
        ({"cpa_target": 1.0}, 1, 0.9),
        ({"roas_target": 2.0}, 1, 0.9),
        ({"cpa_target": 3.0, "roas_target": 2.0}, 1, 0.9),
        ({"cpa_target": 3.0}, 3, 1.25),
        ({}, 0, 1),
    ],
)
def test_only_the_flights_own_days_count_against_its_targets(tmp_path, terms, limit, steering):
    # The flight is 54 short, and 500 / 0.9 is 500 + 55.6.
    found = profile(logs(tmp_path, [1054, 973, 973], **terms))
    assert (found.steered_limit, found.steering) == pytest.approx((limit, steering), rel=1e-3)


def test_days_from_before_the_nights_history_count_too(tmp_path):
    workspace = logs(tmp_path, [1000, 946, 1000, 1000], cpa_target=1.0)
    assert profile(workspace, first_day=date(2026, 3, 3)).steering == pytest.approx(0.9)


@pytest.mark.parametrize(("end", "until"), [("2026-03-08", 6), ("2026-03-05", 5)])
def test_it_holds_for_three_days_or_until_the_flight_ends(tmp_path, end, until):
    found = profile(logs(tmp_path, [1000] * 3, cpa_target=1.0, end_day=end))
    assert found.steered_from == epoch_day(date(2026, 3, 4))
    assert found.steered_until == epoch_day(date(2026, 3, until))


@pytest.mark.parametrize("days", [{"end_day": "2026-03-03"}, {"start_day": "2026-03-04"}])
def test_a_flight_that_is_over_or_has_not_begun_is_not_steered(tmp_path, days):
    found = profile(logs(tmp_path, [1000, 500, 500], cpa_target=1.0, **days))
    assert (found.steered_limit, found.steering) == (0, 1)


def flight_of(folder, days, outcome, **terms):
    """Each day spends 1,000 on ten auctions that are worth 1, and is half of a flight."""
    workspace = workspace_with(folder)
    hours = [(day, hour) for day in range(days) for hour in range(10)]
    rows = [auction(24 * day + hour, 1, 100, 200, **outcome(day, hour)) for day, hour in hours]
    deliver(workspace, "impressions", rows)
    flight = {"campaign_id": "a", "start_day": "2026-03-01", "end_day": f"2026-03-{2 * days:02}"}
    deliver(workspace, "flights", [flight | {"budget": 2000.0 * days} | terms])
    return workspace


def test_a_day_without_revenue_has_earned_none(tmp_path):
    workspace = flight_of(tmp_path, 8, lambda day, _: {"revenue": 400.0 * (day % 2)}, roas_target=2)
    assert profile(workspace).steering == pytest.approx(1, abs=0.011)


def test_days_before_the_first_conversion_came_are_not_a_shortfall(tmp_path):
    def outcome(day, hour):
        at = MIDNIGHT + timedelta(day, hours=hour, minutes=5)
        return {
            "conversions": float(day >= 3),
            "converted_at": at.isoformat() if day >= 3 else None,
        }

    workspace = flight_of(tmp_path, 7, outcome, cpa_target=100.0)
    assert profile(workspace).steering == pytest.approx(1, abs=0.011)


@pytest.mark.parametrize(
    ("terms", "steering"),
    [({"cpa_target": 125.0}, 1), ({"roas_target": 0.008}, 1), ({"cpa_target": 60.0}, 0.8)],
)
def test_predictions_alone_can_tighten_a_limit_but_not_loosen_it(tmp_path, terms, steering):
    workspace = flight_of(tmp_path, 7, lambda _, hour: {"conversions": float(hour == 0)}, **terms)
    assert profile(workspace).steering == pytest.approx(steering)


def test_the_money_of_a_day_that_is_left_out_is_gone(tmp_path):
    workspace = logs(tmp_path, [1000, 946, 1000, 1000, 1000], cpa_target=1.0)
    window = Window(catalog_of(workspace).filter(pl.col("day") != date(2026, 3, 4)), 4)
    found = with_steering(workspace, window.catalog, *window.latest_profiles()).single(0)
    assert found.steering == pytest.approx(0.9)
