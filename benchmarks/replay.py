"""A hundred policies replayed over large days, beside a vectorised numpy scan of the auctions.

    python benchmarks/replay.py

A policy here is a multiplier held all day, which lets the scan take the whole day at once. About
half of them run out of money. Both start from arrays in memory; loading is timed apart.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from platform_logs import STEPS, USUAL_MULTIPLIER, write_day

from sorl_data.bidding.history import SPEND, VALUE_WON, WINS
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.ingest import ingest
from sorl_data.replay.exact import ExactReplay
from sorl_data.replay.playing import play_multipliers
from sorl_data.workspace import Workspace


def scan(value: np.ndarray, price: np.ndarray, multiplier: float, budget: float) -> np.ndarray:
    """Wins, spend and value. An auction that cannot be afforded is lost, and the day goes on."""
    totals = np.zeros(3)
    wanted = np.flatnonzero(multiplier * value >= price)
    while wanted.size:
        spent = totals[1] + price[wanted].cumsum()
        if wins := np.searchsorted(spent, budget, side="right"):
            totals[:] = totals[0] + wins, spent[wins - 1], totals[2] + value[wanted[:wins]].sum()
        wanted = wanted[wins + 1 :]
        wanted = wanted[price[wanted] <= budget - totals[1]]
    return totals


def fastest(work: Callable, repeats: int = 3):
    """The least CPU seconds, and the result."""
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        result = work()
        seconds.append(time.process_time() - started)
    return min(seconds), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--auctions", type=int, default=500_000)
    parser.add_argument("--days", type=int, default=3)
    parser.add_argument("--policies", type=int, default=100)
    options = parser.parse_args()
    multipliers = USUAL_MULTIPLIER * np.geomspace(0.5, 2, options.policies)
    rows = np.arange(options.days).repeat(options.policies)

    with tempfile.TemporaryDirectory() as name:
        workspace = Workspace.open(name)
        for day in range(options.days):
            write_day(workspace.inbox, day, options.auctions, campaigns=1)
        ingest(workspace, [workspace.inbox], table=None)
        build_seconds, folders = fastest(lambda: build(workspace), repeats=1)
        catalog = read_catalog(folders)

        def load_columns() -> list[list[np.ndarray]]:
            files = sorted(Path(workspace.lake, "impressions").glob("day=*"))
            days = (pl.read_parquet(day, columns=["value", "market_price"]) for day in files)
            return [[column.to_numpy() for column in day] for day in days]

        their_load, days = fastest(load_columns)
        our_load, replay = fastest(lambda: ExactReplay.load(catalog, STEPS))

    def scanned() -> np.ndarray:
        budgets = zip(days, catalog["budget"], strict=True)
        return np.array([scan(*day, m, budget) for day, budget in budgets for m in multipliers])

    def replayed() -> np.ndarray:
        played = play_multipliers(replay, rows, np.tile(multipliers, options.days))
        return np.stack([played.total(column) for column in (WINS, SPEND, VALUE_WON)], axis=1)

    (theirs, expected), (ours, found) = fastest(scanned), fastest(replayed)
    np.testing.assert_array_equal(found[:, 0], expected[:, 0])
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    dry = np.mean(found[:, 1] > 0.999 * catalog["budget"].to_numpy()[rows])
    print(f"{options.policies} policies, {options.days} days of {options.auctions:,} auctions")
    print(f"equal wins, spend and value; {dry:.0%} run out of money")
    print(f"numpy scan  {theirs * 1e3:8.1f} CPU ms, after {their_load * 1e3:4.0f} ms of loading")
    print(f"landscapes  {ours * 1e3:8.1f} CPU ms, after {our_load * 1e3:4.0f} ms of loading")
    loaded = (theirs + their_load) / (ours + our_load)
    print(f"ratio: {theirs / ours:.0f}, or {loaded:.1f} with loading")
    print(f"the days were built once, in {build_seconds:.1f} CPU s")


if __name__ == "__main__":
    main()
