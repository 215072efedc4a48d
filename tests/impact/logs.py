"""Simulated journeys for the tests, and a way into the lake for them."""

import numpy as np
import pyarrow.parquet as pq

from sorl_data.ingest import ingest
from sorl_data.research.impact.environments import reference
from sorl_data.research.impact.simulation import as_table, simulate_journeys


def simulated(customers=2000, seed=0, world=None, **options):
    rng = np.random.default_rng(seed)
    return simulate_journeys(world or reference("B"), customers, rng, **options)


def simulated_table(customers=2000, seed=0, world=None, first_customer=0, **options):
    return as_table(simulated(customers, seed, world, **options), first_customer)


def deliver(workspace, content, table="journeys"):
    """Ingests an Arrow table, or CSV text."""
    folder = workspace.root.parent
    path = folder / f"delivery-{len(list(folder.iterdir()))}.parquet"
    if isinstance(content, str):
        path = path.with_suffix(".csv")
        path.write_text("\n".join(line.strip() for line in content.strip().splitlines()) + "\n")
    else:
        pq.write_table(content, path)
    (result,) = ingest(workspace, [path], table=table)
    assert result.rows_read and not result.quarantined


def estimates(curve):
    return [row["estimate"] for row in curve]


def covers(curve, truth):
    return [row["low"] <= value <= row["high"] for row, value in zip(curve, truth, strict=True)]
