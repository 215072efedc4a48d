import json
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from sorl_data.bidding.features import FEATURES
from sorl_data.errors import SorlError
from sorl_data.market import PRESETS, EvenPacer, FixedMultiplier, Market, MarketConfig
from sorl_data.market.hindsight import hold
from sorl_data.market.result import score
from sorl_data.serving import Decision, StepStats

DAY = date(2026, 3, 2)
THREE = MarketConfig(campaigns=3)


@pytest.fixture(scope="module")
def market():
    return Market(THREE, seed=1)


def fixed(market, times):
    return FixedMultiplier({name: times * m for name, m in market.usual_multipliers.items()})


def test_a_day_depends_on_seed_and_date_alone(market):
    first = market.run_day(DAY, market.even_pacer())
    again = Market(THREE, seed=1)
    other_day = again.run_day(DAY + timedelta(9), again.even_pacer())
    assert_frame_equal(again.run_day(DAY, again.even_pacer()).impressions, first.impressions)
    assert (other_day.value != first.value).all()
    assert (Market(THREE, seed=2).run_day(DAY, market.even_pacer()).value != first.value).all()
    assert (market.run_day(DAY, market.even_pacer(), log=False).value == first.value).all()


def test_policies_share_random_numbers(market):
    low, high = (market.run_day(DAY, fixed(market, times)).impressions for times in (0.4, 0.5))
    both = low.join(high, on=["campaign_id", "impression_id", "ts"])
    assert both.height > 0.9 * low.height
    assert (both["value"] == both["value_right"]).all()


def test_our_campaigns_do_not_affect_one_another(market):
    pacer = market.even_pacer()
    together = market.run_day(DAY, pacer)
    split = market.run_day(DAY, {"c03": pacer, "c01": fixed(market, 3)})
    assert split.campaign_ids == ("c01", "c03")
    assert split.value[1] == together.value[2]
    tags = split.impressions.select("campaign_id", "policy_id").unique().rows()
    assert dict(tags) == {"c01": "fixed-multiplier", "c03": "even-pacer"}


@pytest.mark.parametrize("preset", [name for name in PRESETS if PRESETS[name].two_stage])
def test_the_two_stage_logs_add_up_to_the_outcome(preset):
    market = Market(preset)
    result = market.run_day(DAY, market.even_pacer())
    log = result.impressions
    assert market.config.advertisers == 100
    assert (log["won"] == (log["bid"] >= log["market_price"])).all()
    assert (log["ts"].dt.date() == DAY).all()
    assert not log.select("campaign_id", "impression_id").is_duplicated().any()
    assert log["bid"].max() <= market.config.max_bid
    assert log["value"].max() <= market.config.max_value
    assert "prerank_value" not in log.columns
    outcomes = ("value", "conversions", "revenue")
    won = log.filter("won").group_by("campaign_id").agg(pl.sum("cost", "won", *outcomes))
    won = won.sort("campaign_id")
    np.testing.assert_allclose(won.drop("campaign_id"), result.totals["spend", "wins", *outcomes])
    assert (result.spend <= result.budget).all()
    assert result.conversions.sum() == pytest.approx(result.value.sum(), rel=0.25)


def test_the_default_campaigns_differ_a_thousandfold():
    result = Market().run_day(DAY, Market().even_pacer(), log=False)
    assert result.budget.max() > 500 * result.budget.min()
    per_win = result.value / result.wins
    assert per_win.max() > 500 * per_win.min()


def test_a_bidder_sees_what_the_log_shows(market):
    live = market.start_day(DAY, ["c02"], log=True)
    multiplier = market.usual_multipliers["c02"]
    [seen] = live.step([multiplier])
    log = live.result().impressions
    won = log.filter("won")
    offered, price = log["value"].sum(), log["market_price"].mean()
    expected = StepStats(
        multiplier, log.height, offered, won.height, won["value"].sum(), won["cost"].sum(), price
    )
    assert seen == pytest.approx(expected)
    assert log["ts"].max().minute < 15


def test_losing_prices_can_be_withheld():
    market = Market(replace(THREE, log_losing_prices=False))
    live = market.start_day(DAY, log=True)
    seen = live.step(list(market.usual_multipliers.values()))
    log = live.result().impressions
    assert (log["market_price"].is_null() == ~log["won"]).all()
    assert [stats.mean_market_price for stats in seen] == [None] * 3


