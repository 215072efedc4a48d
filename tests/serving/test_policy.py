import json
import math
import re
from datetime import date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sorl_data.bidding.features import FEATURES
from sorl_data.contracts import contract
from sorl_data.serving import RequestError, StepStats
from sorl_data.serving.requests import history_array
from tests.serving.models import (
    DAY,
    EVERYONE,
    STEPS,
    policy_with_terms,
    random_policy,
    random_request,
)

pytestmark = pytest.mark.filterwarnings("error")

POLICY = random_policy()
STEP = StepStats(41.0, 310, 4.2, 28, 0.61, 17.9, 0.83)
AMOUNTS = st.sampled_from([0.0, 5e-324, 1e-30, 1.0, 9.9e49]) | st.floats(0, 9.9e49)
WILD_STEPS = st.builds(StepStats, *[AMOUNTS] * 6, st.none() | AMOUNTS)


def as_batch(policy, requests, explore=True):
    ids, days, budgets, histories, targets = zip(*map(dict.values, requests), strict=True)
    return policy.decide_many(ids, days, budgets, histories, explore, targets)


def assert_same(decision, expected):
    for name, value in vars(expected).items():
        if name == "token":  # It holds sums, which agree only to rounding.
            continue
        close = isinstance(value, float) or name == "state"
        assert getattr(decision, name) == (pytest.approx(value, 1e-9, 1e-12) if close else value)


@given(
    campaign_id=st.sampled_from(EVERYONE),
    budget=AMOUNTS,
    history=st.lists(WILD_STEPS, max_size=STEPS - 1),
    target=st.none() | AMOUNTS,
    explore=st.booleans(),
    policy=st.sampled_from([POLICY, random_policy(scale=1e80)]),
)
def test_any_valid_input_gives_a_finite_multiplier_inside_the_limits(
    campaign_id, budget, history, target, explore, policy
):
    low, high = policy.limits(campaign_id)
    alone = policy.decide(campaign_id, DAY, budget, history, explore, target)
    (batched,) = policy.decide_many([campaign_id], DAY, [budget], [history], explore, [target])
    for decision in (alone, batched):
        assert 0 < decision.multiplier <= high < math.inf
        assert low <= decision.multiplier or target != 0  # A target comes before the limits.
        record = json.loads(json.dumps(decision.to_record(), allow_nan=False))
        assert all(map(math.isfinite, json.loads(record["state"]).values()))


@pytest.mark.parametrize("explore", [True, False])
def test_a_batch_equals_its_decisions_one_by_one(explore):
    random = np.random.default_rng(0)
    requests = [
        random_request(POLICY, random) | {"day": date(1969, 12, 1) + timedelta(n)}
        for n in range(80)
    ]
    decisions = as_batch(POLICY, requests, explore)
    assert len(decisions) == 80
    for decision, request in zip(decisions, requests, strict=True):
        assert_same(decision, POLICY.decide(**request, explore=explore))


def test_each_day_gets_its_own_profile_alone_and_in_a_batch():
    policy, week = policy_with_terms(), [DAY + timedelta(number) for number in range(7)]
    alone = [policy.decide("007", day, 1500, explore=False).multiplier for day in week]
    many = policy.decide_many(["007"] * 7, week, [1500] * 7, explore=False)
    assert many.multiplier == pytest.approx(alone)
    assert [multiplier == alone[0] for multiplier in alone] == [True] * 5 + [False] * 2


def test_a_large_batch_as_arrays():
    random = np.random.default_rng(0)
    requests = [random_request(POLICY, random, step=3) | {"cpa_target": None} for _ in range(1100)]
    ids, _, budgets, histories, _ = zip(*map(dict.values, requests), strict=True)
    stacked = np.array(list(map(history_array, histories)))
    decisions = POLICY.decide_many(np.array(ids), DAY, np.array(budgets), stacked)
    alone = [POLICY.decide(**request).multiplier for request in requests]
    np.testing.assert_allclose(decisions.multiplier, alone, rtol=1e-9)
    assert len(POLICY.decide_many([], DAY, [], [])) == 0


