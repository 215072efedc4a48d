"""Campaigns of a few auctions a day, which share their curves and are replayed as a sample."""

from dataclasses import replace
from datetime import date
from itertools import product

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from sorl_data.bidding.actor import Planner
from sorl_data.bidding.arithmetic import NUMBERS
from sorl_data.datasets import thin_campaigns, transitions
from sorl_data.datasets.builder import build
from sorl_data.estimate.pooled_days import thin_rows
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.registry.onnx import files_for_ports
from sorl_data.replay.window import USABLE, Window
from sorl_data.serving import Policy
from sorl_data.serving.model import Model
from tests.logs import auction, budget, catalog_of, deliver, workspace_with
from tests.nightly.faults import quick_night
from tests.serving.models import random_model

STEPS, DAYS, MONDAY = 24, 10, date(2026, 3, 16)
THIN = [f"c{number:02d}" for number in range(60)]
SETTINGS = f"""steps_per_day = {STEPS}
learn = {{ algorithm = "resolver", rounds = 1, updates_per_round = 1, replayed_days = 4 }}"""


def unit_of(campaign):
    return 10.0 ** (int(campaign[1:]) % 3) if campaign in THIN else 1.0


def write_logs(workspace, campaigns=(*THIN, "big")):
    """Evenings have three times the mornings' auctions. c00 bids only from 08:00 to 14:00."""
    random, auctions, budgets = np.random.default_rng(0), [], []
    for day in range(DAYS):
        for name in campaigns:
            count, unit = 200 if name == "big" else 10, unit_of(name)
            hours = random.uniform(0, 12, count) + 12 * (random.random(count) < 0.75)
            hours = random.uniform(8, 14, count) if name == "c00" else hours
            drawn = zip(hours, *random.lognormal(0, 0.4, (2, count)), strict=True)
            auctions += [auction(24 * day + h, v, p * unit, v * unit, name) for h, v, p in drawn]
            budgets.append(
                budget((0.4 + (name == "c00")) * count * unit, name, f"2026-03-{day + 1:02d}")
            )
    deliver(workspace, "impressions", auctions)
    deliver(workspace, "campaigns", budgets)
    return workspace


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_logs(workspace_with(tmp_path_factory.mktemp("thin"), SETTINGS))


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(thin_campaigns, "_SAMPLED_CAMPAIGNS", 25)


def model_of(workspace, pooled=True):
    folders = build(workspace)
    thin = thin_campaigns.thin_campaigns(folders.values(), STEPS)
    catalog = pl.concat(thin_campaigns.days_with_weights(folders, thin if pooled else thin.clear()))
    others = thin_rows(catalog.filter(USABLE, weight=0))
    window = Window.of(catalog.filter(pl.col("weight") > 0), STEPS, unreplayed=others)
    campaigns, profiles = window.latest_profiles()
    return replace(random_model(), actor=Planner(), campaigns=campaigns, profiles=profiles)


def test_the_sample_stands_for_all_the_thin_campaigns_money(logs):
    thin = thin_campaigns.thin_campaigns(build(logs).values(), STEPS)
    assert (thin["campaign_id"].to_list(), (thin["weight"] > 0).sum()) == (THIN, 25)
    money = np.array([unit_of(name) for name in THIN])
    assert thin["weight"].to_numpy() @ money == pytest.approx(money.sum(), rel=0.1)


def test_each_keeps_its_own_levels_and_hours_and_takes_the_pools_curve(logs):
    pooled, alone = model_of(logs), model_of(logs, pooled=False)
    assert sorted(pooled.campaigns) == list(alone.campaigns)
    new, old = (each.profiles_on(each.rows_of(THIN), 0) for each in (pooled, alone))
    np.testing.assert_allclose(new.log_reference, old.log_reference, atol=0.25)
    np.testing.assert_allclose(new.usual_spend, old.usual_spend, rtol=0.2)
    units = np.array([unit_of(name) for name in THIN])
    np.testing.assert_allclose(new.per_price[:, 12] * units, np.exp(-0.08), rtol=0.25)
    truth = np.repeat([0.25, 0.75], 12) / 12
    errors = [abs(each.auction_share[1:] - truth).mean() for each in (new, old)]
    assert errors[0] < errors[1] / 2
    assert new.spend_share[0, 6:16].sum() > 0.95
    big = [each.profile_on(each.row_of("big"), 0).spend_share for each in (pooled, alone)]
    np.testing.assert_allclose(*big)


