"""The market whose campaigns share their auctions."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest

from sorl_data.errors import SorlError
from sorl_data.market import PRESETS, FixedMultiplier, Market
from sorl_data.market.slot_auction import Outcomes, SharedLots, clear

DAY = date(2026, 3, 2)
SMALL = replace(PRESETS["platform"], campaigns=6, steps_per_day=12, impressions_per_step=900)
WAVES = dict.fromkeys(["volume_wave", "price_wave", "value_wave"], (1.0, 1.0))
SHOCKS = ["volume_shock", "price_shock", "value_shock", "budget_shock", "drift", "step_jitter"]


@pytest.fixture(scope="module")
def market():
    return Market(replace(SMALL, slots=3, cpa_campaigns=0.5), seed=1)


@pytest.mark.parametrize(("first_price", "cost"), [(False, 7), (True, 8)])
def test_slots_go_down_the_bids_and_only_those_shown_are_paid_for(first_price, cost):
    lots = SharedLots(
        starts=np.array([0, 4]),
        campaign=np.arange(4),
        value=np.ones(4),
        outside_bids=np.array([[7.0, 3.0, 1.0]]),
        slots_shown=np.array([2]),
        first_price=np.array([first_price]),
    )
    out, money = Outcomes.empty(4), np.array([20, 8, 20, 0.1])
    out.bid[:] = 5, 9, 4, 50
    clear(lots, 0, 1, 0.5, money, out)
    np.testing.assert_equal(out.bid, [5, 8, 4, np.nan])
    assert out.slot.tolist() == [3, 1, 0, 0]
    assert out.price[:3].tolist() == [4, 7, 5]
    assert out.value_won.tolist() == [0, 1, 0, 0]
    assert money.tolist() == [20, 8 - cost, 20, 0.1]


def test_the_rows_of_an_auction_agree_and_add_up_to_the_day(market):
    day = market.run_day(DAY, market.even_pacer())
    rows, slot, price = day.impressions, pl.col("slot"), pl.col("market_price")
    auctions = rows.group_by("impression_id").agg(
        times=pl.col("ts").n_unique(),
        repeated=slot.drop_nulls().is_duplicated().any(),
        first_pays=price.filter(slot == 1).first(),
        second_bid=pl.col("bid").filter(slot == 2).first(),
    )
    assert (auctions["times"] == 1).all()
    assert not auctions["repeated"].any()
    pairs = auctions.drop_nulls()
    assert len(pairs) > 1_000
    assert (pairs["first_pays"] == pairs["second_bid"]).all()
    assert (rows["won"] == (rows["bid"] >= rows["market_price"])).all()
    assert (rows["cost"] == rows["market_price"] * rows["exposure"] * rows["won"]).all()
    shown = rows.group_by("slot").agg(pl.mean("exposure")).sort("slot", nulls_last=True)
    assert shown["exposure"].to_list() == pytest.approx([1, 0.8, 0.48, 0.48], abs=0.04)

    won = (pl.col("value") * pl.col("exposure") * pl.col("won")).sum()
    totals = rows.group_by("campaign_id").agg(pl.sum("cost"), won).sort("campaign_id")
    np.testing.assert_allclose(totals.drop("campaign_id"), np.c_[day.spend, day.value])
    assert (day.spend <= day.budget).all()


def test_a_campaign_that_bids_more_takes_from_the_others_on_the_same_auctions(market):
    usual, budgets = market.usual_multipliers, dict.fromkeys(market.campaign_ids, 1e9)
    calm, bold = (
        market.run_day(DAY, FixedMultiplier(usual | {"c01": usual["c01"] * by}), budgets=budgets)
        for by in (1, 3)
    )
    assert calm.impressions["value"].equals(bold.impressions["value"])
    assert bold.value[0] > calm.value[0]
    assert (bold.value[1:] < calm.value[1:]).all()


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_on_a_calm_day_the_usual_multipliers_spend_the_budgets_and_leave_outsiders_their_share(
    share,
):
    market = Market(replace(SMALL, outside_share=share, **WAVES, **dict.fromkeys(SHOCKS, 0.0)))
    day = market.run_day(DAY, FixedMultiplier(market.usual_multipliers))
    outside = 1 - day.wins.sum() / day.impressions["impression_id"].n_unique()
    assert outside == pytest.approx(share, abs=0.03)
    assert day.spend.sum() == pytest.approx(day.budget.sum(), rel=0.05)


def test_in_equilibrium_every_campaign_is_at_its_budget_or_its_target(market):
    best = market.equilibrium(DAY)
    multipliers = dict(zip(best.campaign_ids, best.multiplier, strict=True))
    day = market.run_day(DAY, FixedMultiplier(multipliers), log=False)
    np.testing.assert_allclose([day.value, day.spend], [best.value, best.spend])
    of_budget, of_target = day.spend / day.budget, day.spend / day.value / day.cpa_target
    np.testing.assert_allclose(np.fmax(of_budget, of_target), 1, atol=0.01)
    assert (of_budget < 0.95).any()

    alone = market.run_day(DAY, {"c03": FixedMultiplier(multipliers)})
    assert alone.value == pytest.approx([best.value[2]])
    assert alone.impressions["campaign_id"].unique().to_list() == ["c03"]


def test_prices_can_be_kept_from_losers():
    market = Market(replace(SMALL, log_losing_prices=False))
    rows = market.run_day(DAY, market.even_pacer()).impressions
    assert (rows["market_price"].is_not_null() == rows["won"]).all()


@pytest.mark.parametrize(
    ("preset", "change", "message"),
    [
        ("platform", {"slots": 4}, "slots must be a whole number from 0 to 3"),
        ("platform", {"exchanges": 2}, "exchanges has no effect with slots = 1"),
        ("platform", {"audience_size": (0.5, 2.0)}, "at most 1 on a platform"),
        ("exchange", {"outside_share": 0.5}, "It belongs to a platform"),
    ],
)
def test_a_setting_that_does_not_fit_the_kind_of_market_is_refused(preset, change, message):
    with pytest.raises(SorlError, match=message):
        replace(PRESETS[preset], **change)
