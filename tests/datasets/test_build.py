"""A handful of rows in, and the exact rows out."""

import shutil
from datetime import UTC, date, datetime, timedelta

import pytest

from sorl_data.datasets.builder import build, prune
from sorl_data.query import query
from tests.logs import auction, budget, deliver, workspace_with


def rows(workspace, sql):
    return [tuple(row.values()) for row in query(workspace, sql).to_pylist()]


@pytest.fixture
def workspace(tmp_path):
    return workspace_with(tmp_path / "it's [a] workspace")


def test_transitions_carry_the_tag_the_action_and_the_money(workspace):
    log = [
        auction(1, 1, 3, 10, policy_id="old"),
        auction(2, 3, 50, 30, policy_id="old"),
        auction(13, 2, 5, 8, policy_id="new"),
    ]
    deliver(workspace, "impressions", log)
    deliver(workspace, "campaigns", [budget(100)])
    columns = "step, action, money_left, next_money_left, auctions, value_won, done, end_reason"
    assert rows(workspace, f"SELECT {columns} FROM transitions") == [
        (0, 10, 100, 97, 2, 1, False, "day_over"),
        (1, None, 97, 97, 0, 0, False, "day_over"),
        (2, 4, 97, 92, 1, 2, False, "day_over"),
        (3, None, 92, 92, 0, 0, True, "day_over"),
    ]
    tags = rows(workspace, "SELECT policy_id, source FROM transitions WHERE auctions > 0")
    assert tags == [("old", "logged"), ("new", "logged")]


def test_a_bid_capped_by_the_money_left_does_not_lower_the_action(workspace):
    deliver(workspace, "impressions", [auction(1, 1, 9, 10), auction(2, 1, 3, 3)])
    deliver(workspace, "campaigns", [budget(12)])
    assert rows(workspace, "SELECT action, done, end_reason FROM transitions") == [
        (10, True, "budget_spent")
    ]


def test_a_recorded_decision_gives_the_action_before_and_after_exploration(workspace):
    deliver(workspace, "impressions", [auction(1, 1, 3, 11, policy_id="p")])
    decision = {"day": "2026-03-01", "campaign_id": "a", "step": 0, "policy_id": "p"}
    drawn = {"multiplier": 11.0, "planned_multiplier": 10.0, "density": 0.4}
    deliver(workspace, "decisions", [decision | drawn])
    found = rows(workspace, "SELECT policy_id, action, behaviour_action, density FROM transitions")
    assert found == [("p", 11, 10, 0.4)]


def test_landscapes_are_ordered_by_price_per_value_with_running_sums(workspace):
    log = [auction(1, 2, 10, 1), auction(2, 1, 2, 5), auction(3, 1, None, 1), auction(4, 0, 1, 0)]
    deliver(workspace, "impressions", log)
    columns = "multiplier_to_win, arrival, running_cost, running_value"
    assert rows(workspace, f"SELECT {columns} FROM landscapes") == [(2, 2, 2, 1), (5, 1, 12, 3)]


def test_budgets_are_by_day_and_a_missing_one_is_the_logged_spend(workspace):
    deliver(workspace, "impressions", [auction(24 * day + 1, 1, 3, 10) for day in range(3)])
    deliver(workspace, "campaigns", [budget(50), budget(70, day="2026-03-02"), budget(9, "idle")])
    found = rows(workspace, "SELECT budget, budget_is_logged_spend FROM episodes ORDER BY day")
    assert found == [(50, False), (70, False), (3, True)]


def test_first_price_and_censoring_are_read_from_the_log(workspace):
    log = [
        auction(1, 1, 3, 9.9994, "first", cost=10.0),
        auction(2, 1, 30, 10, "first"),
        auction(1, 1, 3, 10, "second"),
        auction(2, 1, 30, 10, "second"),
        auction(1, 1, 3, 10, "unpriced"),
        auction(2, 1, None, 10, "unpriced"),
        auction(1, 1, 3, 10, "wins only"),
    ]
    deliver(workspace, "impressions", log)
    assert rows(workspace, "SELECT first_price, censored FROM episodes") == [
        (True, False),
        (False, False),
        (False, True),
        (False, True),
    ]


