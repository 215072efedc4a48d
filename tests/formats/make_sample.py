"""Stores a sample of what a release writes: `python -m tests.formats.make_sample NAME`.

Run it with that release's code, as `record_sample.py` describes, and then record the sample. A name
that ends in `-bucket` gives a workspace in a bucket. An existing sample is never written again.

The workspace has had two nights and has a canary on trial. Its third night stopped after training.
"""

import json
import logging
import multiprocessing
import os
import re
import sys
import tarfile
import tempfile
import tomllib
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import obstore
import polars as pl

from sorl_data import impact
from sorl_data.ingest import ingest
from sorl_data.market import PRESETS, Market
from sorl_data.nightly import run_night
from sorl_data.registry import Registry, export
from sorl_data.rollout import promote
from sorl_data.serving import load_rollout
from sorl_data.settings.reference import commented_toml
from sorl_data.workspace import Workspace
from tests.formats import samples

DAYS = [date(2026, 3, 1) + timedelta(offset) for offset in range(8)]
NOON = 12
# Every other setting is written out with its default.
SETTINGS = """
steps_per_day = 24
bidding = { shading = true }
learn = { seeds = 1, rounds = 1, updates_per_round = 30, replayed_days = 20, width = 8 }
rollout = { canary_share = 0.5 }
serving = { folder = "live", max_bid = 500.0, max_multiplier = 1e6, max_change = 100.0 }
impact = { max_bid = 1.0 }
operations = { webhook_url = "", dask_scheduler = "" }

[ingest]
delimiter = ","
decimal = "."
date_order = "ymd"
log_timezone = "UTC"
format = "mapping.toml"
"""
MAPPING = """
[wins.columns]
ts = "time"
impression_id = "auction"
cost = { from = "clearing_cpm", unit = "cpm" }
"""


def every_setting():
    """The sorl.toml that `sorl init` writes, with each key given."""
    table = chosen = tomllib.loads(SETTINGS)
    lines = []
    for line in commented_toml().splitlines():
        if header := re.match(r"\[(\w+)\]", line):
            table = chosen.get(header[1], {})
        elif key := re.fullmatch(r"# (\w+) =(.*)", line):
            given = key[1] in table
            line = f"{key[1]} = {json.dumps(table[key[1]])}" if given else line.removeprefix("# ")
        lines.append(line)
    return "\n".join(lines) + "\n"


def deliver(workspace, name, frame):
    """Puts a file in the inbox."""
    path = workspace.inbox / name
    path.parent.mkdir(exist_ok=True)
    frame.write_parquet(path)
    workspace.write_own_file(path, path.read_bytes())


def deliver_day(workspace, logs, in_flight, as_streams=False):
    tables = {
        "campaigns": logs.campaigns.filter(pl.col("campaign_id") != in_flight),
        "decisions": logs.decisions,
    }
    tables |= streams(logs.impressions) if as_streams else {"impressions": logs.impressions}
    for table, frame in tables.items():
        deliver(workspace, f"{table}/{logs.day}.parquet", frame)


def streams(impressions):
    event = "ts", "impression_id", "campaign_id"
    bid = *event, "value", "bid", "policy_id", "^(auction_type|floor|x_.*)$"
    won, lost = impressions.filter("won"), impressions.filter(~pl.col("won"))
    return {
        "bids": impressions.select(bid),
        "wins": won.select(*event, "cost", "market_price"),
        "losses": lost.select(*event, "market_price").drop_nulls(),
        "conversions": won.filter(pl.col("conversions") > 0).select(*event, revenue=25.0),
    }


def journeys(customers=300):
    random = np.random.default_rng(0)
    price = random.lognormal(size=3 * customers).round(2)
    return pl.DataFrame(
        {
            "customer_id": np.repeat(np.arange(customers), 3),
            "round": np.tile([1, 2, 3], customers),
            "bid": 1.0,
            "won": price <= 1,
            "market_price": price,
            "conversions": random.poisson(1 + (price <= 1)),
        }
    )


