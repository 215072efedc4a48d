import json
import sys
import tracemalloc
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.registry.export import publish_to
from sorl_data.serving import Bidder, Flight, Policy, RequestError, Rollout, StepStats, in_canary
from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from tests.server.live import serving_workspace, wait_until
from tests.serving.models import DAY, random_model, random_policy, random_shading

POLICY = random_policy(shading=random_shading())
MIDNIGHT = datetime(DAY.year, DAY.month, DAY.day, tzinfo=UTC).timestamp()
HOUR = 3600
SECOND_PRICE = {"auction_type": "second_price"}


class Steady(Policy):
    """Always bids the value itself, so that only the bidder holds the spend back."""

    def __init__(self, max_spend=np.inf):
        model = random_model()
        usual = model.profiles._replace(bids_per_spend=np.full(4, 5.0))
        super().__init__(replace(model, profiles=usual), {"policy_id": "steady"})
        self.max_spend, self.asked = max_spend, []

    def decide(self, campaign_id, day, budget, history, **others):
        self.asked.append({"budget": budget, "history": history, **others})
        decision = super().decide(campaign_id, day, budget, history, **others)
        return replace(decision, multiplier=1.0, max_spend=self.max_spend)


def bidder_of(policy, budget=1500.0, **options):
    bidder = Bidder(policy, **options)
    bidder.set_terms("007", budget)
    return bidder


def play(bidder, hours, wins_every, minutes_late, start=MIDNIGHT, says_lost=False):
    """Ten auctions a minute, each worth 1. Returns every bid, and the true spend."""
    bids, spend, notices = [], 0.0, deque()
    for number in range(round(hours * 600)):
        now = start + 6 * number
        while notices and notices[0][0] <= now:
            bidder.won("007", *notices.popleft()[1:])
        bids.append(bid := bidder.bid("007", now, 1.0, now))
        if bid and number % wins_every == 0:
            spend += bid
            notices.append((now + 60 * minutes_late, now, bid))
        elif says_lost:
            bidder.lost("007", now)
    return np.array(bids), spend


@pytest.mark.parametrize("campaign_id", ["007", "cents", "new"])
def test_its_bids_are_the_policys(campaign_id):
    bidder, random = Bidder(POLICY), np.random.default_rng(0)
    bidder.set_terms(campaign_id, 1e6, max_bid=3.0)
    decision = bidder.decision(campaign_id, MIDNIGHT)
    assert decision == POLICY.decide(campaign_id, DAY, 1e6, max_bid=3.0)
    contexts = [None, {"x_exchange": "a"}]
    contexts += [{"x_exchange": name, "x_device": "phone"} for name in ("b", "né", "other")]
    for number, value in enumerate([0.0, *random.lognormal(-4, 2.5, 200)]):
        auction = {
            "auction_type": "first_price" if number % 4 else "second_price",
            "floor": [None, np.nan, decision.multiplier * value * 0.7][number % 3],
            "context": contexts[number % 5],
        }
        bid = bidder.bid(campaign_id, number, value, MIDNIGHT, **auction)
        assert bid == POLICY.bids(decision, value, **auction)
        bidder.lost(campaign_id, number)


def test_a_notice_counts_once_and_under_its_own_auctions_step():
    bidder = bidder_of(POLICY)
    first = bidder.decision("007", MIDNIGHT).multiplier
    for name, value in {"a": 0.01, "b": 0.02, "c": 0.04}.items():
        bidder.bid("007", name, value, MIDNIGHT)
    second = bidder.decision("007", MIDNIGHT + HOUR).multiplier
    bidder.bid("007", "d", 0.03, MIDNIGHT + HOUR)
    for _ in range(2):
        bidder.won("007", "a", 0.25, market_price=0.125)
        bidder.lost("007", "a", market_price=9.0)
        bidder.lost("007", "b")
        bidder.won("007", "b", 0.5)
        bidder.lost("007", "c", market_price=2.0)
        bidder.won("007", "from before a restart", 4.0)
        bidder.won("no such campaign", "a", 8.0)
    history = [
        StepStats(first, 3, 0.07, 2, 0.03, 0.75, 1.0625),
        StepStats(second, 1, 0.03, 0, 0, 0),
        StepStats(second, 0, 0, 0, 0, 0),
    ]
    expected = POLICY.decide("007", DAY, 1500.0, history, spent=4.75)
    decided = bidder.decision("007", MIDNIGHT + 3 * HOUR)
    assert decided.multiplier == pytest.approx(expected.multiplier)
    assert decided.money_left == pytest.approx(expected.money_left)


