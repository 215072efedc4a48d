"""Uses all that `recipes.py` adds, and prints what it finds. It runs on the changed source."""

import json
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl

import sorl_data
from sorl_data.bidding.network import linear_actor
from sorl_data.ingest import ingest_rows
from sorl_data.nightly import run_night
from sorl_data.query import query
from sorl_data.registry import Registry, export
from sorl_data.registry.onnx.vectors import inputs_of
from sorl_data.server.messages import DecisionRequest
from sorl_data.serving import Bidder, Policy, load
from sorl_data.workspace import Workspace

folder, day, campaign = Path(sys.argv[1]), date.fromisoformat(sys.argv[2]), "c02"
target = 0.04
workspace = Workspace.open(folder / "ws")
registry = Registry(workspace)

budgets = pl.read_parquet(folder / "campaigns.parquet")
own = pl.when(pl.col("campaign_id") == campaign).then(target)
budgets = budgets.with_columns(cpv_target=own)
ingest_rows(workspace, budgets, "campaigns", source="a", cursor=1)
first = run_night(workspace.with_settings(learn={"algorithm": "shift"}), day - timedelta(2))

flight = {"campaign_id": "c01", "start_day": day - timedelta(1), "end_day": day + timedelta(5)}
flight = pl.DataFrame([flight | {"budget": 4000.0, "cpv_target": 2000.0}])
ingest_rows(workspace, flight, "flights", source="a", cursor=1)
second = run_night(workspace.with_settings(learn={"algorithm": "absolute"}))

export(workspace, folder / "shift", first.candidate)
shift, learnt = load(folder / "shift"), registry.policy(second.candidate)
unshifted = Policy(replace(shift.model, actor=linear_actor()), shift.manifest)
budget = budgets.filter(campaign_id=campaign)["budget"][-1]


def multiplier(policy, **terms):
    return policy.decide(campaign, day, budget, explore=False, **terms).multiplier


def by_onnx(**terms):
    case = inputs_of(shift, campaign, day, budget, explore=False, **terms)
    inputs = {name: np.array([value]) for name, value in case.items()}
    session = onnxruntime.InferenceSession(folder / "shift" / "policy.onnx")
    return session.run(["multiplier"], inputs)[0].item()


def by_bidder(**terms):
    with Bidder(shift) as bidder:
        bidder.set_terms(campaign, budget, explore=False, **terms)
        return bidder.decision(campaign, datetime.combine(day, time(), UTC)).multiplier


request = DecisionRequest(campaign_id=campaign, day=str(day), budget=budget, cpv_target=target / 2)
limits = "SELECT campaign_id, arg_max(max_cost_per_value, day) FROM episodes GROUP BY ALL"
decision = learnt.decide(campaign, day, budget)
many = shift.decide_many([campaign], day, [budget], explore=False, cpv_target=target / 2)
found = {
    "source": sorl_data.__file__,
    "files": [[Path(each["file"]).name, each["rows_stored"]] for each in first.details["ingests"]],
    "candidates": [first.candidate, second.candidate],
    "failures": first.details["failures"] + second.details["failures"],
    "state": dict(zip(decision.features, decision.state, strict=True)),
    "replayed_limits": dict(pl.DataFrame(query(workspace, limits)).iter_rows()),
    "steering": learnt.model.profiles.steering[learnt.model.row_of("c01")],
    "unshifted": multiplier(unshifted, cpv_target=0),
    "free": multiplier(shift, cpv_target=0),
    "logged": multiplier(shift),
    "halved": {
        "decide": multiplier(shift, cpv_target=target / 2),
        "many": many.multiplier.item(),
        "http": shift.decide(**request.arguments(), explore=False).multiplier,
        "onnx": by_onnx(cpv_target=target / 2),
        "bidder": by_bidder(cpv_target=target / 2),
    },
    "stored": load(folder / "stored").decide("007", day, 1500).multiplier,
}
print(json.dumps(found))
