"""The README's path, as a new user takes it."""

import re
from datetime import date
from pathlib import Path

import pytest

from sorl_data.demo import run_demo
from sorl_data.errors import SorlError
from sorl_data.query import query
from sorl_data.serving import load
from tests.conftest import TRAINING_SEED
from tests.logs import auction, deliver

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"


def test_the_demos_policy_beats_the_logged_one_and_can_be_queried_and_served(sorl, workspace):
    brief = f"[learn]\nseed = {TRAINING_SEED}\nseeds = 1\nrounds = 1\nreplayed_days = 100"
    (workspace.root / "sorl.toml").write_text(brief)
    night = sorl.json("demo")
    assert night["candidate"].startswith("vcql")
    details = night["details"]
    assert details["test_ratios"][night["candidate"]] > details["logged_ratio"] + 0.02

    statuses = {row["policy_id"]: row["status"] for row in sorl.json("policies", "list")}
    assert [id_ for id_, status in statuses.items() if status == "champion"] == [night["champion"]]
    assert sorl.json("replay", "--policy", "champion", "--campaign", "007")["ratio"] > 0.95
    sorl("export", "--to", "exported")
    policy = load(workspace.root.parent / "exported")
    assert policy.decide("007", date(2026, 3, 16), 100.0).policy_id == night["champion"]

    sources = query(
        workspace, "SELECT source, count(policy_id) / count(*) FROM transitions GROUP BY 1"
    )
    assert sorted(tuple(row.values()) for row in sources.to_pylist()) == [
        ("logged", 1),
        ("replayed", 1),
    ]
    recipes = re.findall(r"```sql\n(.*?)```", (DOCS / "reference/sql.md").read_text(), re.DOTALL)
    assert [len(query(workspace, recipe)) for recipe in recipes] == [7, 0, 1, 12, 0]


def test_the_sample_is_never_mixed_with_real_logs(workspace):
    deliver(workspace, "impressions", [auction(1, 1, 4, 10)])
    with pytest.raises(SorlError, match="folder of its own"):
        run_demo(workspace)
