"""The re-solver, the guards and the cold start, in a market simple enough to solve on paper."""

from dataclasses import replace

import numpy as np
import pytest

from sorl_data.bidding import spend_table
from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.explanation import explain
from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.memory import catch_up, empty_memory, remember
from sorl_data.bidding.network import linear_actor
from sorl_data.bidding.profiles import Profiles, shares_left
from sorl_data.bidding.spend_table import KNOT_SHIFTS
from sorl_data.bidding.state import observe
from sorl_data.estimate.spend_tables import responses
from sorl_data.serving import Policy, StepStats
from tests.serving.models import DAY, random_model

STEPS, BUDGET, BEST, AUCTIONS, MEAN_VALUE = 96, 1000.0, 40.0, 48_000, 0.003


def wave(peak_hour):
    curve = np.exp(0.7 * np.cos((np.arange(STEPS) / 4 - peak_hour) * np.pi / 12))
    return curve / curve.sum()


CURVE = wave(17)


def policy_with(actor=None, guarded=1.0, volume_elasticity=0.0):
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
        "guarded": guarded,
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
    actor = actor or linear_actor(resolver=1)
    return Policy(
        replace(random_model(steps=STEPS), actor=actor, profiles=profiles), {"policy_id": "p"}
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


def test_the_resolver_scales_its_table_by_fading_spend_and_a_prior():
    history = [outcome(BEST, 1.5 * share) for share in CURVE[:30]]
    expected = CURVE[:30] @ np.exp(-np.arange(30)[::-1] / 16)
    prior = 0.002 + 5 * 0.2 / BUDGET  # Five wins.
    level = (1.5 * expected + prior) / (expected + prior)
    need = (1 - 1.5 * CURVE[:30].sum()) / CURVE[30:].sum()
    decision = policy_with().decide("007", DAY, BUDGET, history, explore=False)
    assert decision.multiplier == pytest.approx(BEST * np.sqrt(need / level), rel=0.01)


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


@pytest.mark.parametrize("scale", [10, 0.1])
@pytest.mark.parametrize("start", [0, 48])
def test_any_actor_follows_a_jump_in_value_after_one_step(scale, start):
    follower = linear_actor(forecast=1)
    multipliers, *_ = play(policy_with(follower), value_scale=lambda t: scale if t >= start else 1)
    assert multipliers[start + 1 :] * scale == pytest.approx(BEST, rel=0.12)


def test_empty_steps_hold_the_multiplier_and_their_backlog_is_bought_at_it():
    shares = CURVE.copy()
    shares[60], shares[40:60] = CURVE[40:61].sum(), 0
    multipliers, history, decisions = play(policy_with(linear_actor(forecast=1)), shares=shares)
    assert multipliers == pytest.approx(BEST, rel=0.03)
    assert history[60].spend == pytest.approx(BUDGET * shares[60], rel=0.05)
    assert decisions[39].max_spend == pytest.approx(2.5 * BUDGET * CURVE[39], rel=0.02)


def test_a_busy_morning_is_not_taken_for_the_backlog_of_an_outage_that_still_goes_on():
    shares = np.where(np.arange(60) < 40, 2 * CURVE[:60], 0)
    multipliers, *_ = play(policy_with(), shares=shares)
    assert multipliers[40:44] == pytest.approx(multipliers[39], rel=0.03)


def test_a_day_that_spends_a_tenth_raises_the_multiplier_by_a_bounded_step():
    history = [outcome(BEST, share)._replace(spend=100 * share) for share in CURVE[:30]]
    decision = policy_with().decide("007", DAY, BUDGET, history, explore=False)
    assert decision.multiplier == pytest.approx(BEST * np.exp(0.3))


@pytest.mark.parametrize("scale", [10, 0.1])
def test_the_step_is_bounded_after_a_jump_in_value_too(scale):
    steps = [
        outcome(BEST / scale, share, scale)._replace(spend=100 * share) for share in CURVE[:30]
    ]
    decision = policy_with().decide("007", DAY, BUDGET, steps, explore=False)
    assert decision.multiplier * scale == pytest.approx(BEST * np.exp(0.3))


@pytest.mark.parametrize(("budget", "best"), [(BUDGET, BEST), (2.25 * BUDGET, 1.5 * BEST)])
def test_behind_a_first_stage_a_jump_is_followed_though_a_high_bid_hides_a_third_of_it(
    budget, best
):
    policy, history = policy_with(volume_elasticity=2.0), []
    for share in CURVE[:12]:
        decision = policy.decide("007", DAY, budget, history, explore=False)
        stats, excess = outcome(decision.multiplier, share, 10), 10 * decision.multiplier / best
        seen = stats.value_offered / max(excess, 1) ** (1 / 3)
        history.append(
            stats._replace(value_offered=seen, spend=min(stats.spend, decision.max_spend))
        )
    assert [10 * step.multiplier for step in history[2:]] == pytest.approx([best] * 10, rel=0.1)


def test_a_first_stage_that_turns_almost_nothing_away_does_not_deepen_the_cut():
    multipliers, *_ = play(policy_with(volume_elasticity=0.01), value_scale=lambda _: 10)
    assert 10 * multipliers[1:] == pytest.approx(BEST, rel=0.12)


def test_a_budget_that_is_raised_after_it_ran_out_is_bid_on_at_once():
    history = [outcome(BEST, share) for share in CURVE[:47]] + [outcome(BEST / 20, CURVE[47])]
    decision = policy_with().decide("007", DAY, BUDGET, history, explore=False)
    assert decision.multiplier == pytest.approx(BEST, rel=0.03)


def test_behind_a_first_stage_a_silent_start_is_searched_and_then_taken_for_an_outage():
    multipliers, *_ = play(policy_with(volume_elasticity=2.0), shares=np.zeros(40))
    assert multipliers[3] > 10 * BEST
    assert multipliers[20:] == pytest.approx(BEST, rel=0.03)
    assert play(policy_with(), shares=np.zeros(40))[0] == pytest.approx(BEST, rel=0.03)


def test_behind_a_first_stage_a_trickle_raises_the_bid_and_silence_does_not():
    policy = policy_with(volume_elasticity=2.0)
    morning = [outcome(BEST, share) for share in CURVE[:48]]
    trickle, silence = (
        policy.decide("007", DAY, BUDGET, [*morning, outcome(BEST, share)], explore=False)
        for share in (CURVE[48] / 50, 0.0)
    )
    assert trickle.multiplier > 2 * BEST
    assert silence.multiplier == pytest.approx(BEST, rel=0.03)


def test_the_first_step_may_spend_less_because_its_values_are_unseen():
    assert play(policy_with())[2][0].max_spend == pytest.approx(10.0)
    assert play(policy_with(), shares=CURVE[:2])[2][1].max_spend > 2 * BUDGET * CURVE[1]


def test_a_format_1_profile_has_no_guards():
    shares = CURVE * (np.arange(STEPS) < 40)
    multipliers, *_ = play(policy_with(linear_actor(forecast=1), guarded=0), shares=shares[:61])
    assert multipliers[60] > 1.8 * BEST


def test_a_bidder_that_does_not_report_offered_value_is_not_taken_for_a_jump():
    history = [outcome(BEST, share)._replace(value_offered=0) for share in CURVE[:10]]
    decision = policy_with().decide("007", DAY, BUDGET, history, explore=False)
    assert decision.multiplier == pytest.approx(BEST, rel=0.01)


def test_a_restart_on_schedule_goes_on_as_before_whatever_the_actor():
    model = policy_with(linear_actor(1.0)).model
    profiles, budget = model.profiles.take(np.array([0])), np.array([BUDGET])
    memory = catch_up(empty_memory(1), 48, budget * CURVE[:48].sum(), profiles)
    state = observe(memory, 48, budget, np.zeros(1), profiles)
    assert state.money_left == pytest.approx(BUDGET * CURVE[48:].sum())
    assert np.exp(model.plan(state, profiles)) == pytest.approx(BEST, rel=0.01)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 30.0])
