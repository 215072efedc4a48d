from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from sorl_data.registry import export
from sorl_data.serving import Incumbent, RequestError, StepStats, load
from sorl_data.settings import Settings
from tests.serving.models import DAY, policy_with_terms, random_policy, random_request, register

POLICY = random_policy()


def draws_over_days(decide, days=1500):
    decisions = [decide(DAY + timedelta(number)) for number in range(days)]
    return np.array([(decision.multiplier, decision.density) for decision in decisions]).T


def test_no_multiplier_breaks_a_cap_alone_or_in_a_batch():
    random = np.random.default_rng(0)
    requests = [random_request(POLICY, random) for _ in range(200)]
    free = np.array([POLICY.decide(**request).multiplier for request in requests])
    tops, changes = free * random.lognormal(0, 0.3, 200), random.uniform(0, 1.5, 200)
    names = ("campaign_id", "day", "budget", "history")
    many = POLICY.decide_many(
        *([request[name] for request in requests] for name in names),
        cpa_targets=[request["cpa_target"] for request in requests],
        max_multiplier=tops,
        max_change=changes,
    )
    for request, top, change, batched in zip(requests, tops, changes, many, strict=True):
        decision = POLICY.decide(**request, max_multiplier=top, max_change=change)
        assert batched.multiplier == pytest.approx(decision.multiplier)
        assert batched.density == pytest.approx(decision.density)
        assert 0 < decision.multiplier <= top
        if request["history"]:
            last = request["history"][-1].multiplier
            assert decision.multiplier <= last * (1 + change)
            # A target may cut faster.
            plain = POLICY.decide(
                **request | {"cpa_target": 0}, max_multiplier=top, max_change=change
            )
            assert plain.multiplier >= min(last * (1 - change), top)
    assert (many.multiplier < free).sum() > 50


def test_a_cap_that_is_far_off_changes_nothing():
    request = random_request(POLICY, np.random.default_rng(0), "007", 5)
    free = POLICY.decide(**request)
    capped = POLICY.decide(**request, max_multiplier=1e9, max_change=1e9)
    assert (capped.multiplier, capped.density) == (free.multiplier, pytest.approx(free.density))


def test_a_plan_at_its_cap_draws_nothing():
    top = POLICY.decide("007", DAY, 1500).planned_multiplier / 2
    decision = POLICY.decide("007", DAY, 1500, max_multiplier=top)
    assert (decision.multiplier, decision.planned_multiplier, decision.density) == (top, top, None)


def test_an_idle_step_with_no_multiplier_does_not_hold_the_next_at_zero():
    idle = [StepStats(0, 0, 0, 0, 0, 0)]
    free = POLICY.decide("007", DAY, 1500, idle).multiplier
    assert POLICY.decide("007", DAY, 1500, idle, max_change=0.1).multiplier == free


@pytest.mark.parametrize("bidder", ["capped policy", "incumbent", "guided incumbent"])
def test_a_density_describes_what_is_sent(bidder):
    """The mean of 1 / density over the draws is the width of what they can be."""
    policy = random_policy(scale=1e-3)
    centre, own = policy.decide("007", DAY, 1500).planned_multiplier, Incumbent("pid", 37.0, 0.1)
    if bidder == "capped policy":
        top = centre * np.exp(0.1)
        sent, density = draws_over_days(lambda _: policy.decide("007", _, 1500, max_multiplier=top))
    elif bidder == "incumbent":
        centre = own.multiplier
        sent, density = draws_over_days(lambda day: own.explore("007", day, 1500))
    else:
        centre = own.multiplier
        sent, density = draws_over_days(lambda day: policy.decide("007", day, 1500, incumbent=own))
    low, high = centre * np.exp([-0.1, 0.1])
    assert low <= sent.min() < low * 1.01
    assert high * 0.99 < sent.max() <= high
    assert np.mean(1 / density) == pytest.approx(high - low, rel=0.05)


def test_the_logged_bid_cap_is_the_default():
    policy, given = policy_with_terms(), [None, 0.9, np.inf]
    alone = [policy.decide("007", DAY, 1500, max_bid=cap).max_bid for cap in given]
    many = policy.decide_many(["007"] * 3, DAY, [1500] * 3, max_bid=given).max_bid
    assert alone == many.tolist() == [0.4, 0.9, np.inf]


def test_a_step_may_spend_only_a_part_of_what_is_left():
    assert 1500 / 24 < POLICY.decide("007", DAY, 1500).max_spend < 1500 / 3
    assert POLICY.decide("007", DAY, 1500, step=5, spent=1500).max_spend == 0


def test_an_export_carries_the_settings_caps_and_a_request_only_tightens_them(workspace, tmp_path):
    settings = Settings(serving={"max_bid": 0.02, "max_multiplier": 10})
    export(replace(workspace, settings=settings), tmp_path, register(workspace, 0))
    policy = load(tmp_path)
    loose = policy.decide("007", DAY, 1500, max_bid=1, max_multiplier=1000)
    tight = policy.decide_many(["007"], DAY, [1500], max_bid=0.01, max_multiplier=5)[0]
    assert (loose.max_bid, loose.multiplier) == (0.02, 10)
    assert (tight.max_bid, tight.multiplier) == (0.01, 5)


@pytest.mark.parametrize("name", ["max_bid", "max_multiplier", "max_change"])
@pytest.mark.parametrize("wrong", [-1, np.nan, "1"])
def test_a_bad_cap_is_refused(name, wrong):
    with pytest.raises(RequestError, match=name):
        POLICY.decide("007", DAY, 1500, **{name: wrong})
    with pytest.raises(RequestError, match=name):
        POLICY.decide_many(["007"], DAY, [1500], **{name: [wrong]})