def test_replicas_agree_and_a_time_of_day_changes_nothing():
    here = POLICY.decide("007", DAY, 1500, [STEP])
    there = random_policy().decide("007", datetime(2026, 3, 2, 17), 1500, np.array([STEP]))
    assert here.to_record() == there.to_record()
    assert here.multiplier != POLICY.decide("007", DAY + timedelta(1), 1500, [STEP]).multiplier


def test_a_record_is_a_row_of_the_decisions_table():
    decision = POLICY.decide("007", DAY, 1500, [STEP])
    record = decision.to_record()
    assert set(record) == {column.name for column in contract("decisions").inputs} - {"currency"}
    assert (record["day"], record["step"], record["campaign_id"]) == ("2026-03-02", 1, "007")
    state = dict(zip(FEATURES, decision.state, strict=True))
    assert json.loads(record["state"]) == pytest.approx(state, rel=1e-5)


@pytest.mark.parametrize("right_multiplier", [1e-3, 1.0, 1e4, 1e8])
def test_an_unknown_campaign_starts_low_and_finds_its_pace_in_any_unit(right_multiplier):
    policy, budget, history = random_policy(steps=96, scale=10), 1000.0, []
    for _ in range(96):
        decision = policy.decide("new", DAY, budget, history, explore=False)
        wanted = budget / 96 * (decision.multiplier / right_multiplier) ** 2
        spend = min(wanted if wanted > 0.01 else 0, decision.money_left)
        history.append(
            StepStats(decision.multiplier, 300, 6, min(3 * spend, 300), spend > 0, spend)
        )
    spends = np.array([step.spend for step in history])
    assert not policy.knows("new") and policy.knows("007")
    assert history[0].multiplier == pytest.approx(0.02 / 20)
    assert spends.sum() > 0.98 * budget
    assert spends[:48].sum() < 0.8 * budget


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"budget": -1}, "'007': budget must be finite and not negative"),
        ({"budget": math.nan}, "budget must be finite"),
        ({"budget": math.inf}, "budget must be finite"),
        ({"budget": None}, "budget must be finite"),
        ({"budget": "lots"}, "budget must be"),
        ({"budget": 10**400}, "budget must be"),
        ({"cpa_target": math.nan}, "cpa_target must be finite"),
        ({"campaign_id": 7}, "campaign_id must be text"),
        ({"day": "2026-03-02"}, "day must be a datetime.date"),
        ({"history": [STEP, STEP._replace(spend=math.nan)]}, "history[1].spend must be finite"),
        ({"history": [STEP._replace(wins=None)]}, "history[0].wins must be finite"),
        ({"history": [STEP._replace(mean_market_price=-1)]}, "history[0].mean_market_price"),
        ({"history": [STEP._replace(mean_market_price=math.inf)]}, "history[0].mean_market_price"),
        ({"history": [STEP[:6], (*STEP, 1)]}, "list of StepStats"),
        ({"history": [STEP._asdict()]}, "list of StepStats"),
        ({"history": STEP}, "list of StepStats"),
        ({"history": [STEP] * STEPS}, "a day of 24 is over"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"campaign_id": "007", "day": DAY, "budget": 1, "history": [], "cpa_target": None}
    with pytest.raises(RequestError, match=re.escape(message)):
        POLICY.decide(**good | change)
    with pytest.raises(RequestError, match=re.escape(message)):
        as_batch(POLICY, [good | {"campaign_id": "cents"}, good | change])


@pytest.mark.parametrize(
    "arguments",
    [
        ("ab", DAY, [1, 1], [[], []]),
        (["a", "b"], [DAY], [1, 1], [[], []]),
        (["a", "b"], DAY, [1], [[], []]),
        (["a", "b"], DAY, [1, 1], [[]]),
        (["a", "b"], DAY, [1, 1], np.ones((2, 3, 6))),
    ],
)
def test_a_batch_of_mismatched_columns_is_refused(arguments):
    with pytest.raises(RequestError):
        POLICY.decide_many(*arguments)


def test_an_empty_batch_is_empty():
    assert list(POLICY.decide_many([], DAY, [], [])) == []
    assert list(POLICY.decide_many([], DAY, [], step=3, spent=[], max_change=0.1)) == []
