"""What a decision costs, beside a bare pass of its network: python benchmarks/serving.py EXPORT

EXPORT is a folder written by `sorl export`. Times are CPU time on one thread, the least of several
rounds that take turns, so that a busy machine slows every contender alike.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import json
import sys
import time
from datetime import date
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl

from sorl_data.bidding.features import FEATURES
from sorl_data.registry.onnx.vectors import inputs_of
from sorl_data.serving import StepStats, load

BATCH, ROUNDS, DAY = 4096, 8, date(2026, 3, 2)


def microseconds(contenders):
    """Each contender is a function, how often a round calls it, and the decisions in one call."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(ROUNDS):
        for name, (work, calls, decisions) in contenders.items():
            started = time.thread_time()
            for _ in range(calls):
                work()
            best[name] = min(best[name], (time.thread_time() - started) * 1e6 / calls / decisions)
    return best


def measure(policy, session, inputs, step, explore):
    campaign_id, budget = inputs["campaign_id"], inputs["budget"]
    stats = np.abs(inputs["history"])[:step]
    history = [StepStats(*row) for row in stats.tolist()]
    known = policy.model.campaigns
    ids = [known[row % len(known)] for row in range(BATCH)]
    budgets, histories = np.full(BATCH, budget), np.tile(stats, (BATCH, 1, 1))
    row = inputs_of(policy, campaign_id, DAY, budget, history, explore=explore)
    feed = {name: np.array([value]) for name, value in row.items()}
    state = np.zeros(len(FEATURES))
    token = policy.decide(campaign_id, DAY, budget, history[:-1]).token
    spent = sum(stats.spend for stats in history)
    short = {"step": step, "spent": spent, "last_step": history[-1], "token": token}
    linear, w1, b1, w2, b2, w3, b3 = policy.model.actor.as_network()

    def bare():
        return np.maximum(np.maximum(state @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3 + state @ linear

    took = microseconds(
        {
            "bare": (bare, 1000, 1),
            "decide": (lambda: policy.decide(campaign_id, DAY, budget, history, explore), 100, 1),
            "with a token": (
                lambda: policy.decide(campaign_id, DAY, budget, explore=explore, **short),
                100,
                1,
            ),
            "decide_many": (
                lambda: policy.decide_many(ids, DAY, budgets, histories, explore),
                1,
                BATCH,
            ),
            "from lists": (
                lambda: policy.decide_many(ids[:512], DAY, budgets[:512], [history] * 512, explore),
                1,
                512,
            ),
            "onnxruntime": (lambda: session.run(["multiplier"], feed), 10, 1),
        }
    )
    return {
        "step": step,
        "explore": explore,
        **{f"{name}, µs": value for name, value in took.items()},
        "decide / bare": took["decide"] / took["bare"],
        "decide / decide_many": took["decide"] / took["decide_many"],
    }


def main(folder):
    policy = load(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "policy.onnx", options)
    cases = json.loads((folder / "test_vectors.json").read_bytes())["cases"]
    inputs = max((case["inputs"] for case in cases), key=lambda case: case["step"])
    steps = [policy.steps_per_day * twelfths // 12 for twelfths in (1, 10)]
    rows = [
        measure(policy, session, inputs, s, explore) for explore in (True, False) for s in steps
    ]
    with pl.Config(
        float_precision=1, tbl_hide_column_data_types=True, tbl_width_chars=160, tbl_cols=-1
    ):
        print(pl.DataFrame(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
