from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from sorl_data.bidding.actor import Planner
from sorl_data.serving import Bidder, Flight, Policy, RequestError, StepStats
from tests.serving.models import DAY, STEPS, policy_with_terms, random_model, random_request

OFFICE = "08:00-18:00"


def planner(**fields):
    """Its campaign 007 spends 1,500 evenly at a multiplier of 40, on values of 0.02."""
    model = random_model()
    flat = np.ones_like(model.profiles.spend_share)
    curves = dict.fromkeys(("spend_share", "auction_share"), flat / STEPS)
    curves |= {f"weekend_{name}": curve for name, curve in curves.items()}
    own = {name: np.array([value] * len(flat)) for name, value in fields.items()}
    profiles = model.profiles._replace(**curves, **own, per_value=50 * flat, per_price=flat)
    return Policy(replace(model, actor=Planner(), profiles=profiles), {"policy_id": "planner"})


def usual_day(policy, budget, **terms):
    """The decisions of a day in which spend follows the multiplier as the profile says."""
    usual, history, decisions = policy.model.profiles.single(0), [], []
    for _ in range(STEPS):
        decisions.append(made := policy.decide("007", DAY, budget, history, False, **terms))
        bid = min(made.multiplier, made.max_bid / 0.02) / 40
        slope = usual.elasticity + usual.elasticity_kink * np.sign(bid - 1)
        spend = 1500 / STEPS * bid**slope
        value = spend / (40 * bid * usual.cost_ratio) if bid else 0.0
        history.append(StepStats(made.multiplier, 300, 6, spend / 1.5, value, spend, 1.0))
    return decisions, np.array([stats.spend for stats in history])


def test_a_budget_is_spent_evenly_over_the_open_hours_and_nothing_is_bid_outside_them():
    decisions, spend = usual_day(planner(), 1000, hours=OFFICE)
    assert spend[8:18] == pytest.approx([100] * 10, rel=0.05)
    for closed in decisions[:8] + decisions[18:]:
        assert (closed.multiplier, closed.max_spend, closed.density) == (0, 0, None)


def test_a_network_sees_the_open_hours_as_a_whole_day():
    decisions, _ = usual_day(planner(), 1000, hours=OFFICE)
    left = [each.state[each.features.index("time_left")] for each in decisions[8:18]]
    assert left == pytest.approx(np.arange(10, 0, -1) / 10, abs=1e-4)


def test_hours_default_to_the_latest_in_the_logs_and_can_be_lifted():
    logged, plain = planner(hours=OFFICE), planner()
    assert usual_day(logged, 1000)[0] == usual_day(plain, 1000, hours=OFFICE)[0]
    assert usual_day(logged, 1000, hours="always")[0] == usual_day(plain, 1000)[0]


def test_a_flight_shares_its_money_by_the_open_part_of_each_day():
    def opening(start=DAY, end=DAY + timedelta(6), **more):
        return planner().decide("007", DAY, Flight(start, end, 700, 0, **more)).budget

    assert opening() == pytest.approx(100)
    assert opening(hours="Mon-Fri") == pytest.approx(140)
    assert opening(hours="Mon 00:00-06:00; Tue") == pytest.approx(140)
    assert opening(start=datetime(2026, 3, 2, 18)) == pytest.approx(700 * 0.25 / 6.25)
    assert opening(end=datetime(2026, 3, 3, 18)) == pytest.approx(400)
    late = Flight(datetime(2026, 3, 2, 14), DAY, 700, 0)
    assert usual_day(planner(), late)[1] == pytest.approx([0] * 14 + [70] * 10, rel=0.05)


@pytest.mark.parametrize("limit", [{"cpa_target": 4}, {"max_multiplier": 5}, {"max_bid": 0.1}])
def test_a_flights_plan_does_not_follow_down_a_day_that_a_limit_holds_back(limit):
    decisions, spend = usual_day(planner(), Flight(DAY, DAY + timedelta(9), 15_000, 0), **limit)
    assert spend.sum() < 300
    assert [each.budget for each in decisions] == pytest.approx([1500] * STEPS, rel=0.1)


def test_a_conversion_value_is_the_prior_of_a_roas_target():
    def limit(policy, **terms):
        by_roas = policy.decide("007", DAY, 1e6, explore=False, roas_target=4, **terms)
        by_cpa = policy.decide("007", DAY, 1e6, explore=False, cpa_target=1)
        return by_roas.multiplier / by_cpa.multiplier

    assert limit(planner(revenue_per_conversion=60.0)) == pytest.approx(15)
    assert limit(planner(revenue_per_conversion=60.0), conversion_value=100) == pytest.approx(25)
    assert limit(planner(conversion_value=100.0)) == pytest.approx(25)
    assert limit(planner(paid_per_value=22.0)) == pytest.approx(22)
    half = planner(own_revenue=25.0, prior_weight=0.5)
    assert limit(half, conversion_value=100) == pytest.approx(12.5)


