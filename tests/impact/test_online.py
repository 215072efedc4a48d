from dataclasses import replace

import numpy as np
import pytest

from sorl_data.research.impact.environments import at_real_rates, reference
from sorl_data.research.impact.estimators import Widths
from sorl_data.research.impact.learners import ThompsonLearner
from sorl_data.research.impact.online import (
    BASELINES,
    Arrivals,
    baseline_regret,
    learner_regret,
    regret_order,
)
from sorl_data.research.impact.regret import study_regret
from tests.impact.budget import expected_outcome, pace, shadow_price_for


@pytest.mark.parametrize(
    ("name", "best", "expected"),
    [("A", 11.45, (9718, 77083, 185892, 2476)), ("B", 12.44, (180389, 101773, 141249, 1868))],
)
def test_the_baselines_match_the_reference_figures(name, best, expected):
    arrivals = Arrivals.draw([reference(name)] * 2, [0, 1], 20_000)
    regrets = [baseline_regret(baseline, arrivals)[:, -1].mean() for baseline in BASELINES.values()]
    assert regrets == pytest.approx(expected, rel=0.03)
    assert arrivals.best_profit.mean() == pytest.approx(best, rel=0.01)


def test_both_learners_stop_losing_and_thompson_loses_least():
    study = study_regret(("B",), seeds=4, customers=1500, widths=Widths(block=50))
    regret = {policy: curve.mean(axis=0) for policy, curve in study.curves["B"].items()}
    assert regret["thompson"][-1] < 200 < regret["two-stage"][-1] < regret["random"][-1] / 5
    for learner in ("thompson", "two-stage"):
        assert regret[learner][-1] - regret[learner][999] < 0.5 * regret["myopic"][499]


def test_a_run_does_not_depend_on_the_runs_beside_it():
    alone, together = (study_regret(("C",), n, 60, Widths(block=3)).curves["C"] for n in (1, 3))
    for policy in alone:
        assert alone[policy][0] == pytest.approx(together[policy][0])


def test_thompson_learns_a_longer_journey_with_more_context():
    world = at_real_rates(np.random.default_rng(0), horizon=5, context_size=3)
    world = replace(world, theta=world.theta * 500)
    arrivals = Arrivals.draw([world], [0], 600)
    regret = learner_regret(ThompsonLearner([0], 5, 3, world.bounds), arrivals)[0]
    assert regret[-1] - regret[499] < regret[99] / 5


def test_the_order_is_the_power_of_the_curve():
    assert regret_order(3 * np.arange(1, 100) ** 0.37) == pytest.approx(0.37)
    assert regret_order(np.zeros(5)) is None


def test_pacing_never_overspends_and_nears_the_offline_optimum():
    arrivals = Arrivals.draw([reference("B")] * 6, range(6), 3000)
    sample = arrivals.truths[0]
    free_spend = expected_outcome(sample, 50, 0)[1]
    assert free_spend == pytest.approx(3.51, rel=0.03)
    assert shadow_price_for(sample, 50, 2 * free_spend) == 0
    shadow_price = shadow_price_for(sample, 50, free_spend / 2)
    assert shadow_price == pytest.approx(0.97, abs=0.05)
    conversions, spend = expected_outcome(sample, 50, shadow_price)
    assert spend == pytest.approx(free_spend / 2, rel=1e-4)

    paced = pace(arrivals, daily_budget=1000 * spend, daily_customers=1000)
    assert (paced.spend <= 1000 * spend).all()
    assert paced.spend.mean() > 990 * spend
    assert paced.conversions.mean() / 1000 > 0.98 * conversions
