"""What a night makes of the days that our own policy bid."""

from dataclasses import replace

import polars as pl
import pytest

from sorl_data.bidding.actor import Planner
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.estimate.prices.shading import shading_of
from sorl_data.forecast import forecast
from sorl_data.ingest import ingest_inbox, ingest_rows
from sorl_data.query import query
from sorl_data.registry import Registry, export
from sorl_data.replay.window import Window
from sorl_data.report import status, write_report
from sorl_data.rollout.live import look_at_live_days
from sorl_data.serving import load_rollout
from tests.nightly.faults import quick_night
from tests.nightly.logs import copy_of, day, deliver, new_workspace
from tests.registry.policies import add_policy
from tests.rollout.live import MARKET, MORNING_ONLY, PACED_DAYS, impressions_where, serve

pytestmark = pytest.mark.slow
FIRST = MARKET.campaign_ids[0]


def add_planner(workspace, trained, name, shades=False):
    window = Window.of(read_catalog(build(workspace)), 24)
    window = window.with_shading(shading_of(window.prices) if shades else None)
    campaigns, profiles = window.latest_profiles()
    model = replace(Registry(trained).policy("latest").model, actor=Planner(), centre=Planner())
    model = replace(model, campaigns=campaigns, profiles=profiles, shading=window.shading)
    return add_policy(workspace, trained, name, day(PACED_DAYS), model=model, response={})


@pytest.fixture(scope="module")
def one_sound_day(tmp_path_factory, trained_workspace):
    workspace = new_workspace(tmp_path_factory.mktemp("live") / "ws")
    ingest_inbox(deliver(workspace, [day(n + 1) for n in range(PACED_DAYS)], market=MARKET))
    Registry(workspace).promote(add_planner(workspace, trained_workspace, "resolver"), "the first")
    result = serve(workspace, 7)
    return workspace, result, look(workspace, 7)


@pytest.fixture
def live(one_sound_day, tmp_path):
    return copy_of(one_sound_day[0], tmp_path / "ws")


def look(workspace, number, healthy=None):
    return look_at_live_days(workspace, day(number), healthy or {}, {})


def test_a_sound_day_matches_its_replay_and_the_markets_own_hindsight(one_sound_day):
    workspace, result, found = one_sound_day
    assert found["alerts"] == []
    assert found["live"]["against_replay"] == pytest.approx(0, abs=0.005)
    rows = query(
        workspace, f"FROM delivery WHERE day = '{day(7)}' ORDER BY campaign_id"
    ).to_pydict()
    assert rows["planned"] == pytest.approx(result.budget)
    assert rows["spend"] == pytest.approx(result.spend)
    true_shares = result.score / MARKET.best_single_multiplier(day(7)).score
    # The log of a campaign that runs dry lacks the auctions of its last minutes.
    assert rows["share_of_hindsight"] == pytest.approx(true_shares, abs=0.04)


def test_earnings_are_the_gain_over_what_the_incumbent_would_have_won(one_sound_day):
    workspace, result, found = one_sound_day
    paced = MARKET.run_day(day(7), MARKET.even_pacer(), log=False)
    truth, gain = result.value.sum() - paced.value.sum(), found["earnings"]["gain"]
    assert 0 < gain["low"] < gain["mean"] < gain["high"]
    assert gain["mean"] == pytest.approx(truth, rel=0.3)
    ((total, campaigns),) = pl.from_arrow(
        query(workspace, "SELECT sum(gain), count(*) FROM earnings")
    ).rows()
    assert (total, campaigns) == (pytest.approx(gain["mean"]), 6)


def test_a_target_that_holds_spend_back_is_named_and_raises_no_alert(live, one_sound_day):
    usual = one_sound_day[1]
    serve(live, 8, cpa_targets=0.75 * usual.spend / usual.value)
    found = look(live, 8)
    assert found["live"]["spend"] < 0.8 * found["live"]["planned"]
    assert (found["live"]["causes"][0]["cause"], found["alerts"]) == ("target binds", [])


def without_decisions(tables):
    return {name: rows for name, rows in tables.items() if name != "decisions"}


@pytest.mark.parametrize(
    ("fault", "cause", "alert"),
    [
        ({"stop": 0.45}, "stopped with money left", "Under-delivery"),
        ({"factor": 2.5}, "bids do not follow the decisions", "not as decided"),
        ({"heard": 0.2}, "late notices", "less value"),
        ({"heard": 0.2, "edit": without_decisions}, "no decisions", "less value"),
        ({"edit": MORNING_ONLY}, "outage", "Under-delivery"),
        ({"edit": impressions_where(pl.col("campaign_id") != FIRST)}, "no auctions", FIRST),
    ],
)
def test_a_gap_raises_an_alert_that_names_its_cause(live, fault, cause, alert):
    serve(live, 8, **fault)
    found = look(live, 8)
    assert found["live"]["causes"][0]["cause"] == cause
    assert any(alert in each for each in found["alerts"])
    assert found["withdrawal"] is None


