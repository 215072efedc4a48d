"""What a stored workspace and its exports hold, as seen through the public API."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl

from sorl_data import impact
from sorl_data.market import PRESETS, Market
from sorl_data.nightly import read_nights
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.serving import StepStats, load, load_impact
from sorl_data.workspace import Workspace
from tests.conftest import small_market

SETTINGS = """
steps_per_day = 24
learn = { seeds = 1, rounds = 1, updates_per_round = 30, replayed_days = 20, width = 8 }
bidding = { shading = true }
"""
TABLES = "impressions campaigns decisions journeys ingests quarantine episodes landscapes policies"


def tiny_market(version=1):
    if version == 1:
        return small_market(campaigns=3, impressions_per_step=25)
    changes = {"campaigns": 3, "steps_per_day": 24, "impressions_per_step": 25}
    return Market(replace(PRESETS["exchange"], **changes, conversion_delay=1.0))


def write_journeys(path):
    random, customers = np.random.default_rng(0), 600
    price = random.lognormal(size=3 * customers).round(2)
    pl.DataFrame(
        {
            "customer_id": np.repeat(np.arange(customers), 3),
            "round": np.tile([1, 2, 3], customers),
            "bid": 1.0,
            "won": price <= 1,
            "market_price": price,
            "conversions": random.poisson(1 + (price <= 1)),
        }
    ).write_csv(path)


def contents(folder, version=1):
    workspace, policy = Workspace.open(folder / "workspace"), load(folder / "policy")
    history = [StepStats(41.0, 310, 4.2, 28, 0.61, 17.9, 0.83)] * 3
    decisions = [
        policy.decide(campaign, date(2026, 4, 1), 1500.0, history[:step], explore)
        for campaign in (*tiny_market().campaign_ids, "unknown")
        for step in (0, 3)
        for explore in (False, True)
    ]
    tables, bids = TABLES, []
    if version >= 2:
        tables += " flights bids wins conversions revisions win_rates"
        saturday = policy.decide("c01", date(2026, 4, 4), 1500.0, step=12, spent=600.0)
        values = np.geomspace(1e-4, 1, 9)
        bids = policy.bids(saturday, values, context={"x_exchange": "exchange-1"}).tolist()
        assert policy.shades("c01")
        # Days that are far cheaper and far dearer than usual.
        for spend in (0.2, 170.0):
            steps = [history[0]._replace(spend=spend)] * 6
            decisions.append(policy.decide("c01", date(2026, 4, 1), 1500.0, steps, False))
    counts = ", ".join(f"(SELECT count(*) FROM {table}) AS {table}" for table in tables.split())
    return {
        "rows": query(workspace, f"SELECT {counts}").to_pylist()[0],
        "statuses": Registry(workspace).statuses(),
        "verdicts": [night.verdict for night in read_nights(workspace)],
        "impact_models": len(impact.models(workspace)),
        "numbers": [
            *(decision.multiplier for decision in decisions),
            *bids,
            load_impact(folder / "impact").decide(context={}, history=[True]).bid,
        ],
    }
