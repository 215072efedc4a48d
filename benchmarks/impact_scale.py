"""Time and peak memory of `sorl impact fit` and `refresh` as the journeys grow, and serving speed.

python benchmarks/impact_scale.py [MILLIONS_OF_ROWS ...] [--rounds H]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from sorl_data.research.impact.environments import at_real_rates
from sorl_data.research.impact.simulation import as_table, simulate_journeys
from sorl_data.serving.impact import load_impact

CUSTOMERS_AT_ONCE = 10_000


def write_log(path, rows, horizon):
    rng = np.random.default_rng(0)
    world = at_real_rates(rng, horizon)
    parts = (
        as_table(
            simulate_journeys(
                world, min(CUSTOMERS_AT_ONCE, rows // horizon - first), rng, median_bid=1.5
            ),
            first,
        )
        for first in range(0, rows // horizon, CUSTOMERS_AT_ONCE)
    )
    first_part = next(parts)
    with pq.ParquetWriter(path, first_part.schema) as writer:
        writer.write_table(first_part)
        for part in parts:
            writer.write_table(part)


def measure(folder, *arguments):
    """CPU seconds and peak GB of one command."""
    command = [sys.executable, "-m", "sorl_data", "--workspace", folder / "workspace", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def serving(folder):
    measure(folder, "impact", "export", "--to", folder / "model")
    model = load_impact(folder / "model")
    rng = np.random.default_rng(0)
    contexts = rng.random((20_000, len(model.context_columns)))
    histories = [rng.random(rng.integers(model.horizon)) < 0.3 for _ in contexts]
    started = time.process_time()
    model.decide_batch(contexts, histories)
    batched = (time.process_time() - started) / len(contexts)
    started = time.process_time()
    for context, history in zip(contexts[:1000], histories, strict=False):
        model.decide(context, history)
    single = (time.process_time() - started) / 1000
    print(f"A decision: {single * 1e6:.0f} µs alone, {batched * 1e6:.0f} µs in a batch")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=float, default=[2.5, 10])
    parser.add_argument("--rounds", type=int, default=14)
    options = parser.parse_args()
    for millions in options.millions:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_log(folder / "journeys.parquet", round(millions * 1e6), options.rounds)
            measure(folder, "ingest", folder / "journeys.parquet", "--table", "journeys")
            for command in ("fit", "refresh"):
                seconds, peak = measure(folder, "impact", command)
                print(
                    f"{millions:g}M rows, {command}: {seconds:.1f} CPU s "
                    f"({seconds / millions:.1f} per million), peak {peak:.2f} GB",
                    flush=True,
                )
            serving(folder)
