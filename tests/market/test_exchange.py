from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import kstest

from sorl_data.errors import SorlError
from sorl_data.market import PRESETS, FixedMultiplier, Market

MONDAY = date(2026, 3, 2)
SMALL = replace(PRESETS["exchange"], campaigns=3, steps_per_day=12, impressions_per_step=500)


def logged(day=MONDAY, **changes):
    market = Market(replace(SMALL, **changes), seed=1)
    return market, market.run_day(day, market.even_pacer())


class Halving(FixedMultiplier):
    def bids(self, decision, values, auction_type, floor, context):
        shaded = (auction_type == "first_price") & (context["x_exchange"] != "exchange-1")
        return np.maximum(decision.multiplier * values * np.where(shaded, 0.5, 1), floor)


def test_the_log_follows_the_rules_of_each_auction():
    _, result = logged(reported_prices=1.0, downstream_loss=0.15)
    log, won = result.impressions, pl.col("won")
    assert (log["market_price"] >= log["floor"]).all()
    wins, high_enough = log.filter(won), log.filter(pl.col("bid") >= pl.col("market_price"))
    first = wins["auction_type"] == "first_price"
    assert 0 < first.mean() < 1
    assert (wins["cost"] == np.where(first, wins["bid"], wins["market_price"])).all()
    assert high_enough["won"].sum() == len(wins)
    assert high_enough["won"].mean() == pytest.approx(0.85, abs=0.04)
    totals = wins.group_by("campaign_id").agg(pl.sum("cost", "value")).sort("campaign_id")
    np.testing.assert_allclose(totals["cost"], result.spend)
    np.testing.assert_allclose(totals["value"], result.value)
    assert (result.spend <= result.budget).all() and log["impression_id"].is_unique().all()


def test_prices_pile_up_and_are_not_lognormal():
    log = logged(reported_prices=1.0)[1].impressions.filter(campaign_id="c01")
    assert (log["market_price"] == log["floor"]).mean() > 0.05
    assert log["market_price"].is_duplicated().mean() > 0.25
    prices = np.log(log["market_price"].to_numpy())
    assert kstest((prices - prices.mean()) / prices.std(), "norm").pvalue < 0.001
    assert np.corrcoef(prices, np.log(log["value"]))[0, 1] > 0.3


def test_reports_are_partial_and_selective_and_are_all_that_a_bidder_sees():
    market, result = logged(log_auction_type=False)
    log = result.impressions.with_columns(priced=pl.col("market_price").is_not_null())
    assert "auction_type" not in log.columns
    assert log["priced"].mean() == pytest.approx(0.4, abs=0.02)
    assert log.filter("won")["priced"].mean() > log["priced"].mean() + 0.1
    assert np.ptp(log.group_by("x_exchange").agg(pl.mean("priced"))["priced"].to_numpy()) > 0.3

    live = market.start_day(MONDAY, ["c02"], log=True)
    (seen,) = live.step([market.usual_multipliers["c02"]])
    assert seen.mean_market_price == pytest.approx(live.result().impressions["market_price"].mean())
    assert logged(reported_prices=0.0)[1].impressions["market_price"].count() == 0


def test_a_bidder_with_bids_sets_each_bid_within_the_money_left():
    market = Market(SMALL)
    log = market.run_day(MONDAY, Halving(market.usual_multipliers)).impressions
    log = log.filter(campaign_id="c01")
    shaded = (log["auction_type"] == "first_price") & (log["x_exchange"] != "exchange-1")
    worth = market.usual_multipliers["c01"] * log["value"].to_numpy()
    left = market.start_day(MONDAY).budget[0] - log["cost"].cum_sum() + log["cost"]
    wanted = np.maximum(worth * np.where(shaded, 0.5, 1), log["floor"])
    np.testing.assert_allclose(log["bid"], np.minimum(wanted, left), atol=1e-9)
    with pytest.raises(SorlError, match="one finite bid"):
        market.start_day(MONDAY, ["c01"]).step([1.0], bids={"c01": lambda values, **_: -values})


