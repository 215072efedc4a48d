"""A whole night on each kind of log, judged on days that it never saw."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from sorl_data.ingest import ingest_inbox
from sorl_data.registry import Registry
from sorl_data.replay import replay
from sorl_data.replay.playing import play_multipliers
from tests.conftest import FIRST_DAY, QUICK_SETTINGS, small_market, workspace_with_logs
from tests.logs import catalog_of, exact_replay, workspace_with
from tests.nightly.faults import quick_night

pytestmark = pytest.mark.slow

FRESH = [FIRST_DAY + timedelta(100 + offset) for offset in range(10)]


def live_share(market, bidder):
    days = [(market.run_day(d, bidder, log=False), market.best_single_multiplier(d)) for d in FRESH]
    return np.mean([result.score / best.score for result, best in days])


def candidate_after_a_night(workspace):
    return Registry(workspace).policy(quick_night(workspace).candidate)


def test_cpa_targets_are_met_and_scored(tmp_path):
    market = small_market(cpa_campaigns=1.0, taste_noise=1.0)
    policy = candidate_after_a_night(workspace_with_logs(tmp_path / "w", market))
    assert live_share(market, policy) > live_share(market, market.even_pacer())
    # One day's four campaigns are too few to tell a policy's overshoot from luck.
    days = [market.run_day(day, policy, log=False) for day in FRESH]
    assert np.mean([day.score / day.value for day in days]) > 0.95


def test_a_log_without_losing_prices_gives_a_policy_that_beats_the_pacer(tmp_path):
    market = small_market(log_losing_prices=False)
    policy = candidate_after_a_night(workspace_with_logs(tmp_path / "w", market))
    assert live_share(market, policy) > live_share(market, market.even_pacer()) + 0.01


def test_first_price_logs_from_one_fixed_bid_give_a_policy_near_the_best_multiplier(tmp_path):
    workspace, market = workspace_with(tmp_path, QUICK_SETTINGS), small_market(shortlist=1000)
    for offset in range(14):
        day = market.run_day(FIRST_DAY + timedelta(offset), market.even_pacer())
        bid = pl.col("market_price").median().over("campaign_id")
        day.impressions.drop("policy_id").with_columns(bid=bid).with_columns(
            won=pl.col("bid") >= pl.col("market_price"),
            cost=pl.col("bid") * (pl.col("bid") >= pl.col("market_price")),
            conversions=0,
            revenue=0,
        ).write_parquet(workspace.inbox / f"log-{offset}.parquet")
        day.campaigns.write_parquet(workspace.inbox / f"budgets-{offset}.parquet")
    ingest_inbox(workspace)
    quick_night(workspace, FIRST_DAY + timedelta(9))

    unseen = catalog_of(workspace).filter(pl.col("day") > FIRST_DAY + timedelta(9))
    assert unseen["first_price"].all()
    exact, scales = exact_replay(workspace, unseen), np.linspace(0.9, 1.1, 21)
    rows = np.tile(np.arange(len(unseen)), len(scales))
    multipliers = np.outer(scales, unseen["optimal_multiplier"]).ravel()
    best = play_multipliers(exact, rows, multipliers).score.reshape(len(scales), -1).max(axis=0)
    assert (best >= 0.99 * unseen["attainable_value"].to_numpy()).all()
    # Which policy wins the night depends on the processor. The planner has no trained weights.
    planner = Registry(workspace).policy("resolver")
    ours = replay(workspace, planner, first_day=FIRST_DAY + timedelta(10))
    assert ours["value"] > 0.95 * best.sum()
    assert ours["spend"] <= ours["budget"]
