"""Bids a CPU second, beside a bare multiplier × value: python benchmarks/bids.py [EXPORT]

EXPORT is a folder written by `sorl export`, of a policy that shades. Without it, tables of random
numbers stand in, of the sizes that a night makes: a look-up costs the same whatever they hold.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import sys
import time
from datetime import date
from pathlib import Path

import numpy as np
import onnxruntime

from sorl_data.registry.onnx.bids import bids_to_onnx
from sorl_data.serving import load

BATCH, ROUNDS = 20_000, 15


def bids_a_second(contenders):
    """The best of several rounds that take turns, so that a busy machine slows all alike."""
    least = dict.fromkeys(contenders, np.inf)
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            started = time.thread_time()
            work()
            least[name] = min(least[name], time.thread_time() - started)
    return {name: BATCH / seconds for name, seconds in least.items()}


def random_policy():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.serving import models

    exchanges = [f"exchange-{number}" for number in range(6)]
    return models.random_policy(shading=models.random_shading(0, exchanges, ("phone", "desktop")))


def main(policy):
    shading, random = policy.model.shading, np.random.default_rng(0)
    campaign_id, segments = shading.campaigns[0], shading.segments
    decision = policy.decide(campaign_id, date(2026, 3, 2), 1500, max_bid=1e9)
    values = np.median(shading.table_of(campaign_id).value_edges) * random.lognormal(size=BATCH)
    floors = decision.multiplier * values * random.uniform(0, 0.5, BATCH)
    types = np.where(random.random(BATCH) < 0.8, "first_price", "second_price")
    levels = np.array(segments.levels or [[]])
    columns = levels[random.integers(len(levels), size=BATCH)].T.copy()
    context = dict(zip(segments.columns, columns, strict=True))
    as_lists = {name: column.tolist() for name, column in context.items()}
    as_objects = {name: column.astype(object) for name, column in context.items()}
    type_list = types.tolist()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(bids_to_onnx(policy.policy_id, shading), options)
    feed = as_objects | {
        "campaign_id": np.full(BATCH, campaign_id, object),
        "multiplier": np.full(BATCH, decision.multiplier),
        "bid_cap": np.full(BATCH, decision.max_bid),
        "value": values,
        "floor": floors,
        "first_price": types == "first_price",
    }
    rates = bids_a_second(
        {
            "multiplier × value in numpy": lambda: decision.multiplier * values,
            "bids, values alone": lambda: policy.bids(decision, values),
            "bids, with types, floors and context": lambda: policy.bids(
                decision, values, types, floors, context
            ),
            "the same, with text as objects": lambda: policy.bids(
                decision, values, types, floors, as_objects
            ),
            "the same, with text as lists": lambda: policy.bids(
                decision, values, type_list, floors, as_lists
            ),
            "bids.onnx": lambda: session.run(["bid"], feed),
        }
    )
    print(f"{len(segments.levels)} segments in {len(context)} columns, {BATCH:,} auctions a batch")
    for name, rate in rates.items():
        print(f"{name:40}{rate / 1e6:8.1f} million a second{max(rates.values()) / rate:8.0f}×")


if __name__ == "__main__":
    chosen = load(sys.argv[1]) if sys.argv[1:] else random_policy()
    main(chosen) if chosen.model.shading else sys.exit(__doc__)
