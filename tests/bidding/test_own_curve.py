from types import SimpleNamespace

import numpy as np
import pytest

from sorl_data.bidding import own_curve
from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.belief import Observed
from sorl_data.bidding.timeline import History

STEPS, DAYS = 96, 200
ANGLE = (np.arange(STEPS) + 0.5) * 2 * np.pi / STEPS
FLAT = np.full((DAYS, STEPS), 1 / STEPS)


def forecast_at(step, auctions, wins, variances):
    """Each win costs 1. The arrays are (steps, days)."""
    profiles = SimpleNamespace(
        steps=STEPS,
        spend_share=FLAT,
        wave_variances=np.tile(variances, (DAYS, 1)),
        elasticity=2.0,
        volume_elasticity=0.0,
    )
    reports = SimpleNamespace(auctions=auctions[:step], wins=wins[:step], spend=wins[:step])
    added = own_curve.summands(History(step, True), reports, Observed(1.0, 0.0, 0.0), profiles)
    sums = [each.sum(axis=0) for each in added]
    return own_curve.forecast(ARRAYS, sums, step, wins[:step].mean(axis=0), profiles)


def test_exact_waves_in_both_parts_are_carried_on_to_midnight():
    auctions = np.outer(1e4 * np.exp(0.7 * np.cos(ANGLE - 4)), np.ones(DAYS))
    wins = auctions * 0.1 * np.exp(0.3 * np.sin(2 * ANGLE))[:, None]
    ahead = forecast_at(72, auctions, wins, [1e6] * 4)
    margin = 0.15 / 4
    assert ahead.log_spend == pytest.approx(np.log(wins[72:].sum(axis=0)) + margin, abs=1e-4)
    assert ahead.weight.min() == 1


def test_many_auctions_show_a_curve_that_few_wins_would_hide():
    random = np.random.default_rng(0)
    auctions = 60 * np.exp(0.7 * np.cos(ANGLE[:, None] - random.uniform(0, 2 * np.pi, DAYS)))
    wins = random.poisson(0.1 * auctions).astype(float)

    def error(auctions_seen, variances):
        found = forecast_at(48, auctions_seen, wins, variances).log_spend
        return (found - np.log(0.1 * auctions[48:].sum(axis=0))).std()

    by_wins_alone = error(np.full_like(wins, 200), [1e-9, 1e-9, 0.25, 0.01])
    assert error(auctions, [0.25, 0.01, 0.01, 0.003]) < 0.7 * by_wins_alone


def test_the_prior_tells_waves_of_auctions_from_waves_of_spend_per_auction():
    auctions, spend = np.exp(np.array([[0.6], [0.8]]) * np.cos(ANGLE)[None])[:, None] / STEPS
    least = own_curve.wave_variances(FLAT, FLAT, FLAT[0])
    found = own_curve.wave_variances(spend, auctions, FLAT[0]) - least
    assert found == pytest.approx([0.6**2 / 2, 0, 0.2**2 / 2, 0], abs=1e-9)
    wins_only = own_curve.wave_variances(spend, 0 * auctions, FLAT[0]) - least
    assert wins_only == pytest.approx([0.8**2 / 2, 0, 0, 0], abs=1e-9)
