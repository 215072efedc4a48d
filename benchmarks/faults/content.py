"""What a workspace holds, without the times and random names that differ between two runs."""

import hashlib
import io
import json
import re
from functools import cache

import polars as pl

from sorl_data import lake
from sorl_data.lake.snapshots import stored_snapshot
from sorl_data.nightly import read_nights
from sorl_data.registry import Registry
from sorl_data.registry.publishing import serving_folder
from sorl_data.serving import load, load_rollout
from sorl_data.serving.artifact import read_artifact, read_bytes
from sorl_data.storage import objects
from sorl_data.storage.cache import fetch
from sorl_data.storage.leftovers import find_leftovers
from sorl_data.storage.locations import Url


def content(workspace):
    registry = Registry(workspace)
    fetch(workspace.derived.rglob("*.parquet"))
    found = {f"table {table}": _table(workspace, table) for table in lake.TABLES}
    # Those that `doctor` reports as left over do not count, so the rerun must clear them.
    left_over = set(find_leftovers(workspace))
    for folder in (workspace.lake, workspace.derived_days):
        files = [path for path in folder.rglob("*.parquet") if left_over.isdisjoint(path.parents)]
        found[f"number of data files in {folder.name}"] = len(files)
    for path in workspace.derived_days.glob("[!.]*/**/*.parquet"):
        found[f"build {path.relative_to(workspace.derived_days)}"] = _rows([path])
    for folder in workspace.policies.glob("[!.]*"):
        found[f"policy {folder.name}"] = _files(folder)
    for path in fetch(workspace.audits.glob("[!.]*")):
        found[f"audit {path.name}"] = _rows([path])
    for path in workspace.reviews.glob("[!.]*"):
        found[f"review {path.name}"] = json.loads(path.read_bytes()) | {"at": None}
    found["history"] = [event | {"at": None} for event in registry.history()]
    found["nights"] = {
        (night.day, night.verdict, night.champion)
        for night in read_nights(workspace)
        if night.verdict not in ("failed", "unchanged")
    }
    found["training runs"] = sorted(path.name for path in workspace.nights.glob("*/trials/[!.]*"))
    if registry.champion():
        serving = serving_folder(workspace)
        found["serving"] = served(serving)
        found["policy.onnx"] = _digest(read_bytes(serving / "policy.onnx"))
        found["serving folder"] = _names(serving)
    return found


def networks(workspace):
    """For a rollback, which goes on with the earlier profiles if it cannot store newer ones."""
    standing, bidding = Registry(workspace).standing(), load(serving_folder(workspace)).policy_id
    return {
        "champion": standing.networks_of(standing.champion),
        "bids": standing.networks_of(bidding),
    }


def served(folder):
    """What a bidder that opens the serving folder gets."""
    live = load_rollout(folder)
    return [policy.policy_id for policy in live.policies], live.canary_share, _files(folder)


def _table(workspace, table):
    by_day = stored_snapshot(workspace, table).files_by_day
    return {day: _rows(paths) for day, paths in by_day.items() if paths}


def _rows(paths):
    """How many rows there are, and a digest of them in any order."""
    return _rows_in(*(path.read_bytes() for path in fetch(paths)))


@cache
def _rows_in(*files):
    rows = pl.concat((pl.read_parquet(io.BytesIO(file)) for file in files), how="diagonal").drop(
        "ingested_at", strict=False
    )
    return rows.height, _digest(rows.hash_rows().sort().to_numpy().tobytes())


def _names(folder):
    if isinstance(folder, Url):
        names = [found.url.relative_to(folder) for found in objects.list_objects(folder)]
    else:
        names = [str(path.relative_to(folder)) for path in folder.rglob("*")]
    return sorted(re.sub(r"^sorl-\w+-", "", name) for name in names)


def _files(folder):
    return {name: _digest(stored) for name, stored in read_artifact(folder).files.items()}


def _digest(stored):
    return hashlib.sha256(stored).hexdigest()[:12]
