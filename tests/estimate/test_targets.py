from datetime import date

import polars as pl
import pytest

from sorl_data.query import query
from sorl_data.replay import replay, replay_by_campaign
from sorl_data.replay.window import Window
from tests.logs import auction, budget, catalog_of, deliver, workspace_with

# So many conversions that their ratio is not drawn toward 1.
K = 1024.0


def logs(folder, **terms):
    """Two days. Each has 100 auctions of value K at prices 1 to 100, of which 40 were won and every
    second win converted K times, for 60 in all."""
    workspace = workspace_with(folder)
    rows = [
        auction(24 * day + price / 10, K, price, 40, conversions=K * sold, revenue=60.0 * sold)
        for day in range(2)
        for price in range(1, 101)
        for sold in [price <= 40 and price % 2]
    ]
    deliver(workspace, "impressions", rows)
    deliver(workspace, "campaigns", [budget(1e4, day=f"2026-03-0{n}", **terms) for n in (1, 2)])
    return workspace


@pytest.mark.parametrize("terms", [{"cpa_target": 21 / K}, {"roas_target": 60 / 21}])
def test_a_target_holds_on_real_conversions_in_the_replay_the_optimum_and_profiles(tmp_path, terms):
    workspace = logs(tmp_path, **terms)
    # K predicted conversions may cost 10.5, which is the mean price of the cheapest 20 auctions.
    totals = replay(workspace, 40 / K)
    assert totals["optimal_value"] == pytest.approx(2 * 20 * K, rel=1e-3)
    assert totals["score"] == pytest.approx(2 * 40 * K * (10.5 / 20.5) ** 2, rel=1e-3)
    stored = query(workspace, "SELECT optimal_value, max_cost_per_value FROM episodes").to_pylist()
    assert list(stored[0].values()) == pytest.approx([20 * K, 10.5 / K], rel=1e-3)
    _, profiles = Window(catalog_of(workspace), 4).latest_profiles()
    expected = terms | {"conversion_ratio": 0.5, "revenue_per_conversion": 60 / K}
    assert {name: getattr(profiles, name)[0] for name in expected} == pytest.approx(expected, 1e-3)


def test_a_replay_is_in_money_beside_the_incumbent(tmp_path):
    workspace = logs(tmp_path)
    totals = replay(workspace, 20 / K, first_day=date(2026, 3, 2))
    figures = ("spend", "expected_conversions", "cpa", "roas")
    assert [totals[name] for name in figures] == pytest.approx(
        [210, 10 * K, 21 / K, 60 / 21], rel=1e-3
    )
    logged = [totals[f"incumbent_{name}"] for name in figures]
    assert logged == pytest.approx([820, 20 * K, 41 / K, 60 / 41], rel=1e-3)
    assert totals["cpa_low"] < 21 / K < totals["cpa_high"]
    (row,) = replay_by_campaign(workspace, 20 / K)
    assert (row["campaign_id"], row["expected_conversions_change"]) == ("a", pytest.approx(-0.5))


def test_late_conversions_show_in_sql_and_stay_out_of_an_earlier_window(tmp_path):
    """Every auction converts: half of them on its own day and half on the next."""
    workspace, hours = (
        workspace_with(tmp_path),
        [24 * day + n / 10 for day in range(5) for n in range(100)],
    )
    rows = [auction(hour, 1, 1, 2, impression_id=str(n)) for n, hour in enumerate(hours)]
    deliver(workspace, "impressions", rows)
    events = [
        {"impression_id": str(n), "ts": auction(hour + 24 * (n % 2), 1, 1, 1)["ts"]}
        for n, hour in enumerate(hours)
        if hour + 24 * (n % 2) < 5 * 24
    ]
    deliver(workspace, "conversions", events)
    (rates,) = query(workspace, "FROM conversion_rates").to_pylist()
    figures = [rates[name] for name in ("conversions", "still_to_come", "conversion_ratio")]
    assert figures == pytest.approx([450, 50, 1], rel=0.01)
    days = query(workspace, "FROM by_day").to_pydict()
    assert days["cpa_incomplete"] == [False] * 4 + [True]
    assert (days["cpa"][-1], days["expected_cpa"][-1]) == pytest.approx((2, 1), rel=0.01)

    earlier = Window(catalog_of(workspace).filter(pl.col("day") <= date(2026, 3, 4)), 4).catalog
    assert earlier["completeness"].to_list() == pytest.approx([1, 1, 1, 0.5], rel=0.01)
