"""The replay on an open exchange: mixed types, unknown prices, caps and shading."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from sorl_data.bidding.history import SPEND, VALUE_WON, WINS
from sorl_data.bidding.network import linear_actor
from sorl_data.estimate.prices.sample import fit_prices
from sorl_data.estimate.prices.shading import shading_of
from sorl_data.ingest import ingest
from sorl_data.market import PRESETS, FixedMultiplier, Market
from sorl_data.query import query
from sorl_data.replay.exact import ExactReplay
from sorl_data.replay.hindsight import with_optima
from sorl_data.replay.playing import play_multipliers
from sorl_data.replay.scores import score_policies
from sorl_data.replay.window import Window
from tests.conftest import FIRST_DAY
from tests.logs import auction, budget, catalog_of, deliver, workspace_with

STEPS = 24
DAYS = [FIRST_DAY + timedelta(offset) for offset in range(3)]
SMALL = replace(PRESETS["exchange"], campaigns=3, steps_per_day=STEPS, impressions_per_step=200)


def logged(folder, **changes):
    market, workspace = (
        Market(replace(SMALL, **changes), 1),
        workspace_with(folder, "steps_per_day = 24"),
    )
    results = [market.run_day(day, market.even_pacer()) for day in DAYS]
    for table in ("impressions", "campaigns"):
        pl.concat(getattr(result, table) for result in results).write_parquet(folder / table)
        ingest(workspace, [(folder / table).rename(folder / f"{table}.parquet")], table)
    return market, workspace, pl.concat(result.impressions for result in results)


@pytest.fixture(scope="module")
def partly_priced(tmp_path_factory):
    market, workspace, _ = logged(tmp_path_factory.mktemp("partly"), log_auction_type=False)
    return market, workspace, Window(catalog_of(workspace), STEPS)


def test_types_are_inferred_by_the_column_that_explains_them(partly_priced):
    market, workspace, window = partly_priced
    typed = Market(SMALL, 1).run_day(DAYS[0], market.even_pacer()).impressions
    truth = typed.select("x_exchange", first_price=pl.col("auction_type") == "first_price").unique()
    found = query(workspace, "SELECT DISTINCT x_exchange, first_price FROM auctions")
    assert sorted(pl.from_arrow(found).rows()) == sorted(truth.rows())
    assert window.catalog["inferred_type_share"].min() == 1


def test_a_rows_type_outranks_its_campaigns_which_outranks_what_wins_cost(tmp_path):
    workspace = workspace_with(tmp_path)
    paid_the_bid = {"cost": 10.0}
    log = [
        auction(1, 1, 3, 10, "stated", auction_type="second_price"),
        auction(2, 1, 3, 10, "stated"),
        *(auction(hour, 1, 3, 10, "mixed", **paid_the_bid) for hour in (1, 2)),
        *(auction(hour, 1, 3, 10, "mixed") for hour in (3, 4)),
    ]
    deliver(workspace, "impressions", log)
    deliver(workspace, "campaigns", [budget(99, "stated", auction_type="first_price")])
    found = query(workspace, "SELECT first_price FROM auctions ORDER BY campaign_id, arrival")
    assert found["first_price"].to_pylist() == [True, True, False, False, False, True]


def test_the_logged_multipliers_replay_to_the_logged_outcomes(partly_priced):
    window = partly_priced[2]
    exact = ExactReplay.load(window.catalog, STEPS, window.prices)
    episodes = exact.episodes
    # Bids at the end of a budget were capped by the money left.
    in_funds = episodes.logged[..., SPEND].cumsum(axis=1) < 0.98 * episodes.goal.budget[:, None]
    rows, steps = np.nonzero(in_funds)
    was = episodes.logged[rows, steps]
    np.testing.assert_allclose(
        exact.outcomes(rows, steps, was[:, 0])[:, :3], was[:, [WINS, SPEND, VALUE_WON]]
    )


@pytest.mark.parametrize("scale", [0.7, 1.3])
def test_other_multipliers_replay_to_what_the_market_gives(partly_priced, scale):
    market, _, window = partly_priced
    bidder = FixedMultiplier({name: scale * m for name, m in market.usual_multipliers.items()})
    live = np.concatenate([market.run_day(day, bidder, log=False).value for day in DAYS])
    multipliers = np.array([bidder.multiplier[name] for name in window.catalog["campaign_id"]])
    (replay,) = window.replays(window.catalog)
    replayed = play_multipliers(replay, np.arange(len(live)), multipliers).total(VALUE_WON)
    assert np.log(replayed / live).mean() == pytest.approx(0, abs=0.03)


def test_the_attainable_value_is_the_best_single_multipliers(partly_priced):
    market, _, window = partly_priced
    truth = np.concatenate([market.best_single_multiplier(day).score for day in DAYS])
    assert np.median(window.catalog["attainable_value"] / truth) == pytest.approx(1, abs=0.015)


def test_scores_carry_the_price_models_doubt(partly_priced):
    scores = score_policies(partly_priced[2], DAYS[2:], {"even": linear_actor().over_planner()})[
        "even"
    ]
    draws = scores["share_draws"].to_numpy()
    assert (np.ptp(draws, axis=1) > 0).all()
    assert draws.mean() == pytest.approx(scores["share"].mean(), abs=0.03)


@pytest.fixture(scope="module")
def fully_priced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fully")
    market, workspace, log = logged(folder, reported_prices=1.0, downstream_loss=0.0)
    return market, catalog_of(workspace), log


def test_only_days_with_unknown_prices_are_in_doubt(partly_priced, fully_priced):
    partly, fully = catalog_of(partly_priced[1]), fully_priced[1]
    is_priced = pl.col("day") == DAYS[1]
    catalog = pl.concat([partly.filter(~is_priced), fully.filter(is_priced)])
    window, even = (
        Window(catalog.sort("day", "campaign_id"), STEPS),
        {"even": linear_actor().over_planner()},
    )
    priced, unpriced = score_policies(window, DAYS[1:], even)["even"].partition_by("day")
    alone = score_policies(window, DAYS[2:], even)["even"]

    assert (priced["share"].to_numpy() == priced["share_draws"].to_numpy().T).all()
    assert (np.ptp(unpriced["share_draws"].to_numpy(), axis=1) > 0).all()
    np.testing.assert_allclose(unpriced["share_draws"].to_numpy(), alone["share_draws"].to_numpy())


def plain_loop(rows, multiplier, money, max_bid, shading):
    value, first_price = (
        rows["value"].to_numpy(),
        (rows["auction_type"] == "first_price").to_numpy(),
    )
    bids = multiplier * value
    if shading:
        segments = shading.segments.of({"x_exchange": rows["x_exchange"].to_numpy()})
        table = shading.table_of(rows["campaign_id"][0])
        bids = np.where(
            first_price, table.bids(bids, value, segments, rows["floor"].to_numpy()), bids
        )
    spend = won = 0.0
    for bid, price, first, gain in zip(bids, rows["market_price"], first_price, value, strict=True):
        if (bid := min(bid, max_bid, money - spend)) >= price:
            spend, won = spend + (bid if first else price), won + gain
    return spend, won


@pytest.mark.parametrize("shaded", [False, True])
@pytest.mark.parametrize("capped", [False, True])
def test_mixed_capped_and_shaded_bids_come_out_as_in_a_plain_loop(fully_priced, shaded, capped):
    _, catalog, log = fully_priced
    shading = shading_of(fit_prices(catalog, STEPS)) if shaded else None
    cap = 1.2 * pl.col("spend") / pl.col("wins") if capped else pl.lit(np.inf)
    table = catalog.filter(day=DAYS[0]).with_columns(max_bid=cap)
    exact = ExactReplay.load(table, STEPS, shading=shading)
    for scale in (0.8, 2.5):
        multipliers = scale * table["optimal_multiplier"].to_numpy()
        played = play_multipliers(exact, np.arange(len(table)), multipliers)
        for row, terms in enumerate(table.iter_rows(named=True)):
            rows = log.filter(pl.col("ts").dt.date() == DAYS[0], campaign_id=terms["campaign_id"])
            expected = plain_loop(
                rows, multipliers[row], terms["budget"], terms["max_bid"], shading
            )
            assert (played.total(SPEND)[row], played.total(VALUE_WON)[row]) == pytest.approx(
                expected
            )


def test_under_a_bid_cap_the_best_multiplier_spends_the_budget(fully_priced):
    table = fully_priced[1].with_columns(max_bid=1.5 * pl.col("spend") / pl.col("wins"))
    table = with_optima(table, STEPS)
    best, rows = table["optimal_multiplier"].to_numpy(), np.arange(len(table))
    played = play_multipliers(ExactReplay.load(table, STEPS), rows, best)
    assert played.total(SPEND) == pytest.approx(table["optimal_spend"].to_numpy())
    assert played.score == pytest.approx(table["attainable_value"].to_numpy())
    assert np.median(played.total(SPEND) / table["budget"].to_numpy()) > 0.99
