"""Decisions in a market simple enough to solve on paper."""

from dataclasses import replace

import numpy as np
import pytest

from sorl_data.bidding import spend_table
from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.day import observe_history
from sorl_data.bidding.explanation import explain
from sorl_data.bidding.network import linear_actor
from sorl_data.bidding.profiles import Profiles, shares_left
from sorl_data.bidding.spend_table import KNOT_SHIFTS
from sorl_data.bidding.state import read_state
from sorl_data.estimate.spend_tables import responses
from sorl_data.serving import Policy, StepStats
from tests.serving.models import DAY, random_model

STEPS, BUDGET, BEST, AUCTIONS, MEAN_VALUE = 96, 1000.0, 40.0, 48_000, 0.003


def wave(peak_hour):
    curve = np.exp(0.7 * np.cos((np.arange(STEPS) / 4 - peak_hour) * np.pi / 12))
    return curve / curve.sum()


CURVE = wave(17)


def policy_with(actor=None, volume_elasticity=0.0):
    """It knows one campaign, whose spend is the square of its bids, and two others' curves."""
    curves, ones = np.array([CURVE, wave(13), wave(21)]), np.ones(3)
    scalars = {
        "known": 1,
        "log_reference": np.log(BEST),
        "log_lowest": np.log(BEST) - 3,
        "log_highest": np.log(BEST) + 3,
        "usual_spend": BUDGET,
        "inertia": 0.03,
        "elasticity": 2,
        "elasticity_kink": 0,
        "volume_elasticity": volume_elasticity,
        "cost_ratio": 0.9,
        "cpa_target": 0,
        "per_auction": 1 / AUCTIONS,
        "value_noise": 1,
        "win_cost": 0.2,
    }
    arrays = {name: number * ones for name, number in scalars.items()} | {
        "spend_share": curves,
        "spend_share_left": shares_left(curves),
        "auction_share": curves,
        "per_price": np.ones_like(curves),
        "per_value": np.ones_like(curves) / MEAN_VALUE,
    }
    profiles = Profiles.from_arrays(arrays).with_cold_start()
    actor = actor or linear_actor()
    return Policy(
        replace(random_model(steps=STEPS), actor=actor, centre=actor, profiles=profiles),
        {"policy_id": "p"},
    )


def outcome(multiplier, share, value_scale=1.0):
    """A step with this share of the day's auctions. At BEST, a tenth of them are won."""
    bid = multiplier * value_scale / BEST
    auctions, spend = AUCTIONS * share, BUDGET * share * min(bid, 10) ** 2
    wins, offered = auctions * min(bid / 10, 1), auctions * MEAN_VALUE * value_scale
    return StepStats(multiplier, auctions, offered, wins, spend / multiplier / 0.9, spend)


def play(policy, campaign="007", shares=CURVE, value_scale=lambda step: 1.0, budget=BUDGET):
    history, decisions = [], []
    for step, share in enumerate(shares):
        decisions.append(decision := policy.decide(campaign, DAY, budget, history, explore=False))
        stats = outcome(decision.multiplier, share, value_scale(step))
        history.append(stats._replace(spend=min(stats.spend, decision.max_spend)))
    return np.array([decision.multiplier for decision in decisions]), history, decisions


def test_a_table_and_its_inverse_agree_between_the_knots():
    table = np.random.default_rng(0).uniform(0.1, 1, (5, 6, 13)).cumsum(axis=2).reshape(5, -1)
    shifts = np.array([-2.9, -0.4, 0.0, 0.77, 3.0])
    log_response = np.log(spend_table.response(ARRAYS, table, 4.0, shifts))
    assert spend_table.shift_for(ARRAYS, table, 4.0, log_response) == pytest.approx(shifts)


@pytest.mark.parametrize(("budget", "best"), [(BUDGET, BEST), (2.25 * BUDGET, 1.5 * BEST)])
def test_on_a_usual_day_the_resolver_holds_the_multiplier_that_spends_the_budget(budget, best):
    assert play(policy_with(), budget=budget)[0] == pytest.approx(best, rel=0.015)


