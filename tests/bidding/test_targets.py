import pytest

from sorl_data.bidding.arithmetic import ARRAYS, NUMBERS
from sorl_data.bidding.targets import max_cost_per_value


@pytest.mark.parametrize("ops", [ARRAYS, NUMBERS])
@pytest.mark.parametrize(
    ("cpa", "roas", "limit"), [(0, 0, 0), (10, 0, 8), (0, 4, 10), (10, 4, 8), (10, 10, 4)]
)
def test_the_tighter_target_holds_in_units_of_predicted_value(ops, cpa, roas, limit):
    assert max_cost_per_value(cpa, roas, 0.8, 50.0, ops) == pytest.approx(limit)
