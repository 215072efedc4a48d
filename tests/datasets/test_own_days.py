import shutil
from datetime import date

import numpy as np
import pytest

from sorl_data.datasets import sharding
from sorl_data.datasets.builder import build, lake_days
from sorl_data.datasets.catalog import read_catalog
from sorl_data.nightly.day_selection import check_logged_days, find_logged_days
from sorl_data.replay import replay
from sorl_data.replay.window import Window
from tests.logs import auction, budget, catalog_of, deliver, workspace_with

pytestmark = pytest.mark.slow

SETTINGS = "steps_per_day = 24"
ZONES = {"la": "America/Los_Angeles", "tokyo": "Asia/Tokyo", "utc": None}
# From 5 to 9 March in UTC. The clocks in Los Angeles go forward on the 8th.
HOURS = np.arange(4 * 24, 9 * 24, 0.25) + 0.1


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Each campaign pays 1 four times an hour. The terms come after the logs."""
    workspace = workspace_with(tmp_path_factory.mktemp("zones"), SETTINGS)
    deliver(workspace, "impressions", [auction(h, 1, 1, 2, name) for h in HOURS for name in ZONES])
    flight = {"start_day": "2026-03-01", "end_day": "2026-03-10", "budget": 900.0}
    deliver(workspace, "flights", [flight | {"campaign_id": "la", "timezone": ZONES["la"]}])
    days = (f"2026-03-{day:02}" for day in range(5, 10))
    deliver(workspace, "campaigns", [budget(96, "tokyo", d, timezone=ZONES["tokyo"]) for d in days])
    return workspace


def test_each_campaigns_day_is_cut_at_its_own_midnight(workspace):
    catalog = catalog_of(workspace)
    la, tokyo, utc = (catalog.filter(campaign_id=name) for name in ZONES)
    assert la["spend"].to_list() == [32, 96, 96, 96, 92, 68]
    assert la["partly_logged"].to_list() == [True, False, False, False, False, True]
    assert tokyo["spend"].to_list() == [60, 96, 96, 96, 96, 36]
    assert tokyo["partly_logged"].to_list() == [True, False, False, False, False, True]
    assert (utc["spend"].to_list(), utc["partly_logged"].any()) == ([96] * 5, False)
    assert la["active_steps"][1:5].to_list() == [24] * 4
    # Three days before the logs are taken to have spent evenly, and two days are left.
    assert la["budget"][-1] == pytest.approx((900 - 3 * 90 - 412) / 2, rel=0.02)
    assert lake_days(workspace) == [date(2026, 3, day) for day in range(4, 11)]


def test_a_large_day_is_cut_in_the_same_way(workspace, tmp_path, monkeypatch):
    shutil.copytree(workspace.root / "lake", tmp_path / "lake")
    day, small = date(2026, 3, 8), catalog_of(workspace)
    monkeypatch.setattr(sharding, "SHARD_ROWS", 200)
    large = read_catalog(build(workspace_with(tmp_path, SETTINGS), [day]))
    columns = "campaign_id", "spend", "first_step", "last_step", "optimal_value"
    assert large["shard"].max() == 1
    assert large.select(columns).equals(small.filter(day=day).select(columns))


def test_a_night_takes_each_campaigns_last_whole_day(workspace):
    checked = check_logged_days(workspace, find_logged_days(workspace, date(2026, 3, 9), True))
    assert (checked.day, checked.broken_days) == (date(2026, 3, 9), [])
    assert list(checked.episodes.values()) == [2, 3, 3, 3, 2]
    window = Window(catalog_of(workspace), 24)
    latest = window.catalog.group_by("campaign_id").last().sort("campaign_id")
    assert [day.day for day in latest["day"]] == [8, 9, 9]
    assert window.latest_profiles()[1].timezone.tolist()[:3] == [*list(ZONES.values())[:2], "UTC"]


def with_hours(folder, limited):
    """Three campaigns have twice the auctions after noon. On `limited` days they open at 18:00."""
    workspace, rows = workspace_with(folder, "steps_per_day = 8"), []
    for day in range(5):
        hours = np.append(np.arange(0, 12, 0.2), np.arange(12, 24, 0.1)) + 0.01
        for name in "abc":
            own = hours[hours > 18] if (name, day) in limited else hours
            rows += [auction(24 * day + h, 1, 1 + n % 3, 2, name) for n, h in enumerate(own)]
    deliver(workspace, "impressions", rows)
    terms = [budget(200, n, f"2026-03-{day + 1:02}", hours="18:00-24:00") for n, day in limited]
    deliver(workspace, "campaigns", terms)
    return workspace


def test_closed_hours_are_no_fault_and_leave_the_usual_day_whole(tmp_path):
    workspace = with_hours(tmp_path, [("a", day) for day in range(5)] + [("b", 4), ("c", 4)])
    assert not check_logged_days(workspace, find_logged_days(workspace, None, False)).broken_days
    _, profiles = Window(catalog_of(workspace), 8).latest_profiles()
    assert profiles.hours.tolist() == ["18:00-24:00"] * 3 + [""]
    # The first has never been open earlier, and borrows the others' curve.
    for row in range(3):
        assert profiles.auction_share[row] == pytest.approx([1 / 12] * 4 + [1 / 6] * 4, rel=0.05)
        assert profiles.spend_share[row] == pytest.approx([1 / 12] * 4 + [1 / 6] * 4, rel=0.05)
        assert 1 / profiles.per_auction[row] == pytest.approx(180, rel=0.02)


def test_a_weekend_on_which_most_campaigns_are_closed_is_no_fault(tmp_path):
    workspace, names = workspace_with(tmp_path), [f"c{number}" for number in range(12)]
    days = [(day, name) for day in range(2, 8) for name in (names if day < 7 else names[:1])]
    rows = [auction(24 * day - 24 + h, 1, 1, 2, name) for day, name in days for h in range(24)]
    deliver(workspace, "impressions", rows)
    week = {"start_day": "2026-03-02", "end_day": "2026-03-08", "budget": 900.0, "hours": "Mon-Fri"}
    deliver(workspace, "flights", [week | {"campaign_id": name} for name in names[1:]])
    assert not check_logged_days(workspace, find_logged_days(workspace, None, False)).broken_days


def test_no_replay_and_no_optimum_wins_outside_the_hours(tmp_path):
    workspace = workspace_with(tmp_path)
    deliver(workspace, "impressions", [auction(hour, 1, 1, 0.5) for hour in range(24)])
    deliver(workspace, "campaigns", [budget(100, hours="06:00-18:00")])
    totals = replay(workspace, 2.0)
    assert (totals["spend"], totals["optimal_value"]) == (12, 12)
