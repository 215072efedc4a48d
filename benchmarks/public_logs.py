"""The nightly job with default settings on public logs, scored on days that it never saw.

python benchmarks/public_logs.py ipinyou IMPRESSIONS CAMPAIGNS
python benchmarks/public_logs.py auctionnet PERIOD_FILE...
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

from sorl_data.cli.app import Output
from sorl_data.cli.printing import print_rows
from sorl_data.core.history import SPEND
from sorl_data.core.terms import objective
from sorl_data.ingest import ingest
from sorl_data.nightly import run_night
from sorl_data.registry import Registry, export
from sorl_data.replay import replay
from sorl_data.replay.builder import build, lake_days
from sorl_data.replay.catalog import read_catalog
from sorl_data.replay.exact import ExactReplay
from sorl_data.replay.playing import play_multipliers
from sorl_data.serving import load
from sorl_data.workspace import Workspace


def exported_policies(workspace, days, label=""):
    for policy_id, status in Registry(workspace).statuses().items():
        export(workspace, workspace.root / "exported", policy_id)
        totals = replay(workspace, load(workspace.root / "exported"), None, days[0], days[-1])
        name = f"{policy_id.split('-')[0]} ({label or status})"
        yield {"policy": name} | {key: totals[key] for key in ("spend", "score", "ratio")}


def ipinyou(folder, files):
    workspace = Workspace.open(folder / "workspace")
    ingest(workspace, files[0])
    ingest(workspace, files[1], "campaigns")
    *seen, last_seen = lake_days(workspace)[:-31]
    held_out = lake_days(workspace)[len(seen) + 1 : -1]  # The final day is not a full one.
    run_night(workspace, last_seen)
    return list(exported_policies(workspace, held_out))


def auctionnet(folder, files):
    workspace = Workspace.open(folder / "workspace")
    ingest(workspace, files, format="auctionnet")
    *_, last_seen, held_out = lake_days(workspace)
    shutil.copytree(workspace.root, folder / "pid")
    run_night(workspace, last_seen)
    rows = list(exported_policies(workspace, [held_out]))

    (folder / "pid" / "sorl.toml").write_text('[learn]\nalgorithm = "pid"')
    with_pid = Workspace.open(folder / "pid")
    run_night(with_pid, last_seen)
    rows += [r for r in exported_policies(with_pid, [held_out], "fitted") if "pid" in r["policy"]]

    catalog = read_catalog(build(workspace, [held_out]))
    exact = ExactReplay.load(catalog, workspace.settings.steps_per_day)
    column = exact.episodes.column
    at_target = play_multipliers(exact, np.arange(len(catalog)), column("cpa_target"))
    logged = objective(column("value"), column("spend"), column("cpa_target"))
    for name, spend, score in [
        ("bid = CPA × pValue", at_target.total(SPEND).sum(), at_target.score.sum()),
        ("as logged", column("spend").sum(), logged.sum()),
    ]:
        ratio = score / column("optimal_value").sum()
        rows.append({"policy": name, "spend": spend, "score": score, "ratio": ratio})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", choices=["ipinyou", "auctionnet"])
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = ipinyou if arguments.log == "ipinyou" else auctionnet
        print_rows(study(Path(scratch), arguments.files), Output.table)
