"""Registries for the tests, filled with copies of one trained model."""

import shutil
from datetime import date

import polars as pl

from sorl_data.datasets.builder import input_snapshots
from sorl_data.ingest import ingest
from sorl_data.registry import Registry
from tests.nightly.logs import with_settings


def copy_of(trained, workspace, settings=""):
    """Fills `workspace` from the trained one, with `settings` added to its sorl.toml."""
    shutil.copytree(trained.root, workspace.root, dirs_exist_ok=True)
    return with_settings(workspace, settings)


def add_policy(workspace, trained, name, day=date(2026, 3, 10), passed=True, model=None, **about):
    """Registers a candidate that met the champion at the gate, and returns its id."""
    source, registry = Registry(trained).policy("latest"), Registry(workspace)
    inherited = ("seed", "days", "lake_versions", "settings", "response", "safety", "test_ratio")
    check = {"name": "gain", "passed": passed, "finding": "the gain is small"}
    facts = {key: source.manifest[key] for key in (*inherited, "validation_share")} | {
        "parent": registry.champion(),
        "gate": source.manifest["gate"] | {"passed": passed, "checks": [check]},
    }
    return registry.register(model or source.model, name, day, facts | about)


def add_champions(workspace, trained, *names):
    ids = []
    for name in names:
        ids.append(add_policy(workspace, trained, name))
        Registry(workspace).promote(ids[-1], "it passed")
    return ids


def damage(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


def weights_of(workspace, policy_id):
    return next(Registry(workspace).folder(policy_id).glob("weights-*"))


def revise_a_day(workspace, conversions=7.0, count=5):
    """Delivers some rows again, changed. Returns the file, and the lake's versions after it."""
    late = workspace.root.parent / f"late-{conversions}.parquet"
    rows = pl.read_parquet(workspace.inbox / "impressions-2026-03-05.parquet").filter("won")
    rows.head(count).with_columns(conversions=conversions).write_parquet(late)
    ingest(workspace, [late])
    return late, {table: each.version for table, each in input_snapshots(workspace).items()}
