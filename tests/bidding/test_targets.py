import pytest

from sorl_data.bidding.arithmetic import ARRAYS, NUMBERS
from sorl_data.bidding.terms import MeasuredRates, Terms


@pytest.mark.parametrize("ops", [ARRAYS, NUMBERS])
@pytest.mark.parametrize(
    ("cpa", "roas", "limit"), [(0, 0, 0), (10, 0, 8), (0, 4, 10), (10, 4, 8), (10, 10, 4)]
)
def test_the_tighter_target_holds_in_units_of_predicted_value(ops, cpa, roas, limit):
    assert Terms(1.0, cpa, roas).max_cost_per_value(MeasuredRates(0.8, 50.0), ops) == pytest.approx(
        limit
    )
