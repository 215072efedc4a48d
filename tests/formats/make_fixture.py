"""Stores a small workspace and an export in today's format: `python -m tests.formats.make_fixture`.

Run it once for each new format version. An existing fixture is never written again.
"""

import json
import shutil
import tarfile
import tempfile
from datetime import timedelta
from pathlib import Path

import polars as pl

from sorl_data.impact import export as export_impact
from sorl_data.ingest import ingest_inbox
from sorl_data.nightly import run_night
from sorl_data.registry import export
from sorl_data.workspace import FORMAT_VERSION
from tests.conftest import FIRST_DAY, workspace_with_logs
from tests.formats.contents import SETTINGS, contents, tiny_market, write_journeys
from tests.logs import deliver


def deliver_streams_and_a_flight(workspace):
    row = pl.read_parquet(workspace.inbox / f"impressions-{FIRST_DAY}.parquet").filter("won")[0]
    (auction,) = row.to_dicts()
    deliver(workspace, "impressions", [auction | {"floor": 0.0, "x_exchange": "corrected"}])
    event = {"ts": auction["ts"], "impression_id": "from a stream"}
    deliver(workspace, "wins", [event | {"cost": auction["cost"]}])
    bid = {name: auction[name] for name in ("campaign_id", "value", "bid", "policy_id")}
    deliver(workspace, "bids", [event | bid])
    days = {"start_day": FIRST_DAY, "end_day": FIRST_DAY + timedelta(13)}
    deliver(workspace, "flights", [days | {"campaign_id": "idle", "budget": 100.0}])
    for delivered in workspace.root.glob("*.parquet"):
        delivered.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fixture-") as scratch:
        folder = Path(scratch)
        market = tiny_market(FORMAT_VERSION)
        workspace = workspace_with_logs(folder / "workspace", market, 6, SETTINGS)
        ingest_inbox(workspace)
        deliver_streams_and_a_flight(workspace)
        write_journeys(workspace.inbox / "journeys.csv")
        (workspace.inbox / "more.csv").write_text(
            "day,campaign_id,budget\n"
            + "".join(f"{FIRST_DAY + timedelta(n)},idle,{n - 1}\n" for n in range(40))
        )
        run_night(workspace)
        export(workspace, folder / "policy")
        export_impact(workspace, folder / "impact")
        (folder / "contents.json").write_text(
            json.dumps(contents(folder, FORMAT_VERSION), indent=1)
        )
        for rebuilt in ("inbox", "derived", "reports", "scratch", "locks"):
            shutil.rmtree(workspace.root / rebuilt, ignore_errors=True)
        target = Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz")
        with tarfile.open(target, "x:xz") as archive:
            for part in folder.iterdir():
                archive.add(part, part.name)
