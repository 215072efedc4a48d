"""Small workspaces that train in a second or two, and ways to break a day's logs."""

import re
import shutil
from datetime import timedelta

import polars as pl

from sorl_data.registry import Registry
from sorl_data.workspace import Workspace
from tests.conftest import FIRST_DAY, TRAINING_SEED, small_market

# On four test episodes, luck decides who is ahead. At this confidence luck settles nothing: a first
# policy is promoted, and a champion refreshed, unless that is surely a loss.
TINY = f"""
steps_per_day = 24
[ingest]
settle_seconds = 0
[learn]
seed = {TRAINING_SEED}
seeds = 2
rounds = 1
updates_per_round = 20
replayed_days = 20
batch_size = 64
[gate]
min_episodes = 4
confidence = 0.99
min_ratio = 0
max_missed = 1
max_unspent = 1
max_campaign_loss = 1
[rollout]
if_undecided = "promote"
"""


def day(number):
    return FIRST_DAY + timedelta(number - 1)


def deliver(workspace, days, change=lambda rows: rows, market=None, bidder=None):
    """Puts an even pacer's days in the inbox, as one file of each table."""
    market = market or small_market()
    results = [market.run_day(each, bidder or market.even_pacer()) for each in days]
    tables = {
        "impressions": pl.concat(change(result.impressions) for result in results),
        "campaigns": pl.concat(result.campaigns for result in results),
    }
    for table, rows in tables.items():
        rows.write_parquet(workspace.inbox / f"{table}-{days[0]}.parquet")
    return workspace


def new_workspace(folder, settings=TINY):
    folder.mkdir()
    (folder / "sorl.toml").write_text(settings)
    return Workspace.open(folder)


def with_settings(workspace, more):
    """Adds to its sorl.toml. Keys of a table that is there already go under that heading."""
    path = workspace.root / "sorl.toml"
    text = path.read_text() if path.exists() else ""
    for part in re.split(r"(?m)^(?=\[)", more):
        heading, _, keys = part.partition("\n")
        if heading.startswith("[") and f"\n{heading}\n" in text:
            for key in re.findall(r"(?m)^\w+ =", keys):
                text = re.sub(rf"(?m)^{key}.*\n", "", text)
            text = text.replace(f"\n{heading}\n", f"\n{heading}\n{keys}\n")
        else:
            text += f"\n{part}\n"
    path.write_text(text)
    return Workspace.open(workspace.root)


def only_refreshing(workspace, more=""):
    """Its nights train no candidate, so only a refresh can change the champion."""
    settings = workspace.settings_file.read_text()
    workspace.settings_file.write_text(settings.replace("min_episodes = 4", "min_episodes = 400"))
    return with_settings(workspace, more)


def copy_of(workspace, folder):
    return Workspace.open(shutil.copytree(workspace.root, folder))


def until(hour):
    return lambda rows: rows.filter(pl.col("ts").dt.hour() < hour)


def scaled(factor, *columns):
    return lambda rows: rows.with_columns(pl.col(columns) * factor)


def outcome(workspace):
    """What a night leaves in the registry. An id holds a hash of its policy's weights."""
    return [(event["event"], event["policy_id"]) for event in Registry(workspace).history()]
