import signal
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox
from sorl_data.registry import Registry
from sorl_data.registry.export import publish_to
from sorl_data.serving import Bidder, Flight
from tests.server.live import serving_workspace
from tests.serving.models import DAY
from tests.serving.test_bidder import HOUR, MIDNIGHT, Steady

FLIGHT = Flight(DAY, DAY + timedelta(9), 10_000, spent_before_today=0)


def spend(bidder, hours, cost):
    bidder.bid("007", hours, 1.0, MIDNIGHT + hours * HOUR)
    bidder.won("007", hours, cost)


def books_at(bidder, policy, hours):
    """What the flight has spent before today, and what today has."""
    bidder.decision("007", MIDNIGHT + hours * HOUR)
    asked = policy.asked[-1]
    return getattr(asked["budget"], "spent_before_today", None), asked["spent"]


@pytest.fixture(params=["folder", "bucket"])
def records(request, tmp_path):
    return tmp_path if request.param == "folder" else f"{request.getfixturevalue('bucket')}/records"


def test_a_restart_goes_on_from_what_the_day_and_the_flight_have_spent(records):
    policy = Steady()
    with Bidder(policy, records) as first:
        first.set_terms("007", FLIGHT)
        spend(first, 12, 900)
        spend(first, 30, 400)
    with Bidder(policy, records) as between:  # It must hand on what it was never asked about.
        between.set_terms("other", 5.0)
        between.decision("other", MIDNIGHT + 31 * HOUR)
    for hours, expected in [(32, (900, 400)), (49, (1300, 0))]:
        with Bidder(policy, records) as later:
            later.set_terms("007", FLIGHT)
            assert books_at(later, policy, hours) == expected


@pytest.mark.slow
def test_a_killed_bidder_leaves_its_spend_and_nothing_that_ingest_refuses(tmp_path):
    workspace = serving_workspace(tmp_path)
    publish_to(workspace, live := tmp_path / "live", next(iter(Registry(workspace).statuses())))
    records = workspace.inbox / "decisions"
    program = f"""
import os, pathlib, sys, time
from sorl_data.serving import Bidder
bidder = Bidder(*sys.argv[1:])
bidder.set_terms("007", 1500)
bidder.bid("007", 1, 0.02, {MIDNIGHT + HOUR})
bidder.won("007", 1, 1400)
while not any("1400" in file.read_text() for file in pathlib.Path(sys.argv[2]).glob(".b*/[!.]*")):
    time.sleep(0.1)
os.kill(os.getpid(), 9)
"""
    ended = subprocess.run([sys.executable, "-c", program, live, records], timeout=60, check=False)
    assert ended.returncode == -signal.SIGKILL
    with Bidder(live, records) as bidder:
        bidder.set_terms("007", 1500)
        assert 0 < bidder.decision("007", MIDNIGHT + 2 * HOUR).money_left <= 100
    assert len(list((records / ".books").iterdir())) == 1
    workspace.settings_file.write_text("[ingest]\nsettle_seconds = 0\n")
    taken = ingest_inbox(type(workspace).open(workspace.root))
    assert [each.status for each in taken] == ["ingested"] * 2


def test_each_replica_takes_its_part_of_the_spend_and_your_own_figure_comes_first(tmp_path):
    policy = Steady()
    with Bidder(policy, tmp_path, replicas=2) as first:
        first.set_terms("007", 1500)
        spend(first, 1, 300)
    with Bidder(policy, tmp_path, replicas=3) as later:
        later.set_terms("007", 1500)
        assert books_at(later, policy, 2) == (None, 600)
        later.set_terms("007", 1500, spent=450, day=DAY)
        assert books_at(later, policy, 2) == (None, 450)


def test_days_that_are_played_again_start_afresh(tmp_path):
    policy = Steady()
    for _ in range(2):
        with Bidder(policy, tmp_path) as bidder:
            bidder.set_terms("007", FLIGHT)
            assert books_at(bidder, policy, 1) == (0, 0)
            spend(bidder, 2, 100)
            spend(bidder, 50, 100)


def test_damaged_books_are_named(tmp_path):
    (tmp_path / ".books").mkdir()
    (tmp_path / ".books/1234").write_text('["007", "2026-03')
    with pytest.raises(SorlError, match="1234 is damaged"):
        Bidder(Steady(), tmp_path)


@pytest.mark.parametrize("has_bid", [False, True])
def test_a_spend_that_is_told_before_midnight_goes_to_the_flight_and_not_the_next_day(has_bid):
    bidder = Bidder(policy := Steady())
    if has_bid:
        bidder.set_terms("007", FLIGHT)
        spend(bidder, 23, 5)
    bidder.set_terms("007", FLIGHT, spent=990, day=DAY)
    assert books_at(bidder, policy, 24) == (990, 0)


def test_a_time_stands_for_the_campaigns_own_day():
    bidder, now = Bidder(policy := Steady()), datetime.fromtimestamp(MIDNIGHT + 26 * HOUR, UTC)
    bidder.set_terms("007", 1500, timezone="America/Los_Angeles", spent=990, day=now)
    assert books_at(bidder, policy, 26) == (None, 990)


@pytest.mark.parametrize(
    ("figure", "day", "expected"),
    [(100, None, 150), (150, None, 150), (170, None, 170), (120, DAY + timedelta(2), 120)],
)
def test_a_new_figure_counts_no_day_twice_though_it_overtakes_the_last_auctions(
    figure, day, expected
):
    bidder = Bidder(policy := Steady())
    bidder.set_terms("007", FLIGHT)
    spend(bidder, 12, 100)
    spend(bidder, 47.9, 50)
    bidder.set_terms("007", replace(FLIGHT, spent_before_today=figure), day=day)
    bidder.decision("007", MIDNIGHT + 47.999 * HOUR)
    spend(bidder, 48, 30)
    assert books_at(bidder, policy, 72) == (expected + 30, 0)


@pytest.mark.parametrize("reported", [None, 100.0])
def test_a_promotion_at_noon_does_not_spend_the_incumbents_morning_again(tmp_path, reported):
    workspace, live = serving_workspace(tmp_path), tmp_path / "live"
    promoted = next(iter(Registry(workspace).statuses()))
    publish_to(workspace, live, None)
    with Bidder(live) as bidder:
        bidder.set_terms("007", 1000)
        assert bidder.bid("007", 1, 0.02, MIDNIGHT + 12 * HOUR) is None
        if reported:
            bidder.won("007", 1, reported)
        publish_to(workspace, live, promoted)
        bidder.refresh()
        left = bidder.decision("007", MIDNIGHT + 12 * HOUR).money_left
        next_day = bidder.decision("007", MIDNIGHT + 24 * HOUR).money_left
    model = Registry(workspace).policy(promoted).model
    usual = model.profile_on(model.row_of("007"), DAY.weekday())
    morning = reported or 1000 * usual.spend_share[: usual.steps // 2].sum()
    assert morning > 50 and left == pytest.approx(1000 - morning, rel=0.05) and next_day == 1000
