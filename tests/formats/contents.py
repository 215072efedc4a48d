"""What a stored workspace holds, as JSON. Every release must be able to run this."""

import hashlib
import json

import polars as pl

from sorl_data import impact
from sorl_data.nightly import read_nights
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.replay import replay
from sorl_data.serving import load_impact

LAKE_TABLES = {
    *("impressions", "campaigns", "flights", "decisions", "journeys"),
    *("bids", "wins", "losses", "conversions", "revisions", "ingests", "quarantine"),
}


def lake(workspace):
    """Each table's rows, and a total of each column that has anything in it."""
    present = query(workspace, "SHOW TABLES")["name"].to_pylist()
    found = {}
    for name in sorted(LAKE_TABLES.intersection(present)):
        if len(table := pl.from_arrow(query(workspace, f"FROM {name}"))):
            totals = {column.name: _total(column) for column in table if column.count()}
            found[name] = {"rows": len(table), "totals": totals}
    return found


def _total(column):
    """The sum of numbers, or a digest of anything else."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64).sum()
    cells = sorted(map(str, column.drop_nulls()))
    return hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:12]


def registry(workspace):
    stored = Registry(workspace)
    return {
        "statuses": stored.statuses(),
        "lineage": {
            policy_id: _only(stored.manifest(policy_id), "algorithm", "parent", "days")
            for policy_id in stored.statuses()
        },
        "history": [
            _only(event, "at", "event", "policy_id", "by", "reason") for event in stored.history()
        ],
        "impact_models": len(impact.models(workspace)),
    }


def nights(workspace):
    return [
        _only(vars(night), "day", "verdict", "reason", "champion", "candidate", "finished_at")
        | _only(night.details, "days", "test_ratios")
        for night in read_nights(workspace)
    ]


def impact_bid(folder):
    return load_impact(folder / "impact").decide(context={}, history=[True]).bid


def routing(workspace):
    """The id of the policy that the serving folder names for each campaign."""
    from sorl_data.serving import load_rollout

    rollout = load_rollout(f"{workspace.location}/{workspace.settings.serving.folder}")
    return {f"c{number:02}": rollout.policy_for(f"c{number:02}").policy_id for number in range(16)}


def scores(workspace):
    """What each stored policy scores on all of the workspace's logs."""
    stored = Registry(workspace)
    return {id_: replay(workspace, stored.policy(id_))["score"] for id_ in stored.statuses()}


def _only(record, *names):
    return {name: record[name] for name in names if name in record}