@pytest.mark.parametrize(("day", "hours"), [(date(2026, 3, 29), 23), (date(2026, 10, 25), 25)])
def test_a_day_on_which_the_clocks_change_is_cut_into_equal_steps(tmp_path, day, hours):
    workspace = workspace_with(tmp_path, 'steps_per_day = 4\ntimezone = "Europe/Paris"')
    midnight = datetime(2026, day.month, day.day, tzinfo=UTC) - timedelta(hours=1 + (hours > 24))
    times = [midnight + timedelta(minutes=15 * quarter) for quarter in range(4 * hours)]
    deliver(workspace, "impressions", [auction(0, 1, 1, 2, ts=ts.isoformat()) for ts in times])
    found = rows(workspace, "SELECT day, step, auctions FROM transitions")
    assert found == [(day, step, hours) for step in range(4)]


def test_only_days_whose_inputs_changed_are_built_again(workspace):
    deliver(workspace, "impressions", [auction(24 * day + 1, 1, 3, 10) for day in range(3)])
    before = build(workspace)
    times = {
        day: (folder / "episodes.parquet").stat().st_mtime_ns for day, folder in before.items()
    }
    deliver(workspace, "impressions", [auction(2, 1, 4, 10)])
    deliver(workspace, "campaigns", [budget(5, day="2026-03-02")])
    after = build(workspace)
    kept = [(after[day] / "episodes.parquet").stat().st_mtime_ns == times[day] for day in before]
    assert kept == [False, False, True]
    prune(workspace)
    assert set((workspace.derived / "days").iterdir()) == set(after.values())


def test_a_build_clears_what_a_killed_one_had_staged(workspace):
    deliver(workspace, "impressions", [auction(1, 1, 3, 10)])
    (folder,) = build(workspace).values()
    (folder / "contents.json").rename(staged := folder / ".staging-1")
    assert list(build(workspace).values()) == [folder]
    assert not staged.exists()


def test_a_late_conversion_reaches_the_episode_and_derived_data_can_be_deleted(workspace):
    row = auction(1, 1, 3, 10, impression_id="i1", conversions=0.0)
    deliver(workspace, "impressions", [row])
    assert rows(workspace, "SELECT spend, conversions FROM episodes") == [(3, 0)]
    deliver(workspace, "impressions", [row | {"conversions": 1.0}])
    assert rows(workspace, "SELECT spend, conversions FROM episodes") == [(3, 1)]
    shutil.rmtree(workspace.derived)
    assert rows(workspace, "SELECT spend, conversions FROM episodes") == [(3, 1)]


@pytest.mark.parametrize(
    ("tag", "bid", "expected"),
    [
        ("p", 25, ("p", 40, 39, 0.4)),  # capped or shaded
        ("incumbent", 40, ("incumbent", 40, 40, None)),  # a shadow's decision
        (None, 40, ("untagged", 40, 40, None)),
    ],
)
def test_a_decision_counts_where_the_impressions_bear_its_tag(workspace, tag, bid, expected):
    deliver(workspace, "impressions", [auction(1, 1, 3, bid) | ({"policy_id": tag} if tag else {})])
    decision = {"day": "2026-03-01", "campaign_id": "a", "step": 0, "policy_id": "p"}
    drawn = {"multiplier": 40.0, "planned_multiplier": 39.0, "density": 0.4}
    deliver(workspace, "decisions", [decision | drawn])
    columns = "policy_id, action, behaviour_action, density"
    assert rows(workspace, f"SELECT {columns} FROM transitions") == [expected]


def test_a_decision_that_the_bids_exceed_is_not_believed(workspace):
    deliver(workspace, "impressions", [auction(1, 1, 3, 40, policy_id="p")])
    decision = {"day": "2026-03-01", "campaign_id": "a", "step": 0, "policy_id": "p"}
    drawn = {"multiplier": 30.0, "planned_multiplier": 29.0, "density": 0.4}
    deliver(workspace, "decisions", [decision | drawn])
    found = rows(workspace, "SELECT action, behaviour_action, density FROM transitions")
    assert found == [(40, 40, None)]


def test_what_is_attainable_is_what_a_multiplier_can_really_buy(workspace):
    first_price = [auction(h, 1, h, 9, "first", cost=9.0) for h in (1, 2, 3, 8)]
    deliver(workspace, "impressions", [*first_price, auction(1, 1, 5, 9, "tiny")])
    deliver(workspace, "campaigns", [budget(100, "first", cpa_target=3.5), budget(2, "tiny")])
    found = rows(workspace, "SELECT optimal_value, attainable_value, optimal_spend FROM episodes")
    assert found == [(4, 3, 9), (0.4, 0, 2)]
