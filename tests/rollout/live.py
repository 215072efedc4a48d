"""A small exchange whose first champion bids live, behind a sound or a faulty bidder."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, Market
from sorl_data.registry import Registry
from tests.nightly.logs import day

CONFIG = {"campaigns": 6, "steps_per_day": 24, "impressions_per_step": 250, "reported_prices": 1.0}
MARKET = Market(replace(PRESETS["exchange"], **CONFIG, first_price_share=1.0))
PACED_DAYS = 6


def serve(
    workspace, number, stop=1.0, factor=1.0, heard=1.0, shades=True, edit=None, cpa_targets=None
):
    """Logs a day of the champion's. Its bidder may `stop` at a share of each budget, bid a `factor`
    times the decision, or have `heard` of only a share of its wins. `edit` changes the tables."""
    policy, ids = Registry(workspace).policy("champion"), MARKET.campaign_ids
    live, history, records = MARKET.start_day(day(number), log=True), np.zeros((len(ids), 0, 7)), []
    live.money_left *= stop
    while not live.done:
        decisions = policy.decide_many(ids, day(number), live.budget, history, False, cpa_targets)
        rules = {
            name: partial(policy.bids, decisions[row])
            for row, name in enumerate(ids)
            if shades and policy.shades(name)
        }
        steps = np.array(live.step(factor * decisions.multiplier, policy.policy_id, rules), float)
        steps[:, 0], steps[:, 3:6] = decisions.multiplier, heard * steps[:, 3:6]
        history = np.concatenate([history, steps[:, None]], axis=1)
        records += [decision.to_record() for decision in decisions]
    result = live.result(records)
    tables = {name: getattr(result, name) for name in ("impressions", "campaigns", "decisions")}
    if cpa_targets is not None:
        tables["campaigns"] = tables["campaigns"].with_columns(cpa_target=cpa_targets)
    for name, rows in (edit(tables) if edit else tables).items():
        rows.write_parquet(workspace.inbox / f"{name}-{day(number)}.parquet")
    ingest_inbox(workspace)
    return result


def impressions_where(condition):
    return lambda tables: tables | {"impressions": tables["impressions"].filter(condition)}


MORNING_ONLY = impressions_where(pl.col("ts").dt.hour() < 12)