@pytest.mark.parametrize(
    ("now", "day", "step"),
    [
        (datetime(2026, 3, 2, 4, 59, 59, tzinfo=UTC), date(2026, 3, 1), 23),
        (datetime(2026, 3, 2, 5, tzinfo=UTC), date(2026, 3, 2), 0),
        (datetime(2026, 3, 2, 13, 30), date(2026, 3, 2), 13),
        (datetime(2026, 3, 8, 12, 29), date(2026, 3, 8), 11),  # This day has 23 hours,
        (datetime(2026, 3, 8, 12, 30), date(2026, 3, 8), 12),
        (datetime(2026, 11, 1, 11, 30), date(2026, 11, 1), 12),  # and this one 25.
    ],
)
def test_steps_are_equal_parts_of_the_workspaces_day(now, day, step):
    manifest = {"policy_id": "p", "settings": {"timezone": "America/New_York"}}
    decision = bidder_of(Policy(POLICY.model, manifest)).decision("007", now)
    assert (decision.day, decision.step) == (day, step)


def test_it_stops_at_max_spend_and_reports_only_the_auctions_that_it_bid_on():
    policy = Steady(max_spend=20)
    bids, spend = play(bidder_of(policy), hours=1.1, wins_every=1, minutes_late=0)
    assert bids[:600].sum() == 20 and spend == 40
    assert policy.asked[-1]["history"][0, :6].tolist() == [1, 20, 20, 20, 20, 20]


def test_open_bids_count_at_their_usual_cost_until_they_are_lost():
    bidder = bidder_of(Steady(max_spend=20))
    bids = [bidder.bid("007", number, 1.0, MIDNIGHT) for number in range(200)]
    assert sum(bids) == 100
    for number in range(100):
        bidder.lost("007", number)
    assert bidder.bid("007", "next", 1.0, MIDNIGHT) == 1


def test_before_any_win_is_heard_the_open_bids_could_all_win():
    assert play(bidder_of(Steady(), 100), hours=2, wins_every=1, minutes_late=60)[1] == 100


@pytest.mark.parametrize("says_lost", [False, True])
@pytest.mark.parametrize("minutes_late", [0, 7, 60])
def test_late_notices_neither_starve_a_step_nor_run_far_over_budget(minutes_late, says_lost):
    bidder = bidder_of(Steady(max_spend=200), 1000)
    bids, spend = play(bidder, 12, 5, minutes_late, says_lost=says_lost)
    assert (bids[: 8 * 600] == 1).all()
    assert 999 <= spend <= (1025 if minutes_late else 1000)


def test_when_notices_stop_it_goes_by_what_bids_have_cost_so_far():
    bidder = bidder_of(Steady(), 1000)
    heard = play(bidder, 3, 5, minutes_late=0)[1]
    unheard = play(bidder, 12, 5, minutes_late=1440, start=MIDNIGHT + 3 * HOUR)[1]
    assert 999 <= heard + unheard <= 1035


def test_a_restart_is_told_the_spend_and_midnight_forgets_it():
    policy = Steady()
    bidder = Bidder(policy)
    bidder.set_terms("007", 100, spent=90, day=DAY)
    assert play(bidder, 1, 1, 0, start=MIDNIGHT + 12 * HOUR)[1] == pytest.approx(10)
    assert policy.asked[0]["spent"] == 90
    assert policy.asked[0]["history"][:, 0].tolist() == [0] * 12
    bidder.set_terms("007", 100, spent=100, day=DAY)
    assert play(bidder, 1, 1, 0, start=MIDNIGHT + 24 * HOUR)[1] == pytest.approx(100)


def test_new_terms_hold_at_once():
    bidder = bidder_of(POLICY)
    assert bidder.bid("007", 1, 0.02, MIDNIGHT) > 0.001
    bidder.set_terms("007", 1500, max_bid=0.001)
    assert bidder.bid("007", 2, 0.02, MIDNIGHT) == 0.001
    bidder.set_terms("007", 0)
    assert bidder.bid("007", 3, 0.02, MIDNIGHT) == 0
    bidder.remove("007")
    assert bidder.bid("007", 4, 0.02, MIDNIGHT) is None


