"""The replay against a plain loop over the auctions, and R* against an LP solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from sorl_data.bidding.goal import objective
from sorl_data.bidding.history import SPEND, VALUE_WON, WINS
from sorl_data.replay.exact import CONVERSIONS
from sorl_data.replay.playing import play_multipliers
from tests.logs import auction, budget, catalog_of, deliver, exact_replay, workspace_with

STEPS = 4
CAMPAIGNS = [f"c{number:02}" for number in range(48)]
KINDS = ("ties", "smooth", "exposure", "first_price", "censored", "cpa")


def random_day(campaign, random):
    kind = KINDS[int(campaign[1:]) % len(KINDS)]
    rows = []
    for hour in np.sort(random.integers(0, 24, random.integers(1, 60))):
        if kind == "ties":
            value, price = random.integers(0, 6) / 10, float(random.integers(0, 8))
        else:
            value, price = random.lognormal(-1.5, 0.7), random.lognormal(0.5, 0.8)
        bid = 8 * value
        row = auction(int(hour), value, price, bid, campaign, exposure=1.0)
        row["conversions"] = float(random.integers(2) * row["won"])
        if kind == "exposure":
            row["exposure"] = random.choice([0.0, 0.5, 1.0])
            row["cost"] *= row["exposure"] * random.uniform(1, 1.3)
        elif kind == "first_price":
            row["cost"] = bid * row["won"]
        elif kind == "censored":
            row["market_price"] = None
        rows.append(row)
    amount = random.choice([0, 3, 10, 25, 60, 1000]) * (1 if kind == "ties" else 1.0371)
    terms = {
        "auction_type": "first_price" if kind == "first_price" else "second_price",
        "cpa_target": random.uniform(2, 8) if kind == "cpa" else None,
    }
    return rows, budget(amount, campaign, **terms)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    random = np.random.default_rng(7)
    days = [random_day(campaign, random) for campaign in CAMPAIGNS]
    workspace = workspace_with(tmp_path_factory.mktemp("replay"))
    deliver(workspace, "impressions", [row for rows, _ in days for row in rows])
    deliver(workspace, "campaigns", [terms for _, terms in days])
    return days, exact_replay(workspace), workspace


def offers(rows, first_price=False):
    """Each winnable auction's price, and what winning it costs at second price and brings."""
    for row in rows:
        price = row["market_price"]
        if price is None and row["won"]:
            price = row["cost"]
        if price is not None:
            cost = row["cost"] if row["won"] and not first_price else price * row["exposure"]
            yield row, price, cost, row["value"] * row["exposure"]


def plain_loop(rows, terms, multipliers):
    first_price = terms["auction_type"] == "first_price"
    wins = spend = value = conversions = 0
    for row, price, cost, gain in offers(rows):
        step = int(row["ts"][11:13]) * STEPS // 24
        left = terms["budget"] - spend
        bid = min(multipliers[step] * row["value"], left)
        paid = bid if first_price else cost
        if bid >= price and paid <= left:
            wins, spend, value = wins + 1, spend + paid, value + gain
            conversions += row["conversions"]
    return wins, spend, value, conversions


# Whole multipliers and thirds meet prices exactly, or miss them by one bit.
multiplier = st.one_of(
    st.integers(0, 80).map(float), st.integers(0, 90).map(lambda n: n / 3), st.floats(0, 60)
)


@given(st.lists(multiplier, min_size=STEPS, max_size=STEPS))
def test_every_episode_comes_out_as_in_a_plain_loop(world, multipliers):
    days, replay, _ = world
    rows = np.arange(len(days))
    budgets = replay.episodes.column("budget")
    totals = np.zeros((len(days), 4))
    for step, value in enumerate(multipliers):
        stats = replay.step(rows, step, np.full(len(rows), value), budgets - totals[:, 1])
        totals += stats[:, [WINS, SPEND, VALUE_WON, CONVERSIONS]]
    expected = [plain_loop(*day, multipliers) for day in days]
    np.testing.assert_allclose(totals, expected, rtol=1e-12, atol=1e-12)
    assert (totals[:, 1] <= budgets * (1 + 1e-15)).all()


def test_many_policies_at_once_equal_each_alone(world):
    days, replay, _ = world
    multipliers = np.array([2.5, 8.0, 30.0])
    rows = np.tile(np.arange(len(days)), 3)
    together = play_multipliers(replay, rows, np.repeat(multipliers, len(days)))
    expected = [plain_loop(*day, [m] * STEPS)[2] for m in multipliers for day in days]
    np.testing.assert_allclose(together.total(VALUE_WON), expected, atol=1e-12)


def test_a_selection_of_episodes_loads_their_own_auctions(world):
    days, _, workspace = world
    chosen = [3, 4, 17, 40]
    replay = exact_replay(workspace, catalog_of(workspace)[chosen])
    played = play_multipliers(replay, np.arange(4), np.full(4, 9.0))
    expected = [plain_loop(*days[row], [9.0] * STEPS)[1] for row in chosen]
    np.testing.assert_allclose(played.total(SPEND), expected)


def solve(rows, terms, money):
    table = [offer[2:] for offer in offers(rows, terms["auction_type"] == "first_price")]
    if not table:
        return 0.0, 0.0
    costs, gains = np.array(table).T
    solution = linprog(-gains, A_ub=[costs], b_ub=[money], bounds=(0, 1))
    return -solution.fun, costs @ solution.x


def test_the_optimum_is_the_linear_programmes(world):
    days, replay, _ = world
    for (rows, terms), optimum in zip(days, replay.episodes.column("optimal_value"), strict=True):
        if terms["cpa_target"] is None:
            assert optimum == pytest.approx(solve(rows, terms, terms["budget"])[0], abs=1e-9)


def test_under_a_cpa_target_the_optimum_is_the_best_score_at_any_spend(world):
    days, replay, _ = world
    binding = 0
    for (rows, terms), optimum in zip(days, replay.episodes.column("optimal_value"), strict=True):
        if terms["cpa_target"] is None:
            continue
        most = min(terms["budget"], sum(row["market_price"] for row in rows))
        value, spend = np.array([solve(rows, terms, x) for x in np.linspace(0, most, 60)]).T
        best = objective(value, spend, np.full(60, terms["cpa_target"])).max()
        assert best - 1e-9 <= optimum <= best * 1.04 + 1e-9
        binding += optimum < 0.95 * value[-1]
    assert binding >= 2
