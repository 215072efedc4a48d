"""Ingest and reading of one day as event streams, beside the same day as a joined log.

python benchmarks/event_streams.py --rows 1000000
"""

import argparse
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import polars as pl
from ingest import write_log

from sorl_data import lake
from sorl_data.ingest import ingest
from sorl_data.workspace import Workspace


def cpu_seconds(folder: Path, tables: Mapping[str, pl.DataFrame]) -> tuple[float, float]:
    """What it takes to ingest the tables from CSV, and then to read `impressions` whole."""
    workspace = Workspace.open(folder)
    for table, rows in tables.items():
        rows.write_csv(folder / f"{table}.csv")
    started = time.process_time()
    for table in tables:
        ingest(workspace, folder / f"{table}.csv", table)
    ingested = time.process_time()
    with lake.connect(workspace) as connection:
        lake.create_view(connection, lake.snapshot(workspace, "impressions"))
        connection.execute("CREATE TABLE copied AS FROM impressions")
    return ingested - started, time.process_time() - ingested


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_log(folder / "day.csv", parser.parse_args().rows, days=1)
        log = pl.read_csv(folder / "day.csv")
        streams = {
            "bids": log.select("ts", "campaign_id", "impression_id", "value", "bid", "policy_id"),
            "wins": log.filter("won").select("ts", "impression_id", "cost", "market_price"),
            "losses": log.filter(won=False).select("ts", "impression_id", "market_price"),
            "conversions": log.filter(conversions=1).select("ts", "impression_id"),
        }
        joined = cpu_seconds(folder / "joined", {"impressions": log})
        apart = cpu_seconds(folder / "apart", streams)
    for work, whole, parts in zip(("ingest", "reading"), joined, apart, strict=True):
        print(f"{work}: joined {whole:.1f} CPU s, streams {parts:.1f} CPU s ({parts / whole:.1f}×)")


if __name__ == "__main__":
    main()
