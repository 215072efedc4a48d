from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from sorl_data.bidding.arithmetic import NUMBERS
from sorl_data.bidding.exploration import Exploration, campaign_seed, seeded_uniform
from sorl_data.serving import Policy
from tests.serving.models import DAY, STEPS, random_policy, random_request

pytestmark = pytest.mark.filterwarnings("error")

ALMOST_ONE = 1 - 2**-53


@given(
    q_values=arrays(float, 8, elements=st.floats(allow_nan=False)),
    uniform=st.sampled_from([0.0, ALMOST_ONE]) | st.floats(0, ALMOST_ONE),
    temperature=st.sampled_from([1e-9, 0.05, 1e9]),
)
def test_a_draw_stays_in_its_zone_for_any_q(q_values, uniform, temperature):
    exploration = Exploration(0.3, 0.15, temperature, 8, 0, 10)
    (shift,), (density,) = exploration.draw(q_values[None], np.array([uniform]))
    assert -0.3 <= shift <= 0.3
    assert 0 <= density <= 8 / 0.6 * (1 + 1e-12)
    assert exploration.draw(q_values, uniform, NUMBERS) == pytest.approx((shift, density))


@pytest.mark.parametrize("scale", [1, 1e6, 1e80])
def test_a_decision_stays_in_its_zone_for_any_critic(scale):
    policy, random = random_policy(scale=scale), np.random.default_rng(0)
    for _ in range(50):
        decision = policy.decide(**random_request(policy, random))
        assert abs(np.log(decision.multiplier / decision.planned_multiplier)) <= 0.3 + 1e-12


def test_the_density_on_paper():
    # Two cells are equally far from the centre, so only Q weighs them: one to three.
    exploration = Exploration(1.0, 1.0, 1.0, 2, 0, 0)
    shift, density = exploration.draw(np.log([[1.0, 3.0]] * 3), np.array([0.125, 0.25, 0.625]))
    assert shift == pytest.approx([-0.5, 0, 0.5])
    assert density[[0, 2]] == pytest.approx([0.25, 0.75])


def test_draws_follow_the_density_that_they_record():
    policy, count = random_policy(scale=0.2), 20_000
    days = [DAY + timedelta(offset) for offset in range(count)]
    made = policy.decide_many(["007"] * count, days, np.full(count, 1500), np.zeros((count, 0, 7)))
    order = np.argsort(made.multiplier)
    multiplier, density = made.multiplier[order], made.density[order]

    def fits(claimed):
        """Integrates the claimed density alone, with no knowledge of cells or of Q."""
        cdf = np.cumsum(np.diff(multiplier) * (claimed[1:] + claimed[:-1]) / 2)
        return abs(cdf[-1] - 1) < 0.005 and stats.kstest(cdf, "uniform").pvalue > 0.01

    assert fits(density)
    shift = np.log(multiplier / made.planned_multiplier[0])
    assert not fits(density * np.exp(shift))
    assert not fits(stats.truncnorm.pdf(shift, -2, 2, scale=0.15) / multiplier)


def test_draws_lean_towards_the_higher_q():
    exploration = Exploration(0.3, 0.15, 0.05, 32, 0, 10)
    uniform = (np.arange(1000) + 0.5) / 1000
    flat, _ = exploration.draw(np.zeros((1000, 32)), uniform)
    rising, _ = exploration.draw(np.tile(exploration.shifts, (1000, 1)) / 2, uniform)
    # A linear Q moves the Gaussian by slope × σ² / λ.
    moved = 0.5 * 0.15**2 / 0.05
    expected = stats.truncnorm.mean((-0.3 - moved) / 0.15, (0.3 - moved) / 0.15, moved, 0.15)
    assert (flat.mean(), rising.mean()) == pytest.approx((0, expected), abs=0.001)


def test_nothing_is_drawn_outside_the_window_or_when_not_asked():
    policy, random = random_policy(), np.random.default_rng(0)
    early, late = (random_request(policy, random, "007", step) for step in (3, STEPS - 1))
    assert policy.decide(**early).density > 0
    for decision in (
        policy.decide(**late),
        policy.decide(**early, explore=False),
        random_policy(zone=0).decide(**early),
    ):
        assert decision.density is None
        assert decision.multiplier == decision.planned_multiplier


def test_exploration_is_centred_on_the_centre_and_plain_bidding_on_the_actor():
    policy = random_policy()
    centre = Policy(replace(policy.model, actor=policy.model.centre), policy.manifest)
    planned = policy.decide("007", DAY, 1500).planned_multiplier
    assert planned == centre.decide("007", DAY, 1500, explore=False).multiplier
    assert planned != policy.decide("007", DAY, 1500, explore=False).multiplier


def test_where_nothing_is_drawn_the_actor_bids_whatever_the_centre():
    policy = random_policy(zone=0)
    plain = policy.decide("007", DAY, 1500, explore=False).multiplier
    assert policy.decide("007", DAY, 1500).multiplier == plain
    assert policy.decide_many(["007"], DAY, [1500], [[]]).multiplier == pytest.approx([plain])


def test_the_random_number_is_splitmix64():
    # The generator's first outputs from the seed 1234567.
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [seeded_uniform(1234567, 0, n) for n in (1, 2, 3)] == [
        (x >> 11) / 2**53 for x in outputs
    ]


def test_policies_campaigns_days_and_steps_get_independent_draws():
    seeds = [[campaign_seed(f"p{p}", f"c{c}") for c in range(12)] for p in range(12)]
    seeds, days = np.array(seeds, np.uint64)[..., None], np.arange(20_500, 20_512, dtype=np.uint64)
    draws = np.stack([seeded_uniform(seeds, days, step) for step in range(12)], axis=-1)
    assert len(np.unique(draws)) == draws.size
    for axis in range(4):
        along = np.moveaxis(draws, axis, 0)
        pairs, *_ = np.histogram2d(along[::2].ravel(), along[1::2].ravel(), 8, [(0, 1)] * 2)
        assert stats.chisquare(pairs.ravel()).pvalue > 0.001