def test_a_new_campaign_finds_its_scale_in_a_few_steps_and_its_own_curve_by_noon(scale):
    multipliers, history, _ = play(policy_with(), "new", wave(12), lambda _: scale)
    errors = np.abs(np.log(multipliers * scale / BEST))
    assert errors[6:].max() < 0.35
    assert errors[48:].max() < 0.15
    assert sum(step.spend for step in history) > 0.99 * BUDGET


def test_a_new_campaign_stops_climbing_once_it_wins_everything():
    multipliers, history, _ = play(policy_with(), "new", budget=1e4 * BUDGET)
    assert all(step.wins == step.auctions for step in history[5:])
    assert multipliers.max() < 15 * 10 * BEST


def test_at_first_price_a_new_campaign_waits_for_its_first_auction():
    multipliers, *_ = play(policy_with(), "new", np.zeros(30))
    assert multipliers == pytest.approx(BEST / 20)


def test_the_parts_of_a_decision_add_up_and_each_has_its_own_cause():
    model = policy_with(linear_actor(0.1, resolver=1)).model
    profiles = model.profiles.take(np.zeros(4, int))
    days = [[outcome(BEST, volume * share) for share in CURVE[:40]] for volume in (1, 1, 2, 1)]
    budget, target = BUDGET * np.array([1, 2, 1, 1]), np.array([0, 0, 0, 30.0])
    state = observe(remember(np.array(days, float), profiles), 40, budget, target, profiles)
    planned = model.plan(state, profiles)
    parts = explain(state, profiles, planned, planned - 0.05)
    assert sum(parts) == pytest.approx(planned - 0.05)
    assert (parts.usual, parts.network) == (pytest.approx(np.log(BEST)), pytest.approx(0.1))
    assert np.sign(parts.pace.round(2)).tolist() == [0, 1, -1, 0]
    assert np.sign(parts.market_level.round(2)).tolist() == [0, 0, -1, 0]
    assert np.sign(parts.limits.round(2)).tolist() == [0, -1, 0, 0]
    assert np.sign(parts.target).tolist() == [0, 0, 0, -1]
    assert state.features[:, FEATURES.index("resolver")] + 0.1 == pytest.approx(
        planned - state.anchor
    )
