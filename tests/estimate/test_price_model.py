"""The price model, held to auctions whose true prices are known."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from sorl_data.estimate.prices import fitting
from sorl_data.estimate.prices.bounds import Bounds
from sorl_data.estimate.prices.fitting import fit_price_model, refitted_models
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.prices.shading import shading_of
from sorl_data.estimate.prices.summary import win_rates

STEPS, DAYS = 24, 6


def auctions(
    size=30_000,
    slope=3.0,
    reported=(0.4, 0.4),
    downstream=0.0,
    draw_sd=0.0,
    pile=0.0,
    name="a",
    value_sd=0.4,
):
    """Log-logistic prices, and a pacer that bids more in the steps where they are higher."""
    random = np.random.default_rng(1)
    day, step = np.sort(random.integers(DAYS, size=size)), random.integers(STEPS, size=size)
    level, draw = (random.normal(0, sd, (DAYS, STEPS))[day, step] for sd in (0.15, draw_sd))
    value, exchange = random.lognormal(0, value_sd, size), random.integers(2, size=size)
    price = value**0.5 * np.exp(level + 0.5 * exchange + random.logistic(0, 1 / slope, size))
    price = np.where(random.random(size) < pile, 0.8, price)
    bid = 0.9 * value * np.exp(level + draw)
    won = (bid >= price) & (random.random(size) >= downstream)
    priced = random.random(size) < np.where(won, *reported)
    return pl.DataFrame(
        {
            "campaign_id": name,
            "day": [date(2026, 3, 1) + timedelta(int(offset)) for offset in day],
            "x_exchange": exchange.astype(str),
            "x_noise": random.integers(5, size=size).astype(str),
            "market_price": np.where(priced, price, np.nan),
            "step": step,
            "value": value,
            "bid": bid,
            "floor": 0.0,
            "won": won,
            "draw": draw,
            "priced": priced,
            "first_price": True,
            "wins_only": False,
            "true_price": price,
        }
    )


def drawn_prices(model, rows):
    random, curves = np.random.default_rng(0), model.curves_of(rows["campaign_id"][0])
    days = (Bounds.of(day, STEPS, model.segments) for day in rows.partition_by("day"))
    return np.concatenate([curves.draw(day, random.random((2, len(day.won)))) for day in days])


@pytest.mark.parametrize("reported", [(0.4, 0.4), (0.9, 0.05), (0.0, 0.5), (1.0, 0.0)])
def test_drawn_prices_give_the_true_wins_at_other_bids_however_reports_are_chosen(reported):
    rows = auctions(reported=reported)
    price, bid = drawn_prices(fit_price_model(rows, STEPS), rows), rows["bid"].to_numpy()
    assert ((bid >= price) == rows["won"].to_numpy()).all()
    for scale in (0.7, 1.4):
        truth = (scale * rows["bid"] >= rows["true_price"]).sum()
        assert (scale * bid >= price).sum() == pytest.approx(truth, rel=0.05)


@pytest.mark.filterwarnings("error")
def test_auctions_that_cost_nothing_leave_the_other_prices_as_they_are():
    free = pl.int_range(pl.len()) % 10 == 0
    price = pl.when(free).then(0.0).otherwise("true_price")
    rows = auctions(10_000).with_columns(
        true_price=price,
        market_price=pl.when("priced").then(price).otherwise(np.nan),
        won=pl.col("won") | free,
    )
    model = fit_price_model(rows, STEPS)
    assert model.curves.slope[0] == pytest.approx(3.0, rel=0.15)
    drawn, bid = drawn_prices(model, rows), rows["bid"].to_numpy()
    for scale in (0.7, 1.4):
        truth = (scale * rows["bid"] >= rows["true_price"]).sum()
        assert (scale * bid >= drawn).sum() == pytest.approx(truth, rel=0.03)


def test_losses_downstream_are_a_chance_at_every_bid():
    rows = auctions(downstream=0.15, reported=(0.6, 0.3))
    model = fit_price_model(rows, STEPS)
    assert model.curves.downstream_loss[0, :2] == pytest.approx(0.15, abs=0.03)
    price, bid = drawn_prices(model, rows), rows["bid"].to_numpy()
    assert ((bid >= price) == rows["won"].to_numpy()).all()
    beaten = (2 * rows["bid"] >= rows["true_price"]).sum()
    assert (2 * bid >= price).sum() == pytest.approx(0.85 * beaten, rel=0.03)


def test_only_a_column_that_explains_prices_makes_segments():
    assert fit_price_model(auctions(), STEPS).segments.columns == ("x_exchange",)
    assert fit_price_model(auctions().drop("x_exchange"), STEPS).segments.columns == ()


def test_a_pile_on_one_price_is_a_step_in_the_win_rate_and_draws_the_shaded_bid():
    model = fit_price_model(auctions(pile=0.3), STEPS)
    rates = win_rates(model).filter(segment="all")
    at, below = rates.filter(bid=0.8), rates.filter(pl.col("bid") < 0.8)[-1]
    assert at["win_rate"].item() - below["win_rate"].item() == pytest.approx(0.3, abs=0.04)
    worth = np.linspace(0.95, 1.4, 10)
    bids = shading_of(model).table_of("a").bids(worth, np.ones(10), np.full(10, 2), np.zeros(10))
    assert bids.tolist() == [0.8] * 10


@pytest.mark.parametrize("value_sd", [0.4, 1.2])
def test_shaded_bids_earn_nearly_the_best_surplus(value_sd):
    rows = auctions(reported=(1.0, 1.0), value_sd=value_sd).drop("x_noise")
    model = fit_price_model(rows, STEPS)
    value, exchange = rows["value"].to_numpy(), rows["x_exchange"].to_numpy()
    centre = 0.5 * np.log(value) + 0.5 * exchange.astype(float)

    def surplus(bids):
        return (2 * value - bids) * expit(3 * (np.log(bids) - centre))

    segments = model.segments.of({"x_exchange": exchange})
    bids = shading_of(model).table_of("a").bids(2 * value, value, segments, 0 * value)
    best = surplus(np.geomspace(0.02, 1, 200)[:, None] * 2 * value).max(axis=0)
    assert surplus(bids).sum() > 0.985 * best.sum()


def test_the_win_rate_in_sql_is_that_of_all_auctions_whatever_their_value():
    rows = auctions(value_sd=1.2)
    rates = win_rates(fit_price_model(rows, STEPS)).filter(segment="all")
    true = [(rows["true_price"] <= bid).mean() for bid in rates["bid"]]
    assert rates["win_rate"].to_list() == pytest.approx(true, abs=0.02)


def test_without_prices_a_pacers_own_bids_teach_no_slope_and_nothing_is_shaded():
    rows = auctions(reported=(0.0, 0.0), slope=4.0)
    model = fit_price_model(rows, STEPS)
    assert model.curves.slope == pytest.approx([2.0])
    assert (model.measured_campaigns, shading_of(model)) == ([], None)
    slopes = [other.curves.slope[0] for other in refitted_models(rows, STEPS, model.segments)]
    assert min(slopes) < 1.3 and max(slopes) > 3.2


def test_without_prices_explorations_draws_teach_the_slope():
    model = fit_price_model(auctions(90_000, 4.0, reported=(0.0, 0.0), draw_sd=0.15), STEPS)
    assert model.curves.slope[0] == pytest.approx(4.0, rel=0.25)
    assert model.measured_campaigns == ["a"]


def test_a_small_campaign_borrows_from_a_large_one():
    small = auctions(60, 4.5, reported=(0.0, 0.0), name="small")
    model = fit_price_model(pl.concat([auctions(slope=4.5), small]), STEPS)
    assert model.curves_of("small").slope > 3


def test_wins_alone_are_not_read_as_if_any_lower_bid_would_win():
    rows = auctions(reported=(0.0, 0.0)).filter("won").with_columns(wins_only=True)
    model = fit_price_model(rows, STEPS)
    assert (0.5 * rows["bid"].to_numpy() >= drawn_prices(model, rows)).mean() < 0.4
    assert set(win_rates(model)["basis"]) == {"wins only"}


def test_a_stored_model_draws_the_same_prices(tmp_path):
    rows = auctions(3000)
    model = fit_price_model(rows, STEPS)
    model.save(tmp_path)
    assert (drawn_prices(PriceModel.read(tmp_path), rows) == drawn_prices(model, rows)).all()


def test_campaigns_in_groups_learn_from_one_another_as_they_do_in_one(monkeypatch):
    rows = pl.concat(
        auctions(4000, 4.5, reported=(share, share), downstream=0.2, name=name).drop("x_noise")
        for name, share in zip("abcd", (0.4, 0.4, 0.0, 0.0), strict=True)
    )
    whole = fit_price_model(rows, STEPS)
    monkeypatch.setattr(fitting, "_ROWS_PER_GROUP", 8000)
    grouped = fit_price_model(rows, STEPS)
    assert (grouped.campaigns, grouped.segments) == (whole.campaigns, whole.segments)
    assert not np.array_equal(grouped.curves.slope, whole.curves.slope)
    for name in ("slope", "log_slope_sd", "downstream_loss"):
        assert getattr(grouped.curves, name) == pytest.approx(getattr(whole.curves, name), rel=0.02)
    assert grouped.curves.slope[-1] > 4, "alone, it would keep the prior's slope of 2"