def test_the_best_single_multiplier_wins_live_what_it_claims():
    market = Market(replace(SMALL, roas_campaigns=0.5, capped_campaigns=0.5, value_bias=(0.7, 1.3)))
    best = market.best_single_multiplier(MONDAY)

    def score(factor):
        held = FixedMultiplier(dict(zip(best.campaign_ids, factor * best.multiplier, strict=True)))
        return market.run_day(MONDAY, held, log=False).score

    np.testing.assert_allclose(score(1), best.score)
    assert (np.maximum(score(0.9), score(1.1)) < best.score).all()


def test_weekends_run_later():
    def peak_hours(day):
        log = logged(day, drift=0.0, step_jitter=0.0, steps_per_day=24)[1].impressions
        hours = log.group_by("campaign_id", pl.col("ts").dt.hour()).len()
        return hours.sort("len").group_by("campaign_id").last().sort("campaign_id")["ts"]

    assert ((peak_hours(MONDAY + timedelta(5)) - peak_hours(MONDAY)) % 24 == 3).all()


def test_conversions_come_late_and_at_the_true_rate(tmp_path):
    _, result = logged(value=(0.3, 0.3), value_bias=(1.3, 1.3), conversion_delay=2.0)
    assert result.conversions.sum() == pytest.approx(result.value.sum() / 1.3, rel=0.08)
    events = result.conversion_events.join(result.impressions, on="impression_id")
    assert len(events) == result.conversions.sum() == events["conversion_id"].n_unique()
    assert events["revenue"].sum() == pytest.approx(result.revenue.sum())
    assert (events["ts"] - events["ts_right"]).mean() / timedelta(1) == pytest.approx(2, rel=0.15)
    known = pl.read_parquet(result.write(tmp_path, known_on=MONDAY + timedelta(1))["conversions"])
    assert 0 < len(known) == (events["ts"].dt.date() <= MONDAY + timedelta(1)).sum() < len(events)


@pytest.mark.parametrize("config", [SMALL, replace(PRESETS["default"], campaigns=3)])
def test_the_caller_can_give_the_budgets(config):
    market = Market(config)
    halves = {name: budget / 2 for name, budget in market.usual_budgets.items()}
    result = market.run_day(MONDAY, FixedMultiplier(market.usual_multipliers), budgets=halves)
    assert result.campaigns["budget"].to_list() == list(halves.values())
    assert (result.spend <= result.budget * (1 + 1e-9)).all()
    assert (market.best_single_multiplier(MONDAY, halves).spend <= result.budget * 1.0001).all()
    with pytest.raises(SorlError, match="c02 needs a finite budget"):
        market.start_day(MONDAY, budgets={"c01": 1.0})


def test_real_auctions_are_played_in_their_order():
    values, prices = np.random.default_rng(0).lognormal(size=(2, 900))
    config = replace(SMALL, reported_prices=1.0)
    market = Market.from_auctions({"shoes": (values, prices)}, MONDAY, 3, config)
    log = market.run_day(MONDAY + timedelta(1), FixedMultiplier(0.0)).impressions
    np.testing.assert_array_equal(log["value", "market_price"], np.c_[values, prices][300:600])
    with pytest.raises(SorlError, match="run from 2026-03-02 to 2026-03-04"):
        market.start_day(MONDAY + timedelta(3))
    with pytest.raises(SorlError, match="finite, not negative"):
        Market.from_auctions({"shoes": (values, -prices)}, MONDAY, 3)
    with pytest.raises(SorlError, match="at least one campaign"):
        Market.from_auctions({}, MONDAY, 3)


def test_a_field_of_the_other_kind_of_market_is_refused():
    with pytest.raises(SorlError, match="belongs to an open exchange"):
        replace(PRESETS["default"], reported_prices=0.2)
    with pytest.raises(SorlError, match="belongs to the two-stage auction"):
        replace(SMALL, log_losing_prices=False)