def test_a_batch_takes_the_terms_as_single_decisions_do():
    policy, random = policy_with_terms(), np.random.default_rng(0)
    requests = [random_request(policy, random, step=random.choice([0, 9])) for _ in range(40)]
    for number, request in enumerate(requests):
        request["hours"] = [None, OFFICE, "always"][number % 3]
        request |= {"roas_target": 3.0, "conversion_value": [None, 50.0][number % 2]}
        if number % 4 == 0:
            end, budget = datetime(2026, 3, 5, 7), request["budget"]
            request["budget"] = Flight(DAY, end, 5 * budget, budget, hours="Mon,Thu")
    columns = {name: [request[name] for request in requests] for name in requests[0]}
    first = [columns.pop(name) for name in ("campaign_id", "day", "budget", "history")]
    many = policy.decide_many(*first, cpa_targets=columns.pop("cpa_target"), **columns)
    for name in ("multiplier", "budget", "max_spend"):
        singly = [getattr(policy.decide(**request), name) for request in requests]
        assert getattr(many, name) == pytest.approx(singly, rel=1e-9)


@pytest.mark.parametrize(
    "bad", [{"hours": "9 to 5"}, {"hours": 9}, {"timezone": "PST"}, {"conversion_value": -1}]
)
def test_a_bad_term_is_refused_by_name(bad):
    (name,), policy = bad, planner()
    with pytest.raises(RequestError, match=name):
        policy.decide("007", DAY, 1.0, **bad)
    with pytest.raises(RequestError, match=name):
        policy.decide_many(["007"], DAY, [Flight(DAY, DAY, 1, 0, **bad)])
    with Bidder(policy) as bidder, pytest.raises(RequestError, match=name):
        bidder.set_terms("007", 1.0, **bad)


@pytest.mark.parametrize("logged", [True, False])
def test_a_bidder_resets_a_budget_at_the_campaigns_own_midnight(logged):
    zone = {"timezone": "Asia/Tokyo"}
    with Bidder(planner(**zone if logged else {})) as bidder:
        bidder.set_terms("007", 1.0, **{} if logged else zone)
        evening = datetime(2026, 3, 2, 14, 58, tzinfo=UTC)
        assert bidder.bid("007", 1, 0.02, evening)
        bidder.won("007", 1, 1.0)
        assert bidder.bid("007", 2, 0.02, evening + timedelta(minutes=1)) == 0
        morning = evening + timedelta(minutes=2)
        assert bidder.bid("007", 3, 0.02, morning)
        decision = bidder.decision("007", morning)
        assert (decision.day, decision.step) == (date(2026, 3, 3), 0)


def test_a_bidder_keeps_to_hours_and_a_flights_times_within_a_step():
    flight = Flight(datetime(2026, 3, 2, 8, 20), datetime(2026, 3, 2, 12, 40), 900, 0)
    with Bidder(planner()) as bidder:
        bidder.set_terms("007", flight, hours="08:00-09:30,12:10-13:00")
        times = ["08:19", "08:20", "09:29", "09:30", "12:09", "12:10", "12:39", "12:40"]
        bids = [bidder.bid("007", at, 0.02, datetime.fromisoformat(f"{DAY} {at}")) for at in times]
    assert [bid > 0 for bid in bids] == [False, True, True, False] * 2


def spend(bidder, now, cost):
    assert bidder.bid("007", now, 0.02, now)
    bidder.won("007", now, cost)


@pytest.mark.parametrize("spent_before_today", [100, 95, 250, 245])
def test_a_top_up_between_two_days_auctions_counts_each_days_spend_once(spent_before_today):
    flight = Flight(DAY, DAY + timedelta(2), 400, 0, hours=OFFICE)
    with Bidder(planner()) as bidder:
        bidder.set_terms("007", flight)
        spend(bidder, datetime(2026, 3, 2, 17), 100)
        spend(bidder, datetime(2026, 3, 3, 17), 150)
        # The smaller figures are sent that evening, and the larger ones after midnight.
        bidder.set_terms("007", replace(flight, budget=600, spent_before_today=spent_before_today))
        assert bidder.decision("007", datetime(2026, 3, 4, 8)).budget == pytest.approx(350, abs=5)


def test_a_flight_keeps_its_spend_when_its_zone_moves_it_back_a_day():
    flight = Flight(DAY - timedelta(1), DAY + timedelta(1), 400, 100)
    with Bidder(planner()) as bidder:
        bidder.set_terms("007", flight)
        spend(bidder, datetime(2026, 3, 3, 1), 30)
        bidder.set_terms("007", flight, timezone="America/Los_Angeles")
        spend(bidder, datetime(2026, 3, 3, 2), 50)
        assert bidder.decision("007", datetime(2026, 3, 3, 9)).budget == pytest.approx(220)
