"""One large day on one one-core Dask worker, on two, and on two of which one is killed.

    python benchmarks/cluster.py FOLDER

The day's CSV files are made in FOLDER, and kept for the next run. Each run ingests and builds them
in a new workspace, fits the price model, and does the gate's replays for two policies. The flow's
own process and the scheduler may use any core. A killed worker is started again, as Dask's nanny
would.
"""

import argparse
import hashlib
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl
import psutil
from platform_logs import write_day

from sorl_data.bidding.network import linear_actor
from sorl_data.datasets.builder import lake_days
from sorl_data.datasets.catalog import read_catalog
from sorl_data.estimate.prices.sample import fit_prices
from sorl_data.estimate.prices.summary import calibration
from sorl_data.flows.cluster import on_cluster
from sorl_data.ingest import ingest
from sorl_data.nightly.stages import build
from sorl_data.replay.scores import score_policies
from sorl_data.replay.window import Window
from sorl_data.rollout.incumbent import LoggedBidder
from sorl_data.settings.rollout import GateSettings
from sorl_data.workspace import Workspace

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.clusters import Cluster, dask_cluster

WORKERS = {"none": 0, "one": 1, "two": 2, "killed": 2}
FILES = 16
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
# A cluster's workers are running before the night starts.
WARM = "import sorl_data.flows.cluster, sorl_data.ingest, sorl_data.nightly"
SPIN = "import numpy; a = numpy.random.rand(10**6); [a.argsort() for _ in range(60)]"


def write_logs(folder: Path, rows: int, campaigns: int) -> None:
    """The day's budgets and decisions, and its impressions in `FILES` files."""
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    write_day(partial, 0, rows, campaigns)
    (whole,) = partial.glob("impressions-*")
    with whole.open("rb") as file:
        header = file.readline()
        for number in range(FILES):
            lines = file.read(whole.stat().st_size // FILES) + file.readline()
            (partial / f"impressions-{number:02d}.csv").write_bytes(header + lines)
    whole.unlink()
    partial.rename(folder)


def stages(workspace: Workspace, logs: Path) -> Iterator[tuple[str, object]]:
    """Yields each stage's name and result."""
    results = ingest(workspace, logs, table=None)
    assert all(result.status == "ingested" for result in results), results
    yield "ingest", results
    days, steps = lake_days(workspace), workspace.settings.steps_per_day
    (folder,) = build(workspace, days)
    catalog = read_catalog({days[0]: folder})
    yield "build", [folder.name, (folder / "contents.json").read_text()]
    prices = fit_prices(catalog, steps)
    yield "price model", [part.tobytes() for part in prices.curves]
    window = Window(catalog, steps, prices=prices)
    policies = {"pacer": linear_actor().over_planner(), "resolver": linear_actor()}
    equal_spend = {f"{name} at equal spend": actor for name, actor in policies.items()}
    scores = score_policies(window, days, policies | equal_spend, at_logged_spend=equal_spend)
    logged = LoggedBidder(window, days, lambda tag: True)
    against = logged.share(), [logged.compare(scores[name], GateSettings()) for name in equal_spend]
    shares = [each.select(pl.selectors.float()).rows() for each in scores.values()]
    yield "gate", [window.response, shares, against, calibration(prices, window.catalog, steps)]


def kill_during_the_build(cluster: Cluster, worker: subprocess.Popen, workspace: Workspace) -> None:
    while not any(workspace.derived_days.glob("*/auctions-*")):
        time.sleep(0.2)
    worker.kill()
    cluster.start_worker("again", WARM, core=max(os.sched_getaffinity(0)))


def run(name: str, logs: Path, scratch: Path) -> tuple[float, str]:
    """Prints each stage's cost. Returns the seconds in all, and a digest of the results."""
    cores = sorted(os.sched_getaffinity(0))[-2:][: WORKERS[name]]
    with dask_cluster(scratch / "cluster", os.environ | ONE_THREAD) as cluster:
        workers = {f"on{core}": cluster.start_worker(f"on{core}", WARM, core) for core in cores}
        cluster.wait_for_workers(*workers)
        (root := scratch / "workspace").mkdir()
        if workers:
            (root / "sorl.toml").write_text(f'[operations]\ndask_scheduler = "{cluster.address}"')
        workspace = Workspace.open(root)
        if name == "killed":
            victim = cluster, [*workers.values()][-1], workspace
            threading.Thread(target=kill_during_the_build, args=victim, daemon=True).start()

        def costs() -> list[float]:
            others = (child.cpu_times() for child in psutil.Process().children())
            return [time.monotonic(), time.process_time(), sum(t.user + t.system for t in others)]

        print(f"{name:<14}  clock   flow's CPU   cluster's CPU")
        digest, start = hashlib.sha256(), costs()
        with on_cluster(workspace):
            before = start
            for stage, result in stages(workspace, logs):
                clock, own, others = (now - then for now, then in zip(costs(), before, strict=True))
                print(f"  {stage:<12}{clock:5.1f} s{own:11.1f} s{others:14.1f} s", flush=True)
                digest.update(repr(result).encode())
                before = costs()
        assert (name == "killed") == any(worker.poll() for worker in workers.values())
    seconds, peak = before[0] - start[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    of_worker = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"  in all      {seconds:5.1f} s{peak:10,.0f} MB{of_worker:13,.0f} MB a worker")
    lake, derived = (
        sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6
        for folder in (workspace.lake, workspace.derived)
    )
    print(f"  lake {lake:,.0f} MB, derived {derived:,.0f} MB, results {digest.hexdigest()[:12]}")
    return seconds, digest.hexdigest()


def best_possible_ratio() -> float:
    """What this machine's two cores give two sorts that share nothing."""
    seconds = []
    for count in (1, 2):
        started = time.monotonic()
        for process in [subprocess.Popen([sys.executable, "-c", SPIN]) for _ in range(count)]:
            process.wait()
        seconds.append((time.monotonic() - started) / count)
    return seconds[1] / seconds[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--campaigns", type=int, default=2000)
    parser.add_argument("--runs", nargs="*", choices=WORKERS, default=["one", "two", "killed"])
    options = parser.parse_args()
    logs = options.folder.resolve() / f"{options.rows}-rows-{options.campaigns}-campaigns"
    seconds, digests = {}, set()
    # Each in a process of its own, so that its peak memory is its own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        if not logs.exists():
            pool.submit(write_logs, logs, options.rows, options.campaigns).result()
        for name in options.runs:
            with tempfile.TemporaryDirectory(dir=logs.parent) as scratch:
                seconds[name], digest = pool.submit(run, name, logs, Path(scratch)).result()
            digests.add(digest)
    if len(digests) > 1:
        sys.exit("The results differ.")
    if "one" in seconds and len(seconds) > 1:
        ratios = (f"{name} {seconds[name] / seconds['one']:.2f}" for name in seconds)
        print(f"The same results. Time over one worker's: {', '.join(ratios)}")
        print(f"Two bare sorts on this machine: {best_possible_ratio():.2f}")


if __name__ == "__main__":
    main()
