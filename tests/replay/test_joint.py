"""Campaigns that share auctions, replayed together and held against the market's own truth."""

from dataclasses import replace
from datetime import date
from functools import cache

import numpy as np
import polars as pl
import pytest

from sorl_data.datasets import sharding
from sorl_data.errors import SorlError
from sorl_data.forecast import forecast
from sorl_data.market import PRESETS, FixedMultiplier, Market
from sorl_data.replay import replay, replay_by_campaign
from sorl_data.replay.clearing import SPEND, VALUE, WINS
from sorl_data.replay.shared_day import SharedDay
from sorl_data.replay.window import Window
from tests.conftest import small_market
from tests.logs import auction, budget, catalog_of, deliver, workspace_with

DAY, STEPS = date(2026, 3, 2), 12
SMALL = replace(PRESETS["platform"], campaigns=6, steps_per_day=STEPS, impressions_per_step=900)
KINDS = {
    "second price": {},
    "first price": {"first_price_share": 1.0},
    "three slots and targets": {"slots": 3, "cpa_campaigns": 0.5},
    "much outside demand": {"outside_share": 0.5},
}


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    @cache
    def of(kind, paced=False):
        """Unless `paced`, no campaign runs out of money, so the logs hold every auction."""
        market = Market(replace(SMALL, **KINDS[kind]), seed=1)
        workspace = workspace_with(tmp_path_factory.mktemp("joint"), f"steps_per_day = {STEPS}")
        result = terms = market.run_day(DAY, market.even_pacer())
        if not paced:
            endless, usual = dict.fromkeys(market.campaign_ids, 1e9), market.usual_multipliers
            result = market.run_day(DAY, FixedMultiplier(usual), budgets=endless)
        deliver(workspace, "impressions", result.impressions.drop("conversions", "revenue"))
        deliver(workspace, "campaigns", terms.campaigns)
        return market, workspace, result

    return of


def by_campaign(rows, column):
    return np.array([row[column] for row in sorted(rows, key=lambda row: row["campaign_id"])])