def test_those_left_out_get_a_whole_days_levels_from_logs_that_end_with_the_money(tmp_path):
    workspace, random = workspace_with(tmp_path, SETTINGS), np.random.default_rng(0)
    auctions, budgets = [], []
    for day, name in product(range(DAYS), THIN):
        spent = 0.0
        for hour in np.sort(random.uniform(0, 24, 18)):
            if spent < 5:
                value, price = random.lognormal(0, 0.4, 2)
                auctions.append(auction(24 * day + hour, value, price, 1.5 * value, name))
                spent += auctions[-1]["cost"]
        budgets.append(budget(spent, name, f"2026-03-{day + 1:02d}"))
    deliver(workspace, "impressions", auctions)
    deliver(workspace, "campaigns", budgets)
    thin = thin_campaigns.thin_campaigns(build(workspace).values(), STEPS)
    left_out = thin.filter(weight=0)["campaign_id"].to_list()
    models = model_of(workspace), model_of(workspace, pooled=False)
    new, old = (each.profiles.take(each.rows_of(left_out)) for each in models)
    assert len(left_out) > 20
    assert (new.log_reference - old.log_reference).mean() == pytest.approx(0, abs=0.05)
    assert new.per_auction.sum() == pytest.approx(old.per_auction.sum(), rel=0.1)


@pytest.fixture(scope="module")
def unreplayed(tmp_path_factory):
    """Profiles by a pool whose evening has three times the auctions of its morning."""
    workspace = workspace_with(tmp_path_factory.mktemp("odd"), SETTINGS)
    hours = [*range(0, 12, 3), *range(12, 24)]
    odd = {
        "rich": [auction(h, 1, 1 + h / 100, 1.07, "rich") for h in hours],
        "wins": [auction(h, 1, None, 1, "wins", won=True, cost=1.0) for h in hours],
        "early": [auction(h, 1, 1, 0.5 + h, "early") for h in hours[:4]],
    }
    usual = [auction(h, 1, 1, h % 2, "c00") for h in hours]
    deliver(workspace, "impressions", usual + [row for rows in odd.values() for row in rows])
    budgets = [budget(100, name, hours=None) for name in ("c00", "rich", "wins")]
    deliver(workspace, "campaigns", [*budgets, budget(100, "early", hours="00:00-12:00")])
    catalog, is_odd = catalog_of(workspace), pl.col("campaign_id") != "c00"
    sample = catalog.filter(~is_odd).with_columns(thin=True)
    window = Window.of(sample, STEPS, unreplayed=thin_rows(catalog.filter(is_odd)))
    campaigns, profiles = window.latest_profiles()
    return {name: profiles.single(row) for row, name in enumerate(campaigns)}


def test_a_log_of_first_price_wins_does_not_cap_the_multiplier(unreplayed):
    assert unreplayed["wins"].log_highest > unreplayed["wins"].log_reference + 1


def test_a_win_costs_as_much_however_little_of_its_budget_was_spent(unreplayed):
    assert unreplayed["rich"].win_cost == pytest.approx(1.14, rel=0.02)


def test_declared_hours_are_expected_to_bring_what_they_did(unreplayed):
    morning = unreplayed["early"].within(np.repeat([1.0, 0.0], 12), NUMBERS)
    assert (morning.usual_spend, 1 / morning.per_auction) == pytest.approx((4, 4), rel=0.15)


def test_shared_curves_are_stored_once_and_decide_alike_everywhere(logs):
    import onnxruntime

    from sorl_data.registry.onnx.vectors import inputs_of

    model = model_of(logs)
    assert len(model.profiles.spend_share.distinct) < 10
    stored = Model.from_artifact(model.to_artifact())
    assert stored.to_artifact() == model.to_artifact()
    dense = replace(model, profiles=model.profiles.take(slice(None)))
    policy, plain = (Policy(each, {"policy_id": "p"}) for each in (stored, dense))
    graph = onnxruntime.InferenceSession(files_for_ports(policy)["policy.onnx"])
    history = [(1.0, 2, 3.0, 1, 1.5, 9.0, 40.0)] * 9
    for name in ("c00", "c01", "c02", "big", "unknown"):
        for day in (MONDAY, date(2026, 3, 21)):
            asked = name, day, 400.0, history
            expected = plain.decide(*asked, explore=False).multiplier
            assert policy.decide(*asked, explore=False).multiplier == expected
            row = inputs_of(policy, *asked, explore=False)
            found = graph.run(["multiplier"], {key: np.array([row[key]]) for key in row})
            assert found[0].item() == pytest.approx(expected, rel=1e-9)


def test_transitions_are_the_same_however_few_are_worked_out_at_once(tmp_path, monkeypatch):
    def built(name):
        workspace = write_logs(workspace_with(tmp_path / name, SETTINGS), THIN[:3])
        return pl.DataFrame(query(workspace, "FROM transitions"))

    whole = built("whole")
    monkeypatch.setattr(transitions, "_STEPS_AT_ONCE", 7 * STEPS)
    assert len(whole) > 600
    assert_frame_equal(built("parts"), whole, rel_tol=1e-12, abs_tol=1e-12)


@pytest.mark.slow
def test_a_night_tests_the_sample_and_gives_every_campaign_a_profile(logs):
    night = quick_night(logs)
    assert night.details["incumbent"]["episodes"] <= 26 * len(night.details["days"]["test"])
    assert any("are a sample" in caveat for caveat in night.details["caveats"])
    assert sorted(Registry(logs).policy("latest").model.campaigns) == ["big", *THIN]
