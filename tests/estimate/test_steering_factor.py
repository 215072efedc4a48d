import numpy as np
import pytest

from sorl_data.estimate.conversions.steering import Account, steer


def factor(justified, money_left=500.0, days_ahead=1.0, limit=10.0):
    """1,000 is spent, at 10 a unit. With 500 left, the money runs out under any factor."""
    parts = 1000.0, 100.0, justified, limit, days_ahead, money_left
    return steer(Account(*np.array(parts)[:, None])).item()


@pytest.mark.parametrize(
    ("justified", "expected"),
    [(1000, 1), (945, 0.9), (1084, 1.2), (0, 0.8), (5000, 1.25)],
)
def test_the_money_left_makes_up_a_shortfall_or_uses_a_surplus_within_bounds(justified, expected):
    # 500 / 0.9 is 500 + 55.6, and 500 / 1.2 is 500 - 83.3.
    assert factor(justified) == pytest.approx(expected)


def test_a_limit_that_holds_spend_back_must_fall_further_and_less_with_many_days_left():
    assert factor(965, money_left=1e6, days_ahead=0.5) < factor(965)
    assert factor(965) < factor(965, money_left=1e6, days_ahead=10) < 1


def test_a_flight_far_over_its_target_is_not_loosened_to_dilute_that():
    assert factor(500, money_left=1e6, days_ahead=5, limit=5) == 0.8


def test_a_flight_without_money_is_not_steered():
    assert factor(5000, money_left=0) == factor(0, money_left=0) == 1


def test_flights_of_a_hundred_conversions_end_nearer_their_target_than_chance_would():
    """The target is 1, conversions take two days, and spend goes with the square of the limit."""
    random, flights, days = np.random.default_rng(0), 4000, 14
    waiting, (spend, value, came) = np.zeros(flights), np.zeros((3, flights))
    limit = np.ones(flights)
    for day in range(1, days + 1):
        today = 100 / days * limit**2
        spend, value, waiting = spend + today, value + today / limit, waiting + today / limit
        came, waiting = came + random.poisson(0.33 * waiting), 0.67 * waiting
        ones = np.ones(flights)
        account = Account(spend, value, came + waiting, ones, ones * (days - day) / day, 1e6 * ones)
        limit = steer(account)
    cpa = spend / (came + random.poisson(waiting))
    # Without steering, the share is 0.68.
    assert (abs(cpa - 1) <= 0.1).mean() > 0.85
