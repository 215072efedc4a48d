from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from sorl_data.bidding.history import MULTIPLIER
from sorl_data.bidding.network import linear_actor
from sorl_data.bidding.state import ACTION_LIMIT
from sorl_data.errors import SorlError
from sorl_data.learn.experience import logged_transitions, replayed_transitions
from sorl_data.learn.loop import DivergedError
from sorl_data.learn.training import TrainingSet, train
from sorl_data.registry import Registry, export
from sorl_data.replay.playing import actor_bidder, play
from sorl_data.replay.window import Window
from sorl_data.serving import Policy, StepStats, load
from sorl_data.settings.learn import LearnSettings
from tests.conftest import FIRST_DAY, TRAINING_SEED, small_market
from tests.logs import catalog_of
from tests.serving.models import random_model

DAYS = [FIRST_DAY + timedelta(offset) for offset in range(10)]
BRIEF = {"rounds": 1, "updates_per_round": 20, "replayed_days": 10}


@pytest.fixture(scope="module")
def window(trained_workspace):
    return Window(catalog_of(trained_workspace), 24)


@pytest.fixture(scope="module")
def data(window):
    return TrainingSet.of(window, DAYS[:6], DAYS[6:8], 100)


def live_scores(bidder):
    fresh = [FIRST_DAY + timedelta(100 + offset) for offset in range(15)]
    market = small_market()
    return np.array([market.run_day(day, bidder, log=False).score for day in fresh])


def test_a_nights_candidate_beats_the_logged_pacer_on_fresh_days(trained_workspace):
    ours = live_scores(Registry(trained_workspace).policy("vcql"))
    assert (ours / live_scores(small_market().even_pacer())).mean() > 1.02


@pytest.mark.parametrize("error", [-0.5, 0.5], ids=["too low", "too high"])
def test_vcql_wins_back_most_of_what_a_poor_start_loses_in_the_live_market(window, data, error):
    """A night starts from a good policy, which would pass even if training did nothing."""
    campaigns, profiles = window.latest_profiles()
    model = replace(random_model(), campaigns=campaigns, profiles=profiles)
    sound, poor = linear_actor(), linear_actor(error)
    settings = LearnSettings(rounds=3, updates_per_round=100, replayed_days=80)
    trained = train(data, settings, TRAINING_SEED, poor).actor
    goal, before, after = (
        live_scores(Policy(replace(model, actor=actor), {"policy_id": "p"}))
        for actor in (sound, poor, trained)
    )
    lost_before, lost_after = (1 - (scores / goal).mean() for scores in (before, after))
    assert lost_before > 0.05
    assert lost_after < lost_before / 2


def test_the_same_seed_gives_the_same_weights_and_another_does_not(data):
    first, again, other = (train(data, LearnSettings(**BRIEF), seed) for seed in (5, 5, 6))
    for a, b in zip((*first.actor, *first.critic), (*again.actor, *again.critic), strict=True):
        np.testing.assert_array_equal(a, b)
    assert not np.array_equal(first.actor.linear, other.actor.linear)


def test_training_starts_from_the_policy_it_is_given(data):
    start = train(data, LearnSettings(**BRIEF), 0)
    still = LearnSettings(learning_rate=1e-12, **BRIEF)
    fitted = train(data, still, 1, start.actor, start.critic)
    for before, after in zip(start.actor, fitted.actor, strict=True):
        np.testing.assert_allclose(after, before, atol=1e-6)


def test_divergence_is_reported(data):
    with pytest.raises(DivergedError):
        train(data, LearnSettings(learning_rate=1e6, **BRIEF), 0)


def test_a_device_that_is_not_there_gets_a_plain_message(data):
    with pytest.raises(SorlError, match="cuda:99"):
        train(data, LearnSettings(device="cuda:99", **BRIEF), 0)


def test_shaped_rewards_sum_to_the_days_loss_against_hindsight(data):
    replay = data.validation.replay.take(np.array([0]))
    day = type(data.validation)(replay, data.validation.profiles.take(np.array([0])))
    budget, nothing = replay.episodes.column("budget"), np.zeros(1)
    optimum = replay.best_finish(np.array([0]), 0, budget, nothing, nothing)[0]
    lost = replay.episodes.column("value")[0] / optimum - 1
    assert lost < -0.005
    assert logged_transitions(day, True).reward.sum() / 24 == pytest.approx(lost, abs=2e-3)


def test_the_curves_agree_with_the_auctions(window, data):
    bidder = actor_bidder(linear_actor())
    smooth = play(data.validation.replay, bidder, data.validation.profiles).score
    (replay,) = window.replays(window.on(DAYS[6:8]))
    np.testing.assert_allclose(smooth, play(replay, bidder, data.validation.profiles).score, 0.01)


def test_the_exported_policy_acts_as_the_trained_one_did_in_the_replay(
    trained_workspace, window, tmp_path
):
    model = Registry(trained_workspace).policy("vcql").model
    (replay,) = window.replays(window.on(DAYS[-1:]))
    episodes = replay.episodes.table
    rows = np.array([model.row_of(name) for name in episodes["campaign_id"]])
    played = play(replay, actor_bidder(model.actor), model.profiles.take(rows)).steps
    export(trained_workspace, tmp_path, "vcql")
    policy = load(tmp_path)
    for episode, steps in zip(episodes.iter_rows(named=True), played, strict=True):
        history = [StepStats(*step[:7]) for step in steps]
        served = [
            policy.decide(episode["campaign_id"], DAYS[-1], episode["budget"], history[:t], False)
            for t in range(24)
        ]
        np.testing.assert_allclose([d.multiplier for d in served], steps[:, MULTIPLIER], 1e-7)


def test_an_actor_that_is_stuck_at_its_lowest_action_still_sees_both_sides(data):
    stuck = linear_actor(-2 * ACTION_LIMIT)
    tried = replayed_transitions(data.training, stuck, 4, True, np.random.default_rng(0))
    above, below = tried.action[::2], tried.action[1::2]
    np.testing.assert_array_equal(tried.state[::2], tried.state[1::2])
    np.testing.assert_allclose((above + below) / 2, -ACTION_LIMIT, atol=1e-6)
    assert len(above) == 4 * 24 * 2
    assert (tried.reward[::2] - tried.reward[1::2]).mean() > 0
