"""The nightly job with default settings on public logs, scored on days that it never saw.

python benchmarks/public_logs.py ipinyou IMPRESSIONS CAMPAIGNS
python benchmarks/public_logs.py auctionnet PERIOD_FILE...
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl

from sorl_data.bidding.goal import objective
from sorl_data.cli.app import Output
from sorl_data.cli.printing import print_rows
from sorl_data.datasets.builder import build, lake_days
from sorl_data.datasets.catalog import read_catalog
from sorl_data.ingest import ingest
from sorl_data.nightly import run_night
from sorl_data.registry import Registry, export
from sorl_data.replay import replay, replay_by_campaign
from sorl_data.serving import load
from sorl_data.workspace import Workspace


def exported_policies(workspace):
    for policy_id, status in Registry(workspace).statuses().items():
        export(workspace, workspace.root / "exported", policy_id)
        yield f"{policy_id.split('-')[0]} ({status})", load(workspace.root / "exported")


def ipinyou(folder, files):
    workspace = Workspace.open(folder / "workspace")
    ingest(workspace, files[0])
    ingest(workspace, files[1], "campaigns")
    *seen, last_seen = lake_days(workspace)[:-31]
    held_out = lake_days(workspace)[len(seen) + 1 : -1]  # The final day is not a full one.
    run_night(workspace, last_seen)
    rows = []
    for name, policy in exported_policies(workspace):
        totals = replay(workspace, policy, None, held_out[0], held_out[-1])
        rows.append({"policy": name} | {key: totals[key] for key in ("spend", "score", "ratio")})
    return rows


def auctionnet(folder, files):
    """Scores every bidder against the stated targets, since pValue is the true conversion rate.

    `replay`'s own score would adjust each target by the few conversions that were logged.
    """
    workspace = Workspace.open(folder / "workspace")
    ingest(workspace, files, format="auctionnet")
    *_, last_seen, held_out = lake_days(workspace)
    shutil.copytree(workspace.root, folder / "pid")
    run_night(workspace, last_seen)
    (folder / "pid" / "sorl.toml").write_text('[learn]\nalgorithm = "pid"')
    with_pid = Workspace.open(folder / "pid")
    run_night(with_pid, last_seen)
    policies = dict(exported_policies(workspace))
    policies["pid"] = next(each for name, each in exported_policies(with_pid) if "pid" in name)

    catalog = read_catalog(build(workspace, [held_out]))
    column, results = lambda name: catalog[name].to_numpy(), {}
    # It must take the same replay as the policies, in which all advertisers switch at once.
    policies["bid = CPA × pValue"] = lambda terms, _: terms.cpa_target
    for name, policy in policies.items():
        by_campaign = pl.DataFrame(replay_by_campaign(workspace, policy, None, held_out, held_out))
        won = catalog.select("campaign_id").join(by_campaign, "campaign_id", maintain_order="left")
        value = won["expected_conversions"] / won["conversion_ratio"]
        results[name] = value.to_numpy(), won["spend"].to_numpy()
    results["as logged"] = column("value"), column("spend")
    print(f"{catalog['shared'].sum()} of {len(catalog)} advertisers are replayed together.")
    rows = []
    for name, (value, spend) in results.items():
        score = objective(value, spend, column("max_cost_per_value")).sum()
        rows.append({"policy": name, "spend": spend.sum(), "score": score})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", choices=["ipinyou", "auctionnet"])
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = ipinyou if arguments.log == "ipinyou" else auctionnet
        print_rows(study(Path(scratch), arguments.files), Output.table)