@pytest.mark.parametrize("kind", KINDS)
def test_logged_bids_replay_to_the_logged_outcomes(logged, kind):
    _, workspace, result = logged(kind)
    day = SharedDay.load(catalog_of(workspace), STEPS, None, None)
    totals = day.play(day.as_logged())
    assert totals[:, WINS].tolist() == result.wins.tolist()
    assert totals[:, VALUE] == pytest.approx(result.value)
    assert totals[:, SPEND] == pytest.approx(result.spend, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_other_multipliers_spend_what_they_would_live(logged, kind):
    market, workspace, result = logged(kind)
    factors = [0.7, 0.8, 0.7, 0.9, 0.6, 0.8]
    held = {
        name: usual * f
        for (name, usual), f in zip(market.usual_multipliers.items(), factors, strict=True)
    }
    truth = market.run_day(DAY, FixedMultiplier(held), log=False).spend
    assert by_campaign(replay_by_campaign(workspace, held), "spend") == pytest.approx(
        truth, rel=0.04, abs=0.001 * truth.sum()
    )
    assert truth.sum() < 0.95 * result.spend.sum()


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_learns_from_the_markets_own_equilibrium(logged, kind):
    market, workspace, _ = logged(kind)
    window, truth = Window.of(catalog_of(workspace), STEPS), market.equilibrium(DAY)
    assert window.optima(window.catalog)["attainable_value"].to_numpy() == pytest.approx(
        truth.score, rel=0.04
    )
    usual = window.latest_profiles()[1].log_reference[:-1]
    assert np.median(abs(usual - np.log(truth.multiplier))) < 0.02


def test_a_large_day_is_replayed_from_a_sample_of_whole_auctions(logged, tmp_path, monkeypatch):
    market, _, result = logged("second price")
    workspace = workspace_with(tmp_path, f"steps_per_day = {STEPS}")
    deliver(workspace, "impressions", result.impressions.drop("slot"))
    deliver(workspace, "campaigns", market.run_day(DAY, market.even_pacer()).campaigns)
    monkeypatch.setattr(sharding, "SHARD_ROWS", len(result.impressions) // 3 + 1)
    catalog = catalog_of(workspace)
    day = SharedDay.load(catalog, STEPS, None, None)
    assert (catalog["shared_rate"].max(), catalog["met_share"].min() > 0.8) == (1 / 3, True)
    assert day.play(day.as_logged())[:, SPEND] == pytest.approx(result.spend, rel=0.01)
    settled = Window.of(catalog, STEPS).catalog.sort("campaign_id")["optimal_multiplier"]
    assert settled.to_numpy() == pytest.approx(market.equilibrium(DAY).multiplier, rel=0.1)


def test_campaigns_in_two_zones_meet_at_their_own_steps_and_hours(tmp_path):
    workspace, rows = workspace_with(tmp_path), []
    for number in range(96):
        meeting = {"impression_id": f"i{number}"}
        rows.append(auction(number / 4, 1, 1, 2, "east", **meeting))
        rows.append(auction(number / 4, 1, 2, 1, "west", **meeting))
    deliver(workspace, "impressions", rows)
    west = budget(1e3, "west", timezone="Etc/GMT+6", hours="00:00-12:00")
    deliver(workspace, "campaigns", [budget(1e3, "east"), west])

    def wins(bidder):
        march = date(2026, 3, 1)
        found = replay_by_campaign(workspace, {"east": 2.0, "west": bidder}, first_day=march)
        return by_campaign(found, "expected_conversions").tolist()

    # The west's day begins six hours later, and its first two steps are open.
    assert wins(3.0) == [48, 48]
    assert wins(lambda _, history: 3.0 if not history else 0.5) == [72, 24]


def test_a_users_own_bidder_is_replayed_in_any_seat(logged):
    market, workspace, result = logged("second price", paced=True)
    pacer, (first, *others) = market.even_pacer(), market.campaign_ids

    def own(terms, history):
        assert terms.steps_per_day == STEPS
        asked = {"campaign_id": terms.campaign_id, "day": terms.day, "budget": terms.budget}
        return pacer.decide(**asked, history=history).multiplier

    assert replay(workspace, own)["value"] == pytest.approx(result.value.sum(), rel=0.01)
    assert replay(workspace, {first: own})["value"] == pytest.approx(result.value[0], rel=0.01)
    alone = replay_by_campaign(workspace, {first: own} | dict.fromkeys(others, 0.0))
    assert by_campaign(alone, "spend")[1:].sum() == 0
    assert (
        replay(workspace, {first: own} | dict.fromkeys(others, 0.0))["value"]
        > 1.3 * result.value[0]
    )
    with pytest.raises(SorlError, match="multiplier nan at step 0"):
        replay(workspace, lambda terms, history: float("nan"))
    with pytest.raises(SorlError, match="'typo' has no impressions"):
        replay(workspace, {"typo": 1.0})


def test_a_forecast_allows_for_the_others_answer(logged):
    market, workspace, _ = logged("second price")
    result = market.start_day(DAY)
    row = int(result.budget.argmax())
    budgets = dict(zip(market.campaign_ids, result.budget.tolist(), strict=True))
    name, more = market.campaign_ids[row], 2 * result.budget[row]
    truth = (
        market.equilibrium(DAY, budgets | {name: more}).score[row]
        / market.equilibrium(DAY).score[row]
    )
    assert 1 + forecast(workspace, name, "budget", [more]).rows[-1]["change"] == pytest.approx(
        truth, rel=0.03
    )


def meetings(bids, count=60):
    """So many auctions, each with a row for each of `bids`: campaign, bid and other columns."""
    return [
        auction(
            number / 4, 1, more["market_price"], bid, name, impression_id=f"id-{number}", **more
        )
        for number in range(count)
        for name, bid, more in bids
    ]


def built(tmp_path, rows):
    workspace = workspace_with(tmp_path)
    deliver(workspace, "impressions", rows)
    deliver(
        workspace, "campaigns", [budget(1e4, name) for name in {row["campaign_id"] for row in rows}]
    )
    return workspace


def test_a_higher_bid_moves_to_a_dearer_slot(tmp_path):
    places = [
        ("a", 9, {"slot": 1, "market_price": 6.0}),
        ("b", 6, {"slot": 2, "market_price": 2.0, "exposure": 0.5, "cost": 1.0}),
        ("c", 2, {"market_price": 6.0}),
    ]
    workspace = built(tmp_path, meetings(places))
    found = [replay(workspace, {"c": bid}) for bid in (5.0, 7.0, 10.0)]
    assert [(each["value"], each["spend"]) for each in found] == [(0, 0), (30, 180), (60, 540)]
    assert catalog_of(workspace)["own_price_share"].to_list() == [1, 1, 0]


def test_at_a_dsp_the_line_item_that_stays_home_sets_no_price(tmp_path):
    workspace = built(
        tmp_path, meetings([("a", 9, {"market_price": 3.0}), ("b", 6, {"market_price": None})])
    )
    assert catalog_of(workspace)["own_price_share"].to_list() == [0, 0]
    assert by_campaign(replay_by_campaign(workspace, {"a": 5.0, "b": 6.0}), "spend").tolist() == [
        0,
        180,
    ]


@pytest.mark.parametrize(
    "bids",
    [
        [("a", 9, {"market_price": 12.0}), ("b", 6, {"market_price": 20.0})],
        [("a", 9, {"market_price": None}), ("b", 6, {"market_price": 2.0})],
        [("a", 9, {"market_price": 3.0}), ("b", 6, {"market_price": 2.0})],
    ],
    ids=["on the price", "on the winner", "wins alone"],
)
def test_rows_with_one_id_and_time_that_do_not_agree_are_no_meeting(tmp_path, bids):
    assert not catalog_of(built(tmp_path, meetings(bids)))["shared"].any()


def test_ids_that_count_within_each_campaign_are_no_meeting(tmp_path):
    market, workspace = small_market(), workspace_with(tmp_path)
    rows = market.run_day(DAY, market.even_pacer()).impressions
    number = pl.int_range(pl.len()).over("campaign_id")
    counted = rows.with_columns(
        impression_id=number.cast(str), ts=pl.col("ts").min() + pl.duration(seconds=number)
    )
    deliver(workspace, "impressions", counted)
    assert not catalog_of(workspace)["shared"].any()


def test_campaigns_that_meet_nobody_are_replayed_as_ever(tmp_path):
    shared = meetings([("a", 9, {"market_price": 6.0}), ("c", 6, {"market_price": 9.0})])
    apart = [auction(hour, 1, 4, 5, "b", impression_id=f"own-{hour}") for hour in range(10)]
    workspace = built(tmp_path, shared + apart)
    assert catalog_of(workspace).select("campaign_id", "shared").rows() == [
        ("b", False),
        ("a", True),
        ("c", True),
    ]
    found = replay_by_campaign(workspace, {"a": 7.0, "b": 4.5, "c": 8.0})
    assert by_campaign(found, "spend").tolist() == [0, 40, 420]


@pytest.mark.parametrize("cents", ["added", "rounded"])
def test_a_price_a_cent_from_our_runner_up_is_still_its_doing(logged, tmp_path, cents):
    _, exact, result = logged("second price")
    rows, price = result.impressions.drop("conversions", "revenue"), pl.col("market_price")
    cent = 10.0 ** np.round(np.log10(rows["market_price"].median() / 50))
    changed = price + cent if cents == "added" else (price / cent).round() * cent
    paid = (
        pl.when("won")
        .then(pl.min_horizontal(changed, "bid" if cents == "added" else changed))
        .otherwise(price)
    )
    workspace = workspace_with(tmp_path, f"steps_per_day = {STEPS}")
    deliver(
        workspace, "impressions", rows.with_columns(market_price=paid, cost=paid * pl.col("won"))
    )
    found, truth = (catalog_of(each)["own_price_share"].to_numpy() for each in (workspace, exact))
    assert found == pytest.approx(truth, abs=0.05)
