"""AuctionNet's CSV files to transitions, beside rlbidder.

    python benchmarks/auctionnet.py PEERS/bin/python FOLDER

FOLDER holds AuctionNet's period-N.csv files, compressed or not. Each day is made larger by
repeating its auctions under new numbers. Each side is a process of its own, timed to its exit.
They take turns, and the medians are compared.
"""

import argparse
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from ingest import measure

BECOME = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
OURS = """
import sys, time
from sorl_data.datasets.builder import build
from sorl_data.ingest import ingest
from sorl_data.workspace import Workspace

workspace = Workspace.open(sys.argv[2])
ingest(workspace, [sys.argv[1]], format="auctionnet")
print(f"  ingested after {time.process_time():.1f} CPU s", file=sys.stderr)
build(workspace)
"""


def enlarge(source: Path, target: Path, repeats: int) -> int:
    rows = pl.read_csv(source, infer_schema_length=None)
    rows = rows.with_columns(pl.col("budget", "remainingBudget") * repeats)
    auctions = pl.col("pvIndex").max() + 1
    with target.open("wb") as file:
        for step in rows.partition_by("timeStepIndex"):
            copies = (step.with_columns(pl.col("pvIndex") + n * auctions) for n in range(repeats))
            pl.concat(copies).write_csv(file, include_header=file.tell() == 0)
    return len(rows) * repeats


def start_afresh(folder: Path, *files: Path) -> None:
    """Empties the folder, and waits for the disk, so that no side pays for another's writes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in files:
        file.unlink()
    os.sync()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python that has rlbidder")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        raw, ours, theirs = (Path(name, part) for part in ("raw", "ours", "theirs"))
        raw.mkdir()
        rows = 0
        # In another process, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            for source in sorted(options.folder.glob("period-*.csv*"))[: options.days]:
                target = raw / f"{source.name.partition('.')[0]}.csv"
                rows += pool.submit(enlarge, source, target, options.repeats).result()
        print(f"{rows:,} rows, {sum(f.stat().st_size for f in raw.iterdir()) / 1e9:.2f} GB")

        script = Path(__file__).parent / "peers" / "rlbidder_transitions.py"
        peers, mine = [], []
        for _ in range(options.turns):
            start_afresh(theirs, *raw.glob("*.parquet"))
            peers.append(measure("rlbidder", "-c", BECOME, options.peer, script, raw, theirs))
            start_afresh(ours)
            (ours / "sorl.toml").write_text("steps_per_day = 48")
            mine.append(measure("sorl ingest and build", "-c", OURS, raw / "*.csv", ours))
        clock, cpu = np.median(mine, axis=0) / np.median(peers, axis=0)
        print(f"ratio: {clock:.2f} on the clock, {cpu:.2f} in CPU time")

        their_rows = pl.read_parquet(theirs / "*.parquet")
        our_rows = pl.read_parquet(ours / "derived/days/*/transitions-*.parquet")
        print(f"transitions: {len(their_rows):,} and {len(our_rows):,}, which stop with the money")
        print(
            f"conversions: {their_rows['reward_sparse'].sum()} and {our_rows['conversions'].sum()}"
        )


if __name__ == "__main__":
    main()
