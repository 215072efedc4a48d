import numpy as np
import pytest
from scipy.sparse import csr_array

from sorl_data.estimate.weekends import curve_difference, level_differences

WEEKEND = np.arange(21) % 7 >= 5
EVERY_DAY = csr_array(np.ones((1, 21)))


def test_a_clear_difference_in_level_is_kept_and_noise_is_shrunk():
    noise = np.random.default_rng(0).normal(size=(21, 400))
    clear = level_differences(EVERY_DAY, WEEKEND, 0.1 * noise - WEEKEND[:, None])
    assert clear.mean() == pytest.approx(-1, abs=0.02)
    unshrunk = 0.5 * (noise[WEEKEND].mean(axis=0) - noise[~WEEKEND].mean(axis=0))
    assert level_differences(EVERY_DAY, WEEKEND, 0.5 * noise).std() < 0.6 * unshrunk.std()


def test_two_weekends_of_lingering_luck_are_seldom_taken_for_a_pattern():
    draws = np.random.default_rng(0).normal(0, 0.2, size=(16, 400))
    luck = (draws[2:] + draws[1:-1] + draws[:-2]) / 3**0.5
    assert level_differences(csr_array(np.ones((1, 14))), WEEKEND[:14], luck).std() < 0.07


@pytest.mark.parametrize("first_day", range(8, 21))
def test_a_lasting_shift_is_not_taken_for_a_weekend(first_day):
    levels = 4.0 * (np.arange(21) >= first_day)[:, None]
    assert abs(level_differences(EVERY_DAY, WEEKEND, levels).item()) < 0.15


def test_a_curve_differs_only_as_far_as_its_days_show():
    noise = np.random.default_rng(0).normal(size=(21, 24))
    shape = np.sin(np.arange(24) / 4)
    found = curve_difference(EVERY_DAY, WEEKEND, 0.05 * noise + np.outer(WEEKEND, shape))
    assert found[0] == pytest.approx(shape, abs=0.15)
    assert np.abs(curve_difference(EVERY_DAY, WEEKEND, noise)).mean() < 0.1


@pytest.mark.parametrize("days", [[0, 1, 2, 3], [5, 6, 12], [4, 5]])
def test_without_enough_days_of_both_kinds_there_is_no_difference(days):
    weights = csr_array(np.isin(np.arange(21), days)[None] * 1.0)
    assert not level_differences(weights, WEEKEND, 1.0 * WEEKEND[:, None]).any()
