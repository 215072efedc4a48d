"""One day's build beside the same sorts and sums in bare numpy, in CPU time.

    python benchmarks/build.py [--rows 4000000] [--campaigns 2000]

Both read the lake's Parquet files and write the auctions, steps and R* as Parquet. The bare version
takes every auction to be second price with a known price, holds the whole day in memory, and
verifies nothing. The two take turns, and must agree.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from platform_logs import STEPS, write_day

from sorl_data.datasets.builder import build
from sorl_data.ingest import ingest
from sorl_data.support.allocators import allow_tuning
from sorl_data.workspace import Workspace

_DAY_US = 86_400 * 10**6
_COLUMNS = ["ts", "campaign_id", "value", "bid", "market_price", "won", "cost", "conversions"]


def bare_build(lake: Path, target: Path) -> None:
    budgets = pl.read_parquet(lake / "campaigns/*/*.parquet").sort("campaign_id")
    log = pl.read_parquet(lake / "impressions/*/*.parquet", columns=_COLUMNS)
    names = budgets["campaign_id"]
    campaign = log["campaign_id"].cast(pl.Enum(names)).to_physical().to_numpy()
    moment = log["ts"].to_physical().to_numpy()
    order = np.lexsort((moment, campaign))
    campaign, step = campaign[order], moment[order] % _DAY_US * STEPS // _DAY_US
    auctions = {name: log[name].to_numpy()[order] for name in _COLUMNS[2:]}
    value, bid, price, won, cost, conversions = auctions.values()

    ends = np.bincount(campaign, minlength=len(names)).cumsum()
    money_left, optimum = np.empty(len(cost)), []
    for own, budget in zip(map(slice, [0, *ends], ends), budgets["budget"], strict=True):
        money_left[own] = budget - cost[own].cumsum() + cost[own]
        cheapest = np.argsort(price[own] / value[own])
        spend, gain = (np.append(0, column[own][cheapest].cumsum()) for column in (price, value))
        optimum.append(np.interp(budget, spend, gain))

    cell, uncapped = campaign.astype(np.int64) * STEPS + step, bid < money_left
    summed = {
        "auctions": None,
        "value_offered": value,
        "wins": won,
        "value_won": value * won,
        "spend": cost,
        "prices": price,
        "conversions": conversions,
        "uncapped_bids": bid * uncapped,
        "uncapped_value": value * uncapped,
    }
    steps = {name: np.bincount(cell, each, len(names) * STEPS) for name, each in summed.items()}
    del auctions["cost"]
    stored = {"campaign": campaign, "step": step, **auctions}
    pl.DataFrame(stored).write_parquet(target / "auctions.parquet", compression_level=1)
    pl.DataFrame(steps).write_parquet(target / "transitions.parquet", compression_level=1)
    pl.DataFrame({"optimal_value": optimum}).write_parquet(target / "episodes.parquet")


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def check_agreement(ours: Path, bare: Path) -> None:
    optima = [pl.read_parquet(each / "episodes.parquet")["optimal_value"] for each in (ours, bare)]
    np.testing.assert_allclose(*optima, rtol=1e-9)
    built, plain = (pl.read_parquet(each / "transitions*.parquet") for each in (ours, bare))
    steps = built.sort("campaign_id", "step"), plain  # The shards' files come in any order.
    for column in ("auctions", "wins", "spend", "value_won"):
        sums = [each.filter(pl.col("auctions") > 0)[column] for each in steps]
        np.testing.assert_allclose(*sums, rtol=1e-9)


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*.parquet")) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--campaigns", type=int, default=2000)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    allow_tuning()  # As the `sorl` command does.
    with tempfile.TemporaryDirectory() as name:
        folder, workspace = Path(name), Workspace.open(Path(name) / "workspace")
        write_day(folder, 0, options.rows, options.campaigns)
        for table in ("impressions", "campaigns", "decisions"):
            ingest(workspace, list(folder.glob(f"{table}-*.csv")), table)
        turns = []
        for _ in range(options.turns):
            shutil.rmtree(workspace.derived, ignore_errors=True)
            bare = cpu_seconds(lambda: bare_build(workspace.lake, folder))
            turns.append((bare, cpu_seconds(lambda: build(workspace))))
        check_agreement(*build(workspace).values(), folder)
        bare, ours = np.median(turns, axis=0) * 1e6 / options.rows
        print(f"bare numpy {bare:6.2f} CPU s per million rows")
        print(f"the build  {ours:6.2f} CPU s per million rows ({ours / bare:.1f}×)")
        lake, derived = megabytes(workspace.lake), megabytes(workspace.derived)
        print(f"lake {lake:,.0f} MB, derived data {derived:,.0f} MB ({derived / lake:.2f}×)")


if __name__ == "__main__":
    main()
