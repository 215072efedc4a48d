"""The corrected replay, held to the live market that wrote the logs."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from sorl_data.bidding.history import SPEND, VALUE_WON
from sorl_data.bidding.network import linear_actor
from sorl_data.estimate.response import Response
from sorl_data.ingest import ingest_inbox
from sorl_data.market import FixedMultiplier
from sorl_data.replay.corrected import _source_steps, with_closing_steps
from sorl_data.replay.explored_steps import _in_turn
from sorl_data.replay.playing import play_multipliers
from sorl_data.replay.scores import score_policies
from sorl_data.replay.window import Window
from sorl_data.rollout.incumbent import LoggedBidder
from tests.bidders import Jittered
from tests.conftest import FIRST_DAY, small_market
from tests.logs import auction, budget, catalog_of, deliver, workspace_with

pytestmark = pytest.mark.slow

DAYS = [FIRST_DAY + timedelta(offset) for offset in range(4)]
LOGGED = 0.75  # of the usual multiplier: low enough that no budget binds


def scaled(market, scale, kind=FixedMultiplier):
    return kind({name: scale * usual for name, usual in market.usual_multipliers.items()})


def window_of(folder, market, bidder):
    workspace = workspace_with(folder, "steps_per_day = 24")
    for day in DAYS:
        market.run_day(day, bidder).write(workspace.inbox)
    ingest_inbox(workspace)
    return Window(catalog_of(workspace), 24)


def error(window, market, scale):
    """The log of replayed over live spend, on average."""
    (replay,) = window.replays(window.catalog)
    bidder = scaled(market, scale)
    multipliers = np.array([bidder.multiplier[c] for c in replay.episodes.table["campaign_id"]])
    replayed = play_multipliers(replay, np.arange(len(multipliers)), multipliers).total(SPEND)
    live = np.concatenate([market.run_day(day, bidder, log=False).spend for day in DAYS])
    return np.log(replayed / live).mean()


def steady_market(**changes):
    return small_market(campaigns=8, rival_reaction=0, **{"impressions_per_step": 600} | changes)


@pytest.mark.parametrize("evidence", ["exploration", "stage 1's columns"])
def test_the_measured_response_removes_most_of_the_replays_error(tmp_path, evidence):
    explored = evidence == "exploration"
    market = steady_market(log_prerank=not explored, impressions_per_step=2000, step_jitter=0.0)
    bidder = scaled(market, LOGGED, Jittered if explored else FixedMultiplier)
    window = window_of(tmp_path, market, bidder)
    uncorrected = error(Window(window.catalog, 24, Response()), market, 0.8 * LOGGED)
    assert window.response.measured
    assert window.response.tested_span == pytest.approx(2 * 0.15 * explored, rel=0.1)
    assert uncorrected > 0.15
    assert abs(error(window, market, 0.8 * LOGGED)) < uncorrected / 3


def test_a_market_without_a_first_stage_gets_next_to_no_correction(tmp_path):
    market = steady_market(shortlist=1000)
    window = window_of(tmp_path, market, scaled(market, LOGGED, Jittered))
    assert abs(window.response.spend) < 0.25


def test_a_log_without_losing_prices_is_not_read_as_if_nothing_lay_above_its_bids(tmp_path):
    market = steady_market(shortlist=1000, log_losing_prices=False)
    window = window_of(tmp_path, market, scaled(market, LOGGED))
    assert (window.catalog["unpriced_losses"] == window.catalog["losses"]).all()
    assert abs(error(window, market, 1.2 * LOGGED)) < 0.1
    window.prices = None
    assert error(window, market, 1.2 * LOGGED) < -0.25


def test_nor_is_a_log_of_wins_alone(tmp_path):
    market, workspace = (
        steady_market(shortlist=1000),
        workspace_with(tmp_path, "steps_per_day = 24"),
    )
    days = [market.run_day(day, scaled(market, LOGGED)) for day in DAYS]
    deliver(workspace, "impressions", pl.concat(day.impressions for day in days).filter("won"))
    deliver(workspace, "campaigns", pl.concat(day.campaigns for day in days))
    window = Window(catalog_of(workspace), 24)
    assert window.catalog["censored"].all()
    assert abs(error(window, market, 1.2 * LOGGED)) < 0.1
    as_if_complete = Window(window.catalog.with_columns(censored=False), 24)
    assert error(as_if_complete, market, 1.2 * LOGGED) < -0.25


def test_value_above_the_logged_bids_is_covered_only_at_its_worst(tmp_path):
    workspace = workspace_with(tmp_path)
    deliver(workspace, "impressions", [auction(1, 1, 4, 10), auction(2, 1, 12, 10)])
    deliver(workspace, "campaigns", [budget(100)])
    window = Window(catalog_of(workspace), 4)
    (replay,) = window.replays(window.catalog)
    played = play_multipliers(replay, np.array([0, 0]), np.array([10.0, 24.0]))
    assert played.total(VALUE_WON).tolist() == [1, 2]
    assert played.covered_score.tolist() == [1, 1 + 12 / 24]


@pytest.mark.parametrize(
    ("explored_steps", "span", "censored", "covered"),
    [
        (1000, 0.2, False, 2),
        (1000, 0.1, False, 1.5),
        (100, 0.2, False, 1.5),
        (1000, 0.2, True, 1.5),
    ],
)
def test_enough_exploration_widens_what_is_covered_by_its_own_span(
    tmp_path, explored_steps, span, censored, covered
):
    workspace = workspace_with(tmp_path)
    deliver(workspace, "impressions", [auction(1, 1, 4, 10), auction(2, 1, 12, 10)])
    deliver(workspace, "campaigns", [budget(100)])
    response = Response(explored_steps=explored_steps, explored_span=span)
    window = Window(catalog_of(workspace).with_columns(censored=censored), 4, response)
    (replay,) = window.replays(window.catalog)
    played = play_multipliers(replay, np.array([0]), np.array([24.0]))
    assert played.covered_score.tolist() == [covered]


@pytest.mark.parametrize(
    ("first_step", "last_steps", "end_reason", "censored", "seen", "closing"),
    [
        (36, [67, 67, 60], "budget_spent", False, 67, 67),
        (0, [67, 67, 67], "day_over", False, 67, 67),
        (0, [40, 40, 41], "budget_spent", False, 40, 95),
        (0, [95, 95, 95], "budget_spent", True, 30, 95),
    ],
)
def test_running_dry_is_told_from_keeping_hours(
    first_step, last_steps, end_reason, censored, seen, closing
):
    catalog = pl.DataFrame({"campaign_id": "a", "last_step": last_steps}).with_columns(
        open_share=None,
        first_step=first_step,
        last_paid_step=30,
        end_reason=pl.lit(end_reason),
        censored=censored,
    )
    found = with_closing_steps(catalog, 96).select("last_seen_step", "closing_step")
    assert found.row(0) == (seen, closing)


def test_a_log_that_ends_at_noon_borrows_its_evening_from_the_morning():
    table = pl.DataFrame({"last_seen_step": [12, 21, 12], "closing_step": [23, 23, 20]})
    noon, late, keeps_hours = _source_steps(
        table.with_columns(end_reason=pl.lit("budget_spent"), open_share=None), 24
    )
    assert noon[12:].tolist() == [12, 11, 10, 9, 8, 7, 5, 4, 3, 2, 1, 0]
    assert late[21:].tolist() == [21, 20, 19]
    assert keeps_hours[18:].tolist() == [6, 5, 4, 21, 22, 23]


def test_steps_after_the_money_ran_out_are_not_read_as_empty(tmp_path):
    market = steady_market(shortlist=1000, volume_wave=(1.0, 1.0), price_wave=(1.0, 1.0))
    window = window_of(tmp_path, market, scaled(market, 1.4))
    assert window.catalog["last_step"].median() < 18
    _, profiles = window.latest_profiles()
    assert np.median(profiles.spend_share_left[:-1, 18]) == pytest.approx(0.25, abs=0.08)
    scores = score_policies(window, DAYS[1:], {"even": linear_actor().over_planner()})["even"]
    assert LoggedBidder(window, DAYS[1:], bool).share() < scores["share"].mean() <= 1


def test_a_profile_uses_only_earlier_days_and_forgets_an_old_regime(tmp_path):
    workspace = workspace_with(tmp_path)
    prices = [1] * 8 + [5] * 4
    rows = [
        auction(24 * day + hour, 1, price * (1 + hour / 24), 100)
        for day, price in enumerate(prices)
        for hour in range(24)
    ]
    deliver(workspace, "impressions", rows)
    days = [str(FIRST_DAY + timedelta(day)) for day in range(12)]
    deliver(
        workspace, "campaigns", [budget(15 * p, day=d) for d, p in zip(days, prices, strict=True)]
    )
    window = Window(catalog_of(workspace), 4)
    rolling = window.profiles(window.catalog)
    assert rolling.known.tolist() == [0] + [1] * 11
    assert np.exp(rolling.log_reference[8]) == pytest.approx(1.5, rel=0.08)
    assert np.exp(window.latest_profiles()[1].log_reference[0]) == pytest.approx(7.5, rel=0.08)


def test_at_first_price_a_budget_that_never_binds_does_not_raise_the_bid(tmp_path):
    workspace = workspace_with(tmp_path)
    wins = [auction(h, 1, 1 + h, 30, cost=30.0) for h in range(24)]
    # A priced loss shows that the log is whole, so that nothing more lies above the bids.
    deliver(workspace, "impressions", [*wins, auction(0, 0.01, 5, 0.3)])
    deliver(workspace, "campaigns", [budget(1e6)])
    _, profiles = Window(catalog_of(workspace), 4).latest_profiles()
    assert np.exp(profiles.log_highest[0]) == pytest.approx(24, rel=0.07)


def test_a_large_platforms_response_is_measured_on_every_campaign_in_turn():
    days = pl.DataFrame({"day": [FIRST_DAY + timedelta(number) for number in range(5)]})
    episodes = days.join(pl.DataFrame({"campaign_id": range(1000)}), how="cross")
    assert sorted(_in_turn(episodes)["campaign_id"]) == list(range(1000))
    few = episodes.filter(pl.col("campaign_id") < 200)
    assert _in_turn(few).equals(few)
