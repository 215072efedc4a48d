"""The architecture page is true: its packages are the tree's, and its recipes work."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

from sorl_data.ingest import ingest_rows
from sorl_data.serving import load
from sorl_data.serving.artifact import write_artifact
from tests.conftest import small_market
from tests.docs.pages import ROOT
from tests.docs.recipes import RECIPES, Recipe, table_under
from tests.nightly.logs import TINY, day, new_workspace
from tests.serving.models import random_model

LAST_DAY = day(7)


def test_the_packages_are_listed_in_the_order_of_their_imports():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = [set(layer.split(" | ")) for layer in contracts["contracts"][0]["layers"]]
    listed = [set(re.findall(r"\w+", names)) for names, _ in table_under("The packages")]
    assert [{"__main__"}, *listed] == layers


def follow_every_recipe(source):
    # Numba's cache comes too, but no file that a test in another process may be writing.
    passing = shutil.ignore_patterns("*.pyc*", "*.tmp*")
    for folder in ("sorl_data", "schemas", "sql"):
        shutil.copytree(ROOT / folder, source / folder, ignore=passing)
    rows = dict(table_under("Where a change goes"))
    assert rows.keys() == RECIPES.keys()
    for name, instructions in rows.items():
        RECIPES[name](recipe := Recipe(source, instructions))
        assert recipe.changed == set(recipe.files), f"{name} needs fewer files than the page names"


def test_the_recipes_fit_the_files_that_they_name(tmp_path):
    follow_every_recipe(tmp_path)


def store_as_today(folder):
    """A lake and a policy from before the changes, and the logs that only they let in."""
    workspace = new_workspace(folder / "ws", TINY.replace("seeds = 2", "seeds = 1"))
    market = small_market()
    days = [market.run_day(day(number), market.even_pacer()) for number in range(1, 8)]
    pl.concat(each.campaigns for each in days).write_parquet(folder / "campaigns.parquet")
    days[0].impressions.write_ipc_stream(workspace.inbox / "first.arrows")
    ingest_rows(workspace, [each.impressions for each in days[1:]], source="logs", cursor=1)
    flight = {"campaign_id": "c04", "start_day": day(1), "end_day": day(9), "budget": 50_000}
    ingest_rows(workspace, pl.DataFrame([flight]), "flights", source="logs", cursor=1)
    manifest, files = random_model().to_artifact()
    write_artifact(folder / "stored", manifest | {"policy_id": "stored"}, files)
    return len(days[0].impressions)


@pytest.mark.slow
def test_what_the_recipes_add_is_trained_stored_and_served(tmp_path):
    follow_every_recipe(source := tmp_path / "source")
    rows_in_new_format = store_as_today(tmp_path)
    script = Path(__file__).with_name("with_recipes.py")
    run = subprocess.run(
        [sys.executable, "-P", script, tmp_path, str(LAST_DAY)],
        env=os.environ | {"PYTHONPATH": str(source)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    found = json.loads(run.stdout)
    assert Path(found["source"]).is_relative_to(source)
    assert found["failures"] == []

    assert found["files"] == [["first.arrows", rows_in_new_format]]
    assert [name.split("-")[0] for name in found["candidates"]] == ["shift", "absolute"]
    assert found["state"]["half_time_left"] == 0.5
    # The new kind of policy adds its own 0.0625 to the new field's 0.125.
    assert found["free"] / found["unshifted"] == pytest.approx(math.exp(0.1875))

    assert found["replayed_limits"] == {"c01": 2000, "c02": 0.04, "c03": None, "c04": None}
    assert found["steering"] == 1
    halved = found["halved"]
    assert halved["decide"] < found["logged"] < found["free"]
    assert halved == pytest.approx(dict.fromkeys(halved, halved["decide"]))

    before = load(tmp_path / "stored").decide("007", LAST_DAY, 1500)
    assert found["stored"] == pytest.approx(before.multiplier)