def test_a_flight_counts_each_day_once_and_a_late_win_in_its_own_day():
    policy, flight = Steady(), Flight(DAY, DAY + timedelta(9), 10_000, spent_before_today=500)
    bidder = bidder_of(policy, flight)

    def asked_at(hours):
        bidder.decision("007", MIDNIGHT + hours * HOUR)
        return policy.asked[-1]["budget"].spent_before_today, policy.asked[-1]["spent"]

    for name in "ab":
        bidder.bid("007", name, 10.0, MIDNIGHT + 23.5 * HOUR)
    bidder.won("007", "a", 7.0)
    assert asked_at(24) == (507, 0)
    bidder.won("007", "b", 2.0)
    bidder.set_terms("007", flight, max_bid=5.0)
    assert asked_at(25) == (509, 0)
    bidder.won("007", "unknown", 1.0)
    bidder.set_terms("007", replace(flight, spent_before_today=510))
    assert asked_at(48) == (510, 0)


def test_each_replica_spends_its_part_and_decides_for_the_whole():
    policy = Steady()
    assert play(bidder_of(policy, 90, replicas=3), 1.1, 1, 0)[1] == pytest.approx(30)
    assert policy.asked[-1]["spent"] == pytest.approx(90)
    assert policy.asked[-1]["history"][0, :6] == pytest.approx([1, 90, 90, 90, 90, 90])


def test_threads_lose_no_notice_and_count_none_twice():
    policy, interval = Steady(), sys.getswitchinterval()
    bidder = bidder_of(policy, 1e6)

    def work(thread):
        for number in range(500):
            bidder.bid("007", (thread, number), 1.0, MIDNIGHT + 14 * number)
            bidder.won("007", (thread, number), 0.5)
            bidder.won("007", (thread, number), 0.5)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    bidder.decision("007", MIDNIGHT + 2 * HOUR)
    assert policy.asked[-1]["history"][:, 1:6].sum(axis=0).tolist() == [2000] * 4 + [1000]
    assert [asked["step"] for asked in policy.asked] == [0, 1, 2]


@pytest.mark.parametrize(("seconds_apart", "most"), [(0, 500), (40, 1_000_000)])
def test_memory_stops_growing(seconds_apart, most):
    bidder, sizes = bidder_of(POLICY, 1e9, max_remembered=most), []
    tracemalloc.start()
    for number in range(2100):
        bidder.bid("007", str(number), 0.02, MIDNIGHT + seconds_apart * number)
        if number % 700 == 699:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 700 * 100


def test_it_routes_to_the_canary_or_leaves_a_campaign_to_the_incumbent():
    bidder, names = Bidder(Rollout(None, POLICY, 0.5)), [f"c{number}" for number in range(12)]
    for name in names:
        bidder.set_terms(name, 100)
    ours = [bidder.bid(name, 1, 0.02, MIDNIGHT) is not None for name in names]
    assert ours == [in_canary(name, POLICY.policy_id, 0.5) for name in names]
    assert 0 < sum(ours) < 12


def test_it_follows_a_folder_through_damage_and_records_each_decision(tmp_path):
    workspace, live = serving_workspace(tmp_path), tmp_path / "live"
    first, second, _ = Registry(workspace).statuses()
    publish_to(workspace, live, None)
    with bidder_of(live, records=tmp_path / "records", poll_seconds=0.02) as bidder:
        assert bidder.bid("007", 1, 0.02, MIDNIGHT + HOUR) is None
        bidder.won("007", 1, 40.0)
        publish_to(workspace, live, first)
        wait_until(lambda: bidder.decision("007", MIDNIGHT + HOUR))
        assert bidder.decision("007", MIDNIGHT + HOUR).money_left <= 1460

        live.rename(tmp_path / "away")
        bidder.refresh()
        assert "holds no model" in bidder.problem
        assert bidder.bid("007", 2, 0.02, MIDNIGHT + 2 * HOUR) > 0
        publish_to(workspace, live, second)
        bidder.refresh()
        last = bidder.decision("007", MIDNIGHT + 2 * HOUR)
        assert bidder.problem is None
    lines = "".join(file.read_text() for file in sorted(tmp_path.glob("records/*.jsonl")))
    records = [json.loads(line) for line in lines.splitlines()]
    assert [(one["policy_id"], one["step"]) for one in records] == [
        (first, 1),
        (first, 2),
        (second, 2),
    ]
    assert records[-1] == last.to_record()
    with pytest.raises(RequestError, match="closed"):
        bidder.bid("007", 3, 0.02)


def test_records_wait_while_they_cannot_be_written(tmp_path):
    folder = tmp_path / "records"
    with bidder_of(POLICY, records=folder) as bidder:
        folder.rmdir()
        folder.touch()
        decision = bidder.decision("007", MIDNIGHT)
        wait_until(lambda: bidder.problem)
        with pytest.raises(SorlError, match="cannot be recorded"):
            Bidder(POLICY, folder)
        folder.unlink()
    (file,) = folder.glob("*.jsonl")
    assert json.loads(file.read_text()) == decision.to_record()


