import numpy as np
import pytest
from scipy.stats import lognorm

from sorl_data.bidding.impact_planner import Outlook, auction, plan, state_after, states


def one_customer(rates, carry_over, mean, sd, auction_chance=1.0):
    return Outlook(
        *(np.array([row], float) for row in (rates, carry_over, mean, sd)), auction_chance
    )


def test_an_auction_worked_by_hand():
    chance, spend = auction(np.array([1.0, 0.0]), np.zeros(2), np.ones(2))
    assert chance.tolist() == [0.5, 0]
    assert spend == pytest.approx([0.261578, 0], abs=1e-6)
    assert spend[0] / chance[0] == pytest.approx(0.523157, abs=1e-6)


def test_two_rounds_worked_by_hand():
    planned = plan(one_customer([1, 4, 2], [1, 0.25], [0, 0], [1, 1]), max_bid=50)
    assert planned.bids[1].tolist() == [[3, 1]]
    assert planned.bids[0][0, 0] == pytest.approx(1.535445, abs=1e-6)
    assert planned.profit[0] == pytest.approx(4.257406, abs=1e-6)
    last_round_with_no_ad = plan(one_customer([1, 4], [1], [0], [1]))
    last_round_after_an_ad = plan(one_customer([0.25 * 4, 2], [1], [0], [1]))
    assert last_round_with_no_ad.profit[0] == pytest.approx(2.702977, abs=1e-6)
    assert last_round_after_an_ad.profit[0] == pytest.approx(1.238422, abs=1e-6)


def test_three_rounds_have_one_two_and_four_states():
    assert [len(states(index).lag) for index in range(3)] == [1, 2, 4]
    after = state_after(np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool))
    assert states(2).lag[after].tolist() == [0, 2, 1, 1]
    assert states(2).effect[after].tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize("horizon", [1, 2, 3, 5])
@pytest.mark.parametrize(("multiplier", "chance", "max_bid"), [(1, 1, 20), (0.4, 0.6, 1.2)])
def test_the_plan_equals_a_grid_search_over_whole_histories(horizon, multiplier, chance, max_bid):
    rng = np.random.default_rng(horizon)
    rates, fade = rng.uniform(0.2, 6, horizon + 1), np.r_[1, rng.uniform(0, 1.3, horizon - 1)]
    mean, sd = rng.normal(0, 0.5, horizon), rng.uniform(0.3, 1, horizon)
    grid = np.linspace(0, max_bid, 20_001)
    masses = [np.diff(lognorm.cdf(grid, s, scale=np.exp(m))) for m, s in zip(mean, sd, strict=True)]
    prices = (grid[1:] + grid[:-1]) / 2

    def rate_of_ad(ads):
        return rates[1] if len(ads) == 1 else rates[1 + ads[-1] - ads[-2]]

    def best(now, ads):
        if now == horizon:
            return 0
        won = rate_of_ad([*ads, now]) + best(now + 1, [*ads, now])
        lost = (fade[now - ads[-1]] * rate_of_ad(ads) if ads else rates[0]) + best(now + 1, ads)
        gains = np.cumsum(masses[now] * (won - lost - prices / multiplier))
        return lost + chance * max(gains.max(), 0)

    planned = plan(one_customer(rates, fade, mean, sd, chance), max_bid, multiplier)
    assert planned.profit[0] == pytest.approx(best(0, []), abs=1e-4)