def test_a_bidder_that_ignores_shading_is_found_out(live, trained_workspace):
    Registry(live).promote(add_planner(live, trained_workspace, "shaded", shades=True), "it passed")
    serve(live, 8)
    serve(live, 9, shades=False)
    assert look(live, 8)["alerts"] == []
    assert look(live, 9)["live"]["causes"][0]["cause"] == "shading ignored"


LARGEST_PAUSED = impressions_where(pl.col("campaign_id") != FIRST)


def test_broken_values_are_neither_earned_nor_reported(live, one_sound_day):
    serve(
        live,
        8,
        edit=lambda t: t | {"impressions": t["impressions"].with_columns(pl.col("value") * 20)},
    )
    found = look(live, 8, {day(8): False})
    assert found["live"]["share_of_hindsight"] is None
    before = one_sound_day[2]["earnings"]["gain"]["mean"]
    assert query(live, "SELECT sum(gain) FROM earnings")[0][0].as_py() < 1.1 * before


def test_the_decisions_say_who_bid_where_impressions_have_no_tag(live):
    serve(
        live, 8, stop=0.45, edit=lambda t: t | {"impressions": t["impressions"].drop("policy_id")}
    )
    assert look(live, 8)["live"]["causes"][0]["cause"] == "stopped with money left"


@pytest.mark.parametrize("edit", [MORNING_ONLY, LARGEST_PAUSED])
def test_an_outage_or_a_paused_campaign_withdraws_nothing(live, edit):
    for number in (8, 9):
        serve(live, number, edit=edit)
    assert look(live, 9)["withdrawal"] is None


def test_a_harmful_champion_is_withdrawn_and_the_replay_cannot_put_it_back(live):
    harmful = Registry(live).champion()
    serve(live, 8, stop=0.7)
    far_ahead = pl.col("ts") + pl.duration(days=20_000 * (pl.int_range(pl.len()) == 0))
    serve(
        live,
        9,
        stop=0.7,
        edit=lambda t: t | {"impressions": t["impressions"].with_columns(far_ahead)},
    )
    night = quick_night(live)
    assert night.reason.startswith(f"Live on {day(9)}, 6 campaigns spent")
    assert Registry(live).live() == (None, None, 0)
    assert night.details["days"]["test"] == [str(day(7))]  # The logs of the others end early.
    assert f"{harmful} is withdrawn: against your own bidder" in status(live)["attention"][0]
    assert "The champion did harm" in write_report(live).read_text()
    assert look(live, 9)["withdrawal"] == night.details["audit"]["withdrawal"]


def test_a_first_canary_is_exported_beside_the_incumbent(live, trained_workspace, tmp_path):
    registry = Registry(live)
    registry.rollback("to try another", to="incumbent")
    registry.start_canary(
        canary := add_planner(live, trained_workspace, "b"), 0.5, day(7), "a trial"
    )
    assert export(live, tmp_path / "out") == canary
    found = load_rollout(tmp_path / "out")
    assert (found.champion, found.canary.policy_id, found.canary_share) == (None, canary, 0.5)


def test_a_flight_keeps_the_plan_that_its_day_began_with_and_is_projected(live):
    daily = MARKET.start_day(day(8)).budget[0]
    flight = {"campaign_id": FIRST, "start_day": day(8), "end_day": day(17), "budget": 10 * daily}
    ingest_rows(live, pl.DataFrame([flight]), "flights", source="terms", cursor=1)

    def replanned(tables):
        shrinking = pl.col("budget") * (
            1 - 0.03 * pl.col("step") * (pl.col("campaign_id") == FIRST)
        )
        return tables | {
            "decisions": tables["decisions"].with_columns(shrinking),
            "campaigns": tables["campaigns"].filter(pl.col("campaign_id") != FIRST),
        }

    spend = serve(live, 8, stop=0.3, edit=replanned).spend[0]
    assert any(f"The flight of {FIRST}" in alert for alert in look(live, 8)["alerts"])
    planned = f"SELECT planned FROM delivery WHERE day = '{day(8)}' AND campaign_id = '{FIRST}'"
    assert query(live, planned)["planned"].to_pylist() == [pytest.approx(daily)]
    (found,) = query(live, "FROM flight_status").to_pylist()
    assert (found["spend"], found["projected_spend"]) == pytest.approx((spend, 10 * spend))

    now, doubled = forecast(live, FIRST, "flight_budget", [20 * daily]).rows
    assert (now["budget"], now["flight_spend"]) == pytest.approx(
        ((10 * daily - spend) / 9, 10 * daily), 0.01
    )
    assert 1.2 < doubled["conversions_to_come"] / now["conversions_to_come"] < 2


def test_the_marginal_cost_of_a_conversion_is_above_the_mean_in_every_exchange(one_sound_day):
    workspace = one_sound_day[0]
    rows = pl.from_arrow(query(workspace, "FROM marginal_costs WHERE campaign_id IS NULL"))
    assert rows["segment"].unique().to_list() == ["x_exchange"]
    assert rows["spend"].sum() == pytest.approx(
        query(workspace, "SELECT sum(cost) FROM impressions")[0][0].as_py()
    )
    assert (rows["marginal_cpa"] > 1.2 * rows["cpa"]).all()