def test_nothing_is_logged_or_asked_once_the_budget_is_gone():
    market = Market(replace(THREE, reserve_price=0.6))
    result = market.run_day(DAY, fixed(market, 20))
    assert (result.spend > 0.999 * result.budget).all()
    last_rows = result.impressions.group_by("campaign_id").last()
    assert last_rows["won"].all()
    steps = result.decisions.group_by("campaign_id").agg(pl.max("step"))
    ts = pl.col("ts").dt
    ends = last_rows.select("campaign_id", step=ts.hour().cast(int) * 4 + ts.minute() // 15)
    assert_frame_equal(steps, ends, check_row_order=False)
    assert steps["step"].max() < 95


def test_stage_one_makes_a_replay_misjudge_other_multipliers(market):
    log = market.run_day(DAY, fixed(market, 0.45)).impressions
    for times, least, most in [(0.35, 1.1, np.inf), (0.55, 0, 0.9)]:
        wins = log.filter(pl.col("bid") * times / 0.45 >= pl.col("market_price"))
        replayed = wins.group_by("campaign_id").agg(pl.sum("value")).sort("campaign_id")
        live = market.run_day(DAY, fixed(market, times))
        assert (live.spend < 0.99 * live.budget).all()
        assert least < (replayed["value"].to_numpy() / live.value).mean() < most


@pytest.mark.parametrize(("reaction", "moved"), [(3.0, True), (0.0, False)])
def test_rivals_react_to_our_bids(reaction, moved):
    market = Market(replace(THREE, rival_reaction=reaction))
    usual = np.array(list(market.usual_multipliers.values()))
    prices = []
    for morning in (0, 1):
        live = market.start_day(DAY)
        for _ in range(40):
            live.step(usual * morning)
        prices.append(np.array([stats.mean_market_price for stats in live.step(usual)]))
    assert ((prices[1] != prices[0]) == moved).all()


@pytest.mark.parametrize("config", [THREE, replace(PRESETS["cpa"], campaigns=2)])
def test_the_best_single_multiplier_is_live_and_finely_searched(config):
    market = Market(config, seed=4)
    best = market.best_single_multiplier(DAY)
    bidder = FixedMultiplier(dict(zip(best.campaign_ids, best.multiplier, strict=True)))
    np.testing.assert_allclose(market.run_day(DAY, bidder, log=False).score, best.score)

    world = market._world
    grid = np.exp(np.r_[np.linspace(-2, 2, 60), np.linspace(-0.1, 0.1, 140)])
    for campaign, multiplier in enumerate(best.multiplier):
        scores = hold(
            world, world.auctions(DAY, range(config.campaigns)), campaign, multiplier * grid
        )[:, 1]
        assert best.score[campaign] > 0.997 * scores.max()


def test_the_search_follows_a_best_far_from_the_usual_multiplier():
    market = Market(replace(PRESETS["cpa"], campaigns=1, cpa_tightness=(0.2, 0.2)))
    assert market.best_single_multiplier(DAY).multiplier[0] < market.usual_multipliers["c01"] / 3


def test_cpa_targets_bind_and_the_pacer_keeps_to_them():
    market = Market(replace(PRESETS["cpa"], campaigns=4))
    best, paced = market.best_single_multiplier(DAY), market.run_day(DAY, market.even_pacer())
    targeted = ~np.isnan(paced.cpa_target)
    assert targeted.sum() == 2 == paced.campaigns["cpa_target"].null_count()
    assert (best.spend / paced.budget)[targeted].mean() < 0.9
    assert (paced.spend / paced.value < 1.03 * paced.cpa_target)[targeted].all()


def test_the_score_is_cut_by_the_square_of_the_overshoot():
    value, spend = np.array([10.0, 10, 10, 0]), np.array([40.0, 10, 40, 0])
    assert score(value, spend, np.array([2, 2, np.nan, 2])).tolist() == [2.5, 10, 10, 0]


def test_the_even_pacer_spends_evenly(market):
    decisions = market.run_day(DAY, market.even_pacer()).decisions
    on_schedule = 1 - decisions["step"] / 96
    assert (decisions["money_left"] / decisions["budget"] - on_schedule).abs().max() < 0.1


def test_a_day_is_written_as_one_file_per_table(market, tmp_path):
    result = market.run_day(DAY, market.even_pacer())
    paths = result.write(tmp_path / "inbox")
    assert set(paths.values()) == set((tmp_path / "inbox").iterdir())
    for table in ("impressions", "campaigns", "decisions"):
        assert_frame_equal(pl.read_parquet(paths[table]), getattr(result, table))
    assert "impressions" not in market.run_day(DAY, FixedMultiplier(0.0)).write(tmp_path)


def finish_and_step(market):
    live = market.start_day(DAY, ["c01"])
    for _ in range(97):
        live.step([1.0])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda market: Market("papr"), "Choose: default, cpa"),
        (lambda market: Market(seed=-1), "seed"),
        (lambda market: MarketConfig(campaigns=2.5), "campaigns must be a whole number"),
        (lambda market: MarketConfig(budget=(5, 1)), "budget must be a tuple"),
        (lambda market: MarketConfig(price_shock=float("nan")), "price_shock"),
        (lambda market: MarketConfig(steps_per_day=7), "divisor"),
        (lambda market: market.run_day(DAY, FixedMultiplier(float("nan"))), "c01 .* finite"),
        (lambda market: market.run_day(DAY, FixedMultiplier({"c01": 1.0})), "campaign 'c02'"),
        (lambda market: market.run_day(DAY, {"c99": FixedMultiplier(1.0)}), "c99"),
        (lambda market: market.run_day(DAY, EvenPacer(1e-6, steps_per_day=48)), "48 steps"),
        (lambda market: market.run_day(DAY, FixedMultiplier(1), log=False).decisions, "log=True"),
        (lambda market: market.start_day(DAY).step([1.0]), "each of 3 campaigns"),
        (finish_and_step, "is over"),
    ],
)
def test_a_mistake_gets_a_message(market, mistake, message):
    with pytest.raises(SorlError, match=message):
        mistake(market)


def test_a_serving_decision_is_asked_for_and_recorded():
    class Explorer:
        def decide(self, campaign_id, day, budget, history, explore, cpa_target):
            density = cpa_target if explore and history else None
            state = (0.0,) * len(FEATURES)
            fields = "p1", campaign_id, day, len(history), budget, 1, 2, 3, density, state
            return Decision(*fields, max_bid=np.inf, max_spend=1, token=None, features=FEATURES)

    market = Market(replace(PRESETS["cpa"], campaigns=1))
    result = market.run_day(DAY, Explorer(), explore=True)
    assert result.decisions["density"][:2].to_list() == [None, result.cpa_target[0]]
    assert result.decisions.select("day", "multiplier", "planned_multiplier").row(0) == (DAY, 2, 3)
    assert tuple(json.loads(result.decisions["state"][0])) == FEATURES
