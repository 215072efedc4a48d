"""The model claims only what its data shows, under either kind of auction."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import lognorm

from sorl_data import impact
from sorl_data.bidding.impact_planner import Outlook, plan, shaded_bid
from sorl_data.impact.fitting import FittedModel
from sorl_data.research.impact.environments import reference
from sorl_data.research.impact.simulation import as_table
from sorl_data.serving import RequestError, load_impact
from tests.impact.logs import covers, deliver, estimates, simulated, simulated_table
from tests.impact.placebo import placebo_journeys
from tests.ingest.logs import configured

pytestmark = pytest.mark.slow

FROM_IMPRESSIONS = '[impact]\nsource = "impressions"'


def impressions(value, price, conversions, first_price=False):
    """A row for each user and day, from (users, days) arrays. The bid is 10 × value."""
    users, days = np.indices(value.shape).reshape(2, -1)
    bid, price = 10 * value.ravel(), price.ravel()
    return pa.table(
        {
            "ts": np.datetime64("2026-01-01T12:00:00") + days.astype("timedelta64[D]"),
            "campaign_id": ["c"] * len(bid),
            "impression_id": np.arange(len(bid)).astype(str),
            "user_id": users.astype(str),
            "value": value.ravel(),
            "bid": bid,
            "won": bid >= price,
            "cost": (bid >= price) * np.where(first_price, bid, price),
            "conversions": conversions.ravel(),
        }
    )


def test_a_placebos_lift_covers_zero_at_the_stated_rate():
    logs = (placebo_journeys(1000, np.random.default_rng(seed), 4, 0.1) for seed in range(100))
    covered = [covers(FittedModel(log).summary["lift"][:2], [0, 0]) for log in logs]
    assert 0.91 <= np.mean(covered) <= 0.99


def test_a_placebo_is_not_promoted(workspace):
    log = placebo_journeys(4000, np.random.default_rng(0), 4, 0.1)
    blind = FittedModel(replace(log, contexts=np.repeat(log.contexts[::4], 4, axis=0)))
    assert blind.summary["lift"][0]["low"] > 0.01
    deliver(workspace, as_table(log))
    result = impact.refresh(workspace)
    assert covers(result["lift"][:1], [0]) == [True]
    assert (result["verdict"], result["current_id"]) == ("rejected", None)
    assert result["warnings"] == [result["reason"]] and "does not show" in result["reason"]


def test_a_context_that_only_the_first_round_gives_holds_for_the_rest(workspace):
    log = simulated(500)
    table = as_table(log)
    for name in log.columns:
        once = pa.array(table[name].to_numpy(), mask=table["round"].to_numpy() > 1)
        table = table.set_column(table.column_names.index(name), name, once)
    deliver(workspace, table)
    expected = estimates(FittedModel(log).summary["carry_over"])
    assert estimates(impact.fit(workspace)["carry_over"]) == pytest.approx(expected, abs=0.01)


def test_impressions_count_in_a_rolling_window_with_their_value_as_context(workspace, tmp_path):
    workspace, rng = configured(workspace, FROM_IMPRESSIONS), np.random.default_rng(0)
    value, price = 0.1 * rng.lognormal(0, 0.6, (500, 90)), rng.lognormal(0.6, 0.6, (500, 90))
    # Ads do nothing for two months, and then double the rate of their own round.
    working = (10 * value >= price) & (np.arange(90) >= 60)
    deliver(workspace, impressions(value, price, rng.poisson(value * (1 + working))), "impressions")

    early = impact.fit(workspace, np.datetime64("2026-02-20").item())
    assert covers(early["lift"][:3], [0] * 3) == [True] * 3
    late = impact.refresh(workspace)
    assert late["rounds"] == 30 * late["customers"] and 5 < late["horizon"] < 30
    assert covers(late["lift"][:3], [value.mean()] * 3) == [True] * 3
    assert late["verdict"] == "promoted" and "forgotten" in " ".join(late["warnings"])

    impact.export(workspace, tmp_path / "model")
    model = load_impact(tmp_path / "model")
    assert model.context_columns == ()
    last_round = [False] * 40 + [True]
    assert model.decide({}, last_round).value == pytest.approx(value.mean(), rel=0.25)
    assert model.decide({"value": 0.3}, last_round).value == pytest.approx(0.3, rel=0.25)


def test_the_auctions_type_is_read_from_what_wins_cost(workspace):
    workspace, rng = configured(workspace, FROM_IMPRESSIONS), np.random.default_rng(0)
    value, price = 0.1 * rng.lognormal(0, 0.6, (3000, 2)), rng.lognormal(0, 0.5, (3000, 2))
    table = impressions(value, price, rng.poisson(value), first_price=rng.random(6000) < 0.7)
    deliver(workspace, table, "impressions")
    prices = impact.fit(workspace)["prices"]
    assert prices["first_price_share"] == pytest.approx(0.7, abs=0.03)
    assert [row["median"] for row in prices["rounds"]] == pytest.approx([1, 1], rel=0.06)
    assert prices["lognormal_fit"] == "good"


def test_first_price_journeys_give_shaded_bids(workspace, tmp_path):
    table, world = simulated_table(4000, censored=False), reference("B")
    # A win's price is reported more readily than a loss's.
    unreported = np.random.default_rng(1).random(len(table)) > 0.2 + 0.3 * table["won"].to_numpy()
    # The unreported wins repeat their bid as the price, as some logs do.
    prices = np.where(unreported, table["bid"], table["market_price"])
    prices = pa.array(prices, mask=unreported & ~table["won"].to_numpy())
    table = table.set_column(table.column_names.index("market_price"), "market_price", prices)
    deliver(workspace, table.append_column("auction_type", [["first_price"] * len(table)]))
    fitted = impact.refresh(workspace)["prices"]["rounds"]
    assert [row["sigma"] for row in fitted] == pytest.approx(world.sigma, abs=0.04)

    impact.export(workspace, tmp_path / "model")
    model, context = load_impact(tmp_path / "model"), np.array([[1.0, 1.0]])
    truth = world.outlook(context)._replace(first_price_share=1.0)
    worth = plan(truth).values[0]
    best = shaded_bid(worth, truth.log_price_mean[:, :1], truth.log_price_sd[:, :1])
    assert model.decide(context[0]).bid == pytest.approx(best.item(), rel=0.05)
    both = model.decide_batch(
        context.repeat(2, 0), [[], []], None, None, ["first_price", "second_price"]
    )
    assert both.bid[0] < 0.7 * both.bid[1] == 0.7 * both.value[1]
    with pytest.raises(RequestError, match="first_price or second_price"):
        model.decide(context[0], auction_type="first")


@pytest.mark.parametrize("worth", [0.05, 1.0, 6.0, 1e4])
def test_the_first_price_plan_equals_a_grid_search(worth):
    grid = np.geomspace(1e-3, 50, 50_001)
    surplus = (worth - grid) * lognorm.cdf(grid, 0.7, scale=np.exp(0.3))
    mean, sd = np.array([[0.3]]), np.array([[0.7]])
    bid = shaded_bid(np.array([[worth]]), mean, sd).item()
    assert bid == pytest.approx(grid[surplus.argmax()], rel=1e-3)
    outlook = Outlook(np.array([[0, worth]]), np.ones((1, 1)), mean, sd, first_price_share=1.0)
    assert plan(outlook).profit[0] == pytest.approx(surplus.max(), rel=1e-5)
