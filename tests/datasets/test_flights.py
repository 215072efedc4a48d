from datetime import date, timedelta

import pytest

from sorl_data import lake
from sorl_data.datasets.amendments import delivered_flights
from sorl_data.datasets.builder import build
from sorl_data.estimate.caveats import caveats
from sorl_data.ingest import ingest
from sorl_data.query import query
from sorl_data.replay import replay
from sorl_data.replay.totals import select_episodes
from tests.logs import auction, budget, deliver, workspace_with

pytestmark = pytest.mark.slow


def flight(amount, first=1, last=4, **more):
    days = {"start_day": f"2026-03-{first:02}", "end_day": f"2026-03-{last:02}"}
    return {"campaign_id": "a", "budget": float(amount)} | days | more


def logs(folder, wins, losses=0):
    """Each day from 1 March wins that many auctions for 1 each, and loses some that cost 2."""
    workspace = workspace_with(folder)
    rows = [
        auction(24 * day + n / 10, 1, 1 if n < count else 2, 1.5)
        for day, count in enumerate(wins)
        for n in range(count + losses)
    ]
    deliver(workspace, "impressions", rows)
    return workspace


def column(workspace, name):
    return query(workspace, "FROM episodes ORDER BY day")[name].to_pylist()


def warnings(workspace):
    return " ".join(caveats(select_episodes(workspace, None, date.min, date.max)))


def test_a_short_day_is_made_up_for_and_a_campaigns_row_overrides_the_plan(tmp_path):
    workspace = logs(tmp_path, [10, 10, 10, 10])
    deliver(workspace, "flights", [flight(100, cpa_target=3.0, max_bid=9.0, daily_cap=60.0)])
    assert column(workspace, "budget") == pytest.approx([25, 30, 40, 60])
    before = build(workspace)
    deliver(workspace, "campaigns", [budget(12, day="2026-03-02", cpa_target=0.0)])
    assert column(workspace, "budget") == pytest.approx([25, 12, 40, 60])
    assert column(workspace, "cpa_target") == [3, None, 3, 3]
    assert column(workspace, "max_bid") == [9] * 4
    assert column(workspace, "budget_is_planned") == [True, False, True, True]
    assert [before[day] == folder for day, folder in build(workspace).items()].count(False) == 1
    assert not warnings(workspace).count("flight")


def test_late_rows_change_the_plan_of_the_days_after_them(tmp_path):
    workspace = logs(tmp_path, [10, 10])
    deliver(workspace, "flights", [flight(40, last=2)])
    assert column(workspace, "budget") == pytest.approx([20, 30])
    deliver(workspace, "impressions", [auction(5, 1, 1.25, 1.5)])
    assert column(workspace, "budget") == pytest.approx([20, 28.75])


def test_a_busy_weekday_gets_more_of_the_money(tmp_path):
    first = date(2026, 3, 1)
    workspace = logs(tmp_path, [6 if (first + timedelta(n)).weekday() else 18 for n in range(16)])
    deliver(workspace, "flights", [flight(100, first=16, last=17)])
    assert 70 < column(workspace, "budget")[-1] <= 75


def test_a_replay_ends_a_flight_on_budget_whatever_the_logs_spent(tmp_path):
    workspace = logs(tmp_path, [2, 2, 2, 2], losses=30)
    deliver(workspace, "flights", [flight(100)])
    assert sum(column(workspace, "budget")) > 150
    totals = replay(workspace, 5.0)
    assert 99 <= totals["spend"] <= 100
    assert totals["incumbent_spend"] == 8


def delivered(workspace, text):
    path = workspace.root / f"flights-{len(list(workspace.root.glob('*.csv')))}.csv"
    path.write_text(text)
    return ingest(workspace, [path], "flights", max_bad_share=1.0)[0]


def test_a_flight_that_comes_again_with_an_earlier_start_takes_its_place(tmp_path):
    workspace = logs(tmp_path, [10, 10])
    deliver(workspace, "flights", [flight(999, first=2)])
    deliver(workspace, "flights", [flight(100)])
    assert column(workspace, "budget") == pytest.approx([25, 30])


def test_an_amendment_holds_from_the_first_day_not_yet_logged(tmp_path):
    workspace = logs(tmp_path, [10, 10])
    deliver(workspace, "flights", [flight(100, cpa_target=3.0)])
    before, text = build(workspace), "campaign_id,start_day,end_day,budget,cpa_target\n"
    text += "a,2026-03-01,2026-03-04,200,5\n"
    assert "hold from 2026-03-03" in delivered(workspace, text).message
    assert build(workspace) == before
    deliver(workspace, "impressions", [auction(50, 1, 1, 1.5)])
    again = delivered(workspace, text + "\n")
    assert (again.duplicates, again.replaced, again.message) == (1, 0, "")
    assert column(workspace, "budget") == pytest.approx([25, 30, 90])
    assert column(workspace, "cpa_target") == [3, 3, 5]
    deliver(workspace, "flights", [flight(70, effective_from="2026-03-02")])
    assert column(workspace, "budget") == pytest.approx([25, 20, 90])


