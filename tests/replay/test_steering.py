from datetime import date

import polars as pl
import pytest

from sorl_data.replay.steering import with_steering
from sorl_data.replay.window import Window
from sorl_data.serving.requests import epoch_day
from tests.logs import auction, catalog_of, deliver, workspace_with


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
