import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox
from sorl_data.registry import Registry
from sorl_data.registry.export import publish_to
from sorl_data.serving import Bidder, Flight, Rollout, books
from tests.server.live import serving_workspace, wait_until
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


def test_a_process_that_waits_for_a_campaign_takes_what_the_other_spent_meanwhile(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(books, "_SAVE_SECONDS", 0.2)
    with Bidder(Steady(), tmp_path) as old, Bidder(policy := Steady(), tmp_path) as new:
        for bidder in (old, new):
            bidder.set_terms("007", replace(FLIGHT, spent_before_today=np.float32(50)))
        spend(old, 1, 900)
        wait_until(lambda: getattr(new._kept.latest("007"), "spent", 0))
        assert books_at(new, policy, 2) == (50, 900)


def test_a_removed_campaign_starts_from_its_new_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(books, "_SAVE_SECONDS", 0.2)
    with Bidder(policy := Steady(), tmp_path) as bidder:
        bidder.set_terms("007", replace(FLIGHT, spent_before_today=9000))
        bidder.decision("007", MIDNIGHT)
        wait_until(lambda: any(tmp_path.glob(".books/[!.]*")))
        bidder.remove("007")
        bidder.set_terms("007", replace(FLIGHT, spent_before_today=900))
        assert books_at(bidder, policy, 1) == (900, 0)


def test_a_correction_outlives_the_copy_in_another_processs_file(tmp_path):
    with Bidder(Steady(), tmp_path) as first:
        first.set_terms("007", 1500, spent=900, day=DAY)
        first.decision("007", MIDNIGHT)
    with Bidder(Steady(), tmp_path) as other:
        other.set_terms("other", 5.0)
        other.decision("other", MIDNIGHT + 9000 * HOUR)  # A wrong clock ages no other books.
        with Bidder(Steady(), tmp_path) as second:
            second.set_terms("007", 1500, spent=300, day=DAY)
            second.decision("007", MIDNIGHT + HOUR)
    with Bidder(policy := Steady(), tmp_path) as last:
        last.set_terms("007", 1500)
        assert books_at(last, policy, 2) == (None, 300)


def test_still_files_are_deleted_and_old_books_forgotten(tmp_path):
    (folder := tmp_path / ".books").mkdir()
    for name, days_ago in {"007": 1, "ended": 100}.items():
        entry = [name, time.time() - 86_400 * days_ago, str(DAY), 70, "", 0, None]
        (folder / name).write_text(json.dumps(entry))
    with Bidder(Steady(), tmp_path) as bidder:
        bidder.set_terms("other", 5.0)
        bidder.decision("other", MIDNIGHT)
    (file,) = folder.iterdir()
    assert [json.loads(line)[0] for line in file.read_text().splitlines()] == ["007", "other"]


def test_todays_spend_beside_an_old_figure_leaves_the_flights_count():
    bidder = Bidder(policy := Steady())
    bidder.set_terms("007", FLIGHT)
    spend(bidder, 12, 9000)
    bidder.set_terms("007", FLIGHT, spent=10, day=DAY + timedelta(1))
    assert books_at(bidder, policy, 30) == (9000, 10)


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


@pytest.mark.parametrize(("figure", "expected"), [(100, 150), (150, 150), (170, 170)])
def test_a_new_figure_counts_no_day_twice_though_it_overtakes_the_last_auctions(figure, expected):
    bidder = Bidder(policy := Steady())
    bidder.set_terms("007", FLIGHT)
    spend(bidder, 12, 100)
    spend(bidder, 47.9, 50)
    bidder.set_terms("007", replace(FLIGHT, spent_before_today=figure))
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


def usual_between(policy, first_hour, last_hour):
    usual = policy.model.profile_on(policy.model.row_of("007"), DAY.weekday())
    return usual.spend_share[first_hour:last_hour].sum()


def test_the_incumbents_hours_count_across_a_restart_and_a_pause(tmp_path):
    policy = Steady()
    for source, budget, hours in [(policy, 1000, 1), (Rollout(None), 1000, 2), (policy, 0, 17)]:
        with Bidder(source, tmp_path) as bidder:
            bidder.set_terms("007", budget)
            if bidder.bid("007", 1, 1.0, MIDNIGHT + hours * HOUR):
                bidder.won("007", 1, 40)
    with Bidder(policy, tmp_path) as bidder:
        bidder.set_terms("007", 1000)
        spent = books_at(bidder, policy, 17)[1]
    assert spent == pytest.approx(40 + 1000 * usual_between(policy, 2, 17))


def test_the_incumbent_spent_nothing_before_a_flight_began(tmp_path):
    policy, flight = Steady(), Flight(datetime(*DAY.timetuple()[:3], 12), DAY, 1000, 0)
    for source in (Rollout(None), policy):
        with Bidder(source, tmp_path) as bidder:
            bidder.set_terms("007", flight)
            bidder.decision("007", MIDNIGHT + 13 * HOUR)
    share = usual_between(policy, 12, 13) / usual_between(policy, 12, 24)
    assert policy.asked[-1]["spent"] == pytest.approx(1000 * share)


@pytest.mark.parametrize(("zone", "local_hour"), [("America/Los_Angeles", 12), ("Asia/Tokyo", 5)])
def test_wins_from_before_the_zone_was_known_are_not_taken_for_the_local_days(zone, local_hour):
    bidder, policy = Bidder(Rollout(None)), Steady()
    bidder.set_terms("007", 1000)
    spend(bidder, 19.5, 900)
    policy._workspace_zone = zone
    bidder._use(Rollout(policy))
    spent = books_at(bidder, policy, 20)[1]
    assert spent == pytest.approx(1000 * usual_between(policy, 0, local_hour))


@pytest.mark.parametrize(
    ("reported", "figure", "expected"), [(0, 0, 3000), (0, 1800, 1800), (400, 0, 1200)]
)
def test_a_flight_counts_the_incumbents_whole_days(tmp_path, reported, figure, expected):
    with Bidder(Rollout(None), tmp_path) as bidder:
        bidder.set_terms("007", FLIGHT)
        for hours in (12, 36, 60):
            bidder.bid("007", hours, 1.0, MIDNIGHT + hours * HOUR)
            if reported:
                bidder.won("007", hours, reported)
    with Bidder(policy := Steady(), tmp_path) as bidder:
        bidder.set_terms("007", replace(FLIGHT, spent_before_today=figure))
        assert books_at(bidder, policy, 72) == (pytest.approx(expected), 0)
