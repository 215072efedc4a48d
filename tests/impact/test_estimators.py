import numpy as np
import pytest
from scipy.optimize import minimize

from sorl_data.research.impact.environments import Bounds, Rounds, play, reference
from sorl_data.research.impact.estimators import (
    CarryOverRatio,
    PriceRidge,
    TruncatedNewton,
    Widths,
    nearest_in_ball,
)
from sorl_data.research.impact.joint import fit_jointly
from sorl_data.research.impact.learners import exploration_bids
from tests.impact.logs import simulated


def step(estimator, context, conversions):
    estimator.update(np.array([0]), np.array([context], float), np.array([conversions], float))
    return estimator.theta[0, 0]


def test_newton_steps_worked_by_hand():
    estimator = TruncatedNewton(1, 1, 2, max_norm=10, truncation=1e5)
    assert step(estimator, [1, 1], 4) == pytest.approx([2, 2])
    assert step(estimator, [1, 0], 1) == pytest.approx([16 / 11, 24 / 11])


def test_an_outsize_count_is_truncated():
    assert step(TruncatedNewton(1, 1, 2, max_norm=10, truncation=3), [1, 1], 4).tolist() == [0, 0]


def test_theta_is_kept_in_its_ball():
    theta = step(TruncatedNewton(1, 1, 2, max_norm=1, truncation=1e5), [1, 1], 4)
    assert theta == pytest.approx([0.5**0.5] * 2)


def test_the_projection_is_nearest_in_the_design_norm():
    metric, point = np.array([[5, 2], [2, 1.5]]), np.array([3.0, -4.0])
    searched = minimize(
        lambda at: (at - point) @ metric @ (at - point),
        np.zeros(2),
        constraints={"type": "ineq", "fun": lambda at: 4 - at @ at},
    )
    assert nearest_in_ball(point, np.linalg.inv(metric), 2) == pytest.approx(searched.x, abs=1e-3)


def test_the_carry_over_ratio_worked_by_hand():
    ratio = CarryOverRatio(runs=1, horizon=3, min_rate=0.05)
    after_a_first_ad = Rounds(None, None, None, effect=np.array([[1]]), lag=np.array([[1]]))
    for conversions, frozen in ((3, 4), (1, 6)):
        ratio.update(after_a_first_ad, np.array([[conversions]]), np.array([[0, frozen, 0, 0]]))
    assert ratio.upper_bound(width=0, ceiling=2)[0] == pytest.approx([1, 0.4, 2])
    assert ratio.upper_bound(width=1, ceiling=2)[0, 1] == pytest.approx(0.4 + 0.5**0.5)


def test_the_price_ridge_worked_by_hand():
    ridge = PriceRidge(1, 1, 1)
    assert ridge.sigma.item() == 1
    for log_price, beta in ((2, 1), (4, 2)):
        ridge.update(np.ones((1, 1)), np.exp([[log_price]]))
        assert ridge.beta.item() == pytest.approx(beta)
    assert ridge.sigma.item() == pytest.approx(1.581139, abs=1e-6)


def test_the_widths_of_the_theory():
    widths = Widths.from_theory(Bounds(), horizon=3, context_size=2, customers=20_000)
    assert widths.theta_radius == pytest.approx(20078, abs=1)
    assert widths.carry_over_width == pytest.approx(3.98e7, rel=1e-3)
    assert (widths.block, round(widths.truncation, 1)) == (610, 93.9)


def test_exploration_fills_every_split_set():
    blocks = [exploration_bids(seen, 10, 1, 3, 50.0) for seen in (9, 10, 29, 39, 40)]
    assert blocks.pop() is None
    played = [play(bids, np.ones((1, 3))) for bids in blocks]
    assert [list(zip(each.effect[0], each.lag[0], strict=True)) for each in played] == [
        [(1, 0), (1, 1), (1, 2)],
        [(1, 0), (2, 0), (2, 1)],
        [(1, 0), (1, 1), (3, 0)],
        [(0, 0), (0, 0), (0, 0)],
    ]


def test_the_joint_fit_finds_the_truth_within_its_own_errors():
    world, log = reference("B"), simulated(5000)
    effect, lag, conversions = (
        column.reshape(-1, 3) for column in (log.rows.effect, log.rows.lag, log.rows.conversions)
    )
    peak = fit_jointly(log.contexts, effect, lag, conversions)
    errors = peak.point - np.r_[world.theta.ravel(), world.carry_over]
    assert peak.converged
    assert np.abs(errors).max() < 0.4
    assert np.abs(np.linalg.solve(peak.root, errors)).max() < 3.5