def test_a_whole_timeline_can_be_delivered_again(tmp_path):
    workspace = logs(tmp_path, [10, 10])
    timeline = [flight(100, effective_from=None), flight(70, effective_from="2026-03-02")]
    deliver(workspace, "flights", timeline)
    deliver(workspace, "flights", [*timeline, flight(500, effective_from="2026-03-04")])
    assert query(workspace, "FROM flights").num_rows == 3


def test_a_top_up_that_is_sent_as_a_new_flight_leaves_the_earlier_days_alone(tmp_path):
    workspace = logs(tmp_path, [10, 10, 10])
    deliver(workspace, "flights", [flight(100, cpa_target=3.0)])
    deliver(workspace, "flights", [flight(300, first=3)])
    assert column(workspace, "budget") == pytest.approx([25, 30, 150])
    assert column(workspace, "cpa_target") == [3, 3, None]
    assert "overlaps another" in warnings(workspace)


def test_a_shared_boundary_day_is_the_later_flights(tmp_path):
    workspace = logs(tmp_path, [10, 10, 10])
    deliver(workspace, "flights", [flight(300, first=3), flight(40, last=3)])
    assert column(workspace, "budget") == pytest.approx([20, 30, 150])
    assert "flight" not in warnings(workspace)


def test_times_of_day_are_read_in_the_campaigns_zone_and_bad_terms_are_set_aside(tmp_path):
    workspace = logs(tmp_path, [10])
    result = delivered(
        workspace,
        """campaign_id,start_day,end_day,budget,timezone,hours
a,2026-03-01 12:00,2026-03-02 23:59,90,,
b,2026-02-28T15:00:00Z,2026-03-04T14:59:59Z,1,Asia/Tokyo,
c,2026-03-01T00:00:00-08:00,2026-03-04T23:59:00-08:00,1,,
d,2026-03-01,2026-03-04,1,Tokyo,
e,2026-03-01,2026-03-04,1,,9 to 5
""",
    )
    assert result.quarantined == 2
    reasons = query(workspace, "SELECT reason FROM quarantine ORDER BY line")["reason"].to_pylist()
    assert [reason.split(" is not like")[0] for reason in reasons] == ["timezone", "hours"]
    days = "SELECT day(start_day), start_time, day(end_day), end_time FROM flights ORDER BY line"
    found = [tuple(row.values()) for row in query(workspace, days).to_pylist()]
    assert found == [(1, "12:00", 2, None), (1, None, 4, None), (1, None, 4, None)]
    assert column(workspace, "budget") == pytest.approx([30])


def test_times_in_their_own_columns_are_read_alike_and_may_not_end_before_they_start(tmp_path):
    workspace = workspace_with(tmp_path)
    result = delivered(
        workspace,
        """campaign_id,start_day,end_day,start_time,end_time,budget
a,2026-03-01,2026-03-02,00:00,00:00,1
b,2026-03-01,2026-03-01,9:00,13:59:59,1
c,2026-03-01,2026-03-01,14:00,9:00,1
d,2026-03-01 14:00,2026-03-01 12:00,,,1
""",
    )
    assert (result.quarantined, "ends before it starts" in result.message) == (2, True)
    rows = delivered_flights(lake.snapshot(workspace, "flights"))
    assert rows["start_time", "end_time"].rows() == [(None, None), ("09:00", "14:00")]


def test_days_from_before_the_logs_count_as_spent_evenly_with_a_warning(tmp_path):
    workspace = logs(tmp_path, [10])
    deliver(workspace, "flights", [flight(100, last=2, start_day="2026-02-21")])
    assert column(workspace, "budget") == pytest.approx([10])
    assert "earlier days that have no logs" in warnings(workspace)
    told = {"start_day": "2026-02-21", "effective_from": "2026-02-21", "spent_before": 30.0}
    deliver(workspace, "flights", [flight(100, last=2, **told)])
    assert column(workspace, "budget") == pytest.approx([35])
    assert "no logs" not in warnings(workspace)


@pytest.mark.parametrize("log_timezone", [None, "Europe/Paris"])
def test_an_end_at_midnight_includes_its_day_only_if_it_is_a_date(tmp_path, log_timezone):
    workspace = workspace_with(tmp_path / "ws")
    (path := tmp_path / "flights.csv").write_text(
        "campaign_id,start_day,end_day,budget\n"
        "instant,2026-03-02T00:00:00Z,2026-03-09T00:00:00Z,1\n"
        "one day,2026-03-08T00:00:00Z,2026-03-08T00:00:00Z,1\n"
        "sheet,2026-03-02 00:00:00,2026-03-08 00:00:00,1\n"
    )
    ingest(workspace, [path], "flights", log_timezone=log_timezone)
    ends = query(workspace, "SELECT end_day::VARCHAR AS day, end_time FROM flights").to_pylist()
    assert ends == [{"day": "2026-03-08", "end_time": None}] * 3
