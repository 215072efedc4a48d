import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sorl_data.bidding.arithmetic import NUMBERS
from sorl_data.bidding.flights import Outlook, Remaining

EVEN = [1.0] * 7
BUSY_WEEKEND = [1, 1, 1, 1, 1, 2.5, 2.5]
FRIDAY, SATURDAY = 4, 5


def plan(left, weekday, days_left, weekly=EVEN, cap=np.inf, spent=0.0, rest=1.0):
    day = weekday + 4  # 5 January 1970 was a Monday.
    flight = Remaining(min(day + days_left, day) - 1, day + days_left, left, cap)
    return Outlook.by_time(NUMBERS, flight, day, np.array(weekly)).budget(NUMBERS, spent, rest)


def test_a_day_gets_its_weekday_share_of_what_is_left():
    assert plan(700, FRIDAY, 14) == pytest.approx(50)
    assert plan(600, FRIDAY, 3, BUSY_WEEKEND) == pytest.approx(100)
    assert plan(1000, SATURDAY, 7, BUSY_WEEKEND) == pytest.approx(250)


def test_what_a_cap_takes_from_busy_days_goes_to_the_others():
    assert plan(600, FRIDAY, 3, BUSY_WEEKEND, cap=220) == pytest.approx(160)
    assert plan(900, FRIDAY, 3, BUSY_WEEKEND, cap=220) == 220


def test_a_day_that_offers_more_than_usual_gets_more_up_to_the_cap():
    assert plan(300, FRIDAY, 3, spent=50, rest=0.5) == pytest.approx(100)
    assert plan(300, FRIDAY, 3, spent=60, rest=1.0) == pytest.approx(140)
    assert plan(300, FRIDAY, 3, cap=120, spent=60, rest=1.0) == 120
    assert plan(300, FRIDAY, 3, cap=120, spent=130, rest=1.0) == 120


def test_a_flight_that_is_over_or_overspent_gets_nothing():
    assert plan(100, FRIDAY, 0) == plan(100, FRIDAY, -9) == plan(-5, FRIDAY, 3) == 0


@given(
    weekly=st.lists(st.floats(0, 10), min_size=7, max_size=7),
    days=st.integers(1, 30),
    first=st.integers(0, 6),
    cap=st.floats(1, 200) | st.just(np.inf),
)
def test_a_flight_ends_on_budget_unless_its_cap_forbids_it(weekly, days, first, cap):
    left = 1000.0
    for day in range(days):
        budget = plan(left, (first + day) % 7, days - day, weekly, cap)
        assert 0 <= budget <= min(cap, left)
        left -= budget
    assert left == pytest.approx(max(1000 - cap * days, 0), abs=1e-6)