def test_it_reads_from_a_bucket_and_records_in_one(bucket, tmp_path):
    workspace = serving_workspace(tmp_path)
    publish_to(workspace, f"{bucket}/live", next(iter(Registry(workspace).statuses())))
    with bidder_of(f"{bucket}/live", records=f"{bucket}/records") as bidder:
        decision = bidder.decision("007", MIDNIGHT)
    (stored,) = (
        one
        for one in objects.list_objects(locate(f"{bucket}/records", "A test"))
        if "served" in str(one)
    )
    assert json.loads(objects.read(stored.url)) == decision.to_record()


@pytest.mark.parametrize(
    "call",
    [
        lambda bidder: bidder.bid("007", 1, np.nan, MIDNIGHT),
        lambda bidder: bidder.bid("007", 1, "0.1", MIDNIGHT),
        lambda bidder: bidder.bid(7, 1, 0.1, MIDNIGHT),
        lambda bidder: bidder.bid("007", [1], 0.1, MIDNIGHT),
        lambda bidder: bidder.bid("007", 1, 0.1, MIDNIGHT * 1000),
        lambda bidder: bidder.bid("007", 1, 0.1, MIDNIGHT - 48 * HOUR),
        lambda bidder: bidder.bid("007", 1, 0.1, DAY),
        lambda bidder: bidder.bid("007", 1, 0.1, MIDNIGHT, "third_price"),
        lambda bidder: bidder.bid("007", 1, 0.1, MIDNIGHT, floor=-1),
        lambda bidder: bidder.bid("007", 1, 0.1, MIDNIGHT, context=["a"]),
        lambda bidder: bidder.won("007", 1, -1),
        lambda bidder: bidder.won("007", 1, None),
        lambda bidder: bidder.lost("007", 1, np.inf),
        lambda bidder: bidder.set_terms("007", -1),
        lambda bidder: bidder.set_terms("007", 1, cpa_target="low"),
        lambda bidder: bidder.set_terms("007", 1, spent=np.nan, day=DAY),
        lambda bidder: bidder.set_terms("007", 1, spent=0.5),
        lambda bidder: bidder.set_terms("007", Flight(DAY, DAY - timedelta(1), 1, 0)),
        lambda _: Bidder(POLICY, replicas=0),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call):
    bidder = bidder_of(POLICY)
    before = bidder.decision("007", MIDNIGHT)
    with pytest.raises(RequestError):
        call(bidder)
    assert bidder.decision("007", MIDNIGHT) is before


def test_a_flight_that_is_paused_or_topped_up_remembers_its_spend():
    flight = Flight(DAY, DAY + timedelta(2), 3000.0, 0.0)
    bidder = bidder_of(policy := Steady(), flight)
    bidder.bid("007", 1, 0.01, MIDNIGHT)
    bidder.won("007", 1, 1000.0)
    for hour, budget in enumerate([0.0, flight, replace(flight, budget=4000.0)], 23):
        bidder.set_terms("007", budget)
        bidder.decision("007", MIDNIGHT + hour * HOUR)
    assert [asked["budget"].spent_before_today for asked in policy.asked[-2:]] == [1000, 1000]


def test_one_time_from_tomorrow_does_not_give_today_another_budget():
    bidder = bidder_of(POLICY)
    bidder.bid("007", 1, 0.01, MIDNIGHT + 24 * HOUR)
    with pytest.raises(RequestError, match="over an hour earlier"):
        bidder.bid("007", 2, 0.01, MIDNIGHT + 12 * HOUR)


def test_the_last_of_the_money_is_not_bid_under_a_floor():
    assert bidder_of(Steady(), 0.5).bid("007", 1, 1.0, MIDNIGHT, floor=0.8) == 0


@pytest.mark.parametrize(("cap", "restated"), [(0.25, 0.25), (5.0, 1.0)])
def test_once_a_cap_is_raised_earlier_steps_count_at_what_they_really_bid(cap, restated):
    policy = Steady()
    bidder = Bidder(policy)
    bidder.set_terms("007", 1500.0, max_bid=cap)
    play(bidder, 2, wins_every=10, minutes_late=0)
    assert set(policy.asked[-1]["history"][:, 0]) == {1.0}
    bidder.set_terms("007", 1500.0, max_bid=10.0)
    bidder.decision("007", MIDNIGHT + 2 * HOUR)
    assert set(policy.asked[-1]["history"][:, 0]) == {restated}