@pytest.mark.parametrize("cheaper", [0.4, -0.4])
def test_a_change_in_prices_that_the_morning_shows_is_expected_to_count_more_later(cheaper):
    by_part = np.array([1.5, 1.5, 4, 4, 4, 4])
    elasticity, table = by_part.repeat(STEPS // 6), np.exp(np.outer(by_part, KNOT_SHIFTS))
    step_response, rest_response = responses(CURVE.reshape(6, -1).sum(1)[None, :, None] * table)
    model = policy_with().model
    profiles = model.profiles._replace(
        step_response=step_response.repeat(4, axis=0), rest_response=rest_response.repeat(4, axis=0)
    )
    policy, history = Policy(replace(model, profiles=profiles), {"policy_id": "p"}), []
    for step in range(24):
        multiplier = policy.decide("007", DAY, BUDGET, history, explore=False).multiplier
        spend = BUDGET * CURVE[step] * (np.exp(cheaper) * multiplier / BEST) ** elasticity[step]
        history.append(outcome(multiplier, CURVE[step])._replace(spend=spend))
    # Taking it for a change in volume would leave the multiplier 0.2 from the best one.
    assert np.log(multiplier / BEST) == pytest.approx(-cheaper, abs=0.1)


def test_the_resolver_keeps_to_a_cpa_target():
    decision = policy_with().decide("007", DAY, BUDGET, explore=False, cpa_target=18.0)
    assert decision.multiplier == pytest.approx(18.0 / 0.9)


def test_neither_the_network_nor_a_draw_passes_a_target():
    policy = policy_with(linear_actor(1.0))
    assert policy.decide("007", DAY, BUDGET, explore=False).multiplier > 2 * BEST
    for step in (0, 5, 9):
        decision = policy.decide("007", DAY, BUDGET, step=step, spent=0, cpa_target=18.0)
        assert decision.multiplier == pytest.approx(18.0 / 0.9, rel=0.01)


@pytest.mark.parametrize("filed", ["as heard", "in the total", "by auction"])
@pytest.mark.parametrize("target", [0.0, 40.0])
def test_wins_that_come_an_hour_late_are_allowed_for(filed, target):
    policy, truth, reported, token = policy_with(), [], [], None
    nothing = {"wins": 0, "value_won": 0.0, "spend": 0.0}
    for step, share in enumerate(CURVE[:48]):
        heard = truth[: max(step - 4, 0)]
        decision = policy.decide(
            "007",
            DAY,
            BUDGET,
            explore=False,
            cpa_target=target,
            step=step,
            spent=sum(each.spend for each in heard),
            last_step=reported[-1] if step else None,
            token=token,
            corrections={step - 5: heard[-1]} if heard and filed == "by auction" else None,
        )
        truth.append(outcome(decision.multiplier, share))
        late = {name: getattr(truth[-5], name) for name in nothing} if step > 3 else nothing
        reported.append(truth[-1]._replace(**late if filed == "as heard" else nothing))
        token = decision.token
    assert decision.multiplier == pytest.approx(BEST, rel=0.03)
    assert decision.money_left == pytest.approx(BUDGET - sum(s.spend for s in truth[:-1]), abs=10)


def test_a_new_campaign_stops_climbing_once_it_wins_everything():
    multipliers, history, _ = play(policy_with(), "new", budget=1e4 * BUDGET)
    assert all(step.wins == step.auctions for step in history[5:])
    assert multipliers.max() < 15 * 10 * BEST


def test_the_parts_of_a_decision_add_up_and_each_has_its_own_cause():
    model = policy_with(linear_actor(0.1)).model
    profiles = model.profiles.take(np.zeros(4, int))
    days = [[outcome(BEST, volume * share) for share in CURVE[:40]] for volume in (1, 1, 2, 1)]
    budget, target = BUDGET * np.array([1, 2, 1, 1]), np.array([0, 0, 0, 30.0])
    today = observe_history(
        np.pad(np.array(days, float), ((0, 0), (0, 0), (0, 1))), budget, profiles
    )
    state = read_state(ARRAYS, today, 40, budget, target, profiles)
    planned = model.plan(state, profiles)
    parts = explain(state, 40, profiles, planned, planned - 0.05)
    assert sum(parts) == pytest.approx(planned - 0.05)
    assert (parts.usual, parts.network) == (
        pytest.approx(np.log(BEST)),
        pytest.approx([0.1, 0.1, 0.1, 0]),
    )
    assert np.sign(parts.pace.round(2)).tolist() == [0, 1, -1, 0]
    assert np.sign(parts.market_level.round(2)).tolist() == [0, -1, -1, 0]
    assert np.sign(parts.limits.round(2)).tolist() == [0, 0, 0, 0]
    assert np.sign(parts.target).tolist() == [0, 0, 0, -1]