def live_through(workspace, market, scratch):
    """Logs seven days, and runs the nights of the fifth and the sixth."""
    in_flight = market.campaign_ids[0]
    flight = {"campaign_id": in_flight, "start_day": DAYS[0], "end_day": DAYS[0] + timedelta(13)}
    flight["budget"] = 14 * market.usual_budgets[in_flight]
    deliver(workspace, "flights/march.parquet", pl.DataFrame([flight]))
    deliver(workspace, "journeys/march.parquet", journeys())
    first = [market.run_day(day, market.even_pacer()) for day in DAYS[:5]]
    for logs in first:
        deliver_day(workspace, logs, in_flight, as_streams=logs is first[3])
    run_night(workspace)

    rejected = [
        id_ for id_, status in Registry(workspace).statuses().items() if status == "rejected"
    ]
    promote(workspace, rejected[-1], "to try it", force=True, canary_share=0.5)
    for day in DAYS[5:7]:
        rollout = load_rollout(f"{workspace.location}/live")
        bidders = {campaign: rollout.policy_for(campaign) for campaign in market.campaign_ids}
        deliver_day(workspace, market.run_day(day, bidders, explore=True), in_flight)
        if day == DAYS[5]:
            run_night(workspace)

    corrected = first[1].impressions.filter("won").head(2).with_columns(pl.col("value") * 2)
    corrected.write_parquet(scratch / "corrected.parquet")
    ingest(workspace, [scratch / "corrected.parquet"], "impressions")
    (scratch / "early.csv").write_text(
        f"time,auction,clearing_cpm\n{DAYS[7]} 00:00:01,its bid is to come,850\n"
    )
    ingest(workspace, [scratch / "early.csv"], "wins")


def stop_after_training(location, killed):
    class Stop(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("Testing on"):
                if killed:
                    os._exit(0)
                raise KeyboardInterrupt

    logger = logging.getLogger("sorl_data")
    logger.setLevel(logging.INFO)
    logger.addHandler(Stop())
    with suppress(KeyboardInterrupt):
        run_night(Workspace.open(location))
        sys.exit("The night was not stopped.")


def morning_of(policy, market, campaign):
    """What a bidder holds at noon, and what the policy then answers."""
    day, token, last_step, spent = market.start_day(DAYS[7], [campaign]), None, None, 0.0
    budget = market.usual_budgets[campaign]
    for step in range(NOON + 1):
        request = {"step": step, "spent": spent, "last_step": last_step, "token": token}
        decision = policy.decide(campaign, DAYS[7], budget, **request)
        if step < NOON:
            day.step([decision.multiplier], [policy.policy_id])
            last_step = day.histories[0][-1]
            token, spent = decision.token, spent + last_step.spend
    return {
        "policy_id": policy.policy_id,
        "request": {"campaign_id": campaign, "day": str(DAYS[7]), "budget": budget} | request,
        "multiplier": decision.multiplier,
    }


def download(url, folder):
    store = obstore.store.from_url(url, client_options={"allow_http": True})
    for listed in obstore.list(store).collect():
        path = folder / listed["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(obstore.get(store, listed["path"]).bytes())


def make(folder, location, scratch):
    in_bucket = isinstance(location, str)
    workspace = Workspace.open(location)
    workspace.write_own_file(workspace.settings_file, every_setting().encode())
    workspace.write_own_file(workspace.root / "mapping.toml", MAPPING.encode())
    workspace = Workspace.open(location)
    size = {"campaigns": 4, "steps_per_day": 24, "impressions_per_step": 8}
    market = Market(replace(PRESETS["default" if in_bucket else "exchange"], **size))
    live_through(workspace, market, scratch)

    # A killed night's lease on a bucket would keep each test waiting for a minute.
    night = multiprocessing.get_context("spawn").Process(
        target=stop_after_training, args=(location, not in_bucket)
    )
    night.start()
    night.join()
    assert night.exitcode == 0

    workspace = Workspace.open(location)
    export(workspace, folder / "policy")
    impact.export(workspace, folder / "impact")
    registry, campaign = Registry(workspace), market.campaign_ids[1]
    mornings = [morning_of(registry.policy(id_), market, campaign) for id_ in registry.statuses()]
    (folder / "tokens.json").write_text(json.dumps(mornings, indent=1))
    if in_bucket:
        download(location, folder / "objects")


def without_owner_or_scratch(member):
    is_scratch = member.name in ("workspace/scratch", "workspace/locks")
    return None if is_scratch else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(name):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sample-")))
        folder = scratch / "sample"
        location = folder / "workspace"
        if samples.is_in_bucket(name):
            location = f"{stack.enter_context(samples.own_bucket())}/workspace"
        make(folder, location, scratch)
        with tarfile.open(samples.HERE / f"{name}.tar.xz", "x:xz") as archive:
            for part in sorted(folder.iterdir()):
                archive.add(part, part.name, filter=without_owner_or_scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
