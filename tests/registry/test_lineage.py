import hashlib
from pathlib import Path

import polars as pl

from sorl_data.registry import Registry, describe, diff
from tests.registry.policies import add_champions, add_policy, copy_of, revise_a_day


def test_sources_are_the_delivered_files_as_the_policy_saw_them(workspace, trained_workspace):
    workspace = copy_of(trained_workspace, workspace)
    sources = describe(workspace)["sources"]
    delivered = {path.name: path for path in workspace.inbox.iterdir()}
    assert {Path(source["file"]).name for source in sources} == delivered.keys()
    for source in sources:
        path = delivered[Path(source["file"]).name]
        assert source["checksum"] == hashlib.sha256(path.read_bytes()).hexdigest()
        assert source["rows_used"] == len(pl.read_parquet(path))

    late, versions = revise_a_day(workspace)
    assert describe(workspace)["sources"] == sources
    later = add_policy(workspace, trained_workspace, "later", lake_versions=versions)
    (added,) = [s for s in describe(workspace, later)["sources"] if s not in sources]
    assert (added["file"], added["rows_used"]) == (str(late), 5)


def test_a_policy_is_still_shown_without_its_lake(workspace, trained_workspace):
    a, b, _ = add_champions(workspace, trained_workspace, "a", "b", "c")
    shown = describe(workspace)
    assert (shown["ancestors"], shown["status"], shown["sources"]) == ([b, a], "champion", None)


def test_diff_lists_only_what_differs(workspace, trained_workspace):
    (a,) = add_champions(workspace, trained_workspace, "a")
    settings = Registry(workspace).manifest(a)["settings"]
    settings["learn"]["seeds"] = 9
    b = add_policy(workspace, trained_workspace, "b", settings=settings)
    changed = {row["field"]: (row["old"], row["new"]) for row in diff(workspace, a, b)}
    assert changed.keys() == {"policy_id", "status", "algorithm", "parent", "settings.learn.seeds"}
    assert changed["settings.learn.seeds"] == (1, 9)
    assert diff(workspace, b) == diff(workspace, a, b)
    assert diff(workspace, a, a) == []


def test_diff_reads_the_settings_that_an_earlier_release_recorded(workspace, trained_workspace):
    (a,) = add_champions(workspace, trained_workspace, "a")
    settings = Registry(workspace).manifest(a)["settings"]
    settings["gate"]["least_gain"] = settings["gate"].pop("min_gain")
    settings["gate"]["validation_share"] = 0.15
    settings["exploration"]["cells"] = 8
    b = add_policy(workspace, trained_workspace, "b", settings=settings)
    changed = [row for row in diff(workspace, b, a) if row["field"].startswith("settings.")]
    assert changed == [{"field": "settings.exploration.cells", "old": 8, "new": None}]


def test_the_commands(workspace, trained_workspace, sorl):
    workspace = copy_of(trained_workspace, workspace)
    champion = Registry(workspace).champion()
    failed = add_policy(workspace, trained_workspace, "failed", passed=False)
    assert "--force" in sorl("policies", "promote", "failed", code=1).stderr
    sorl("policies", "promote", "failed", "--force", "--reason", "=drill \x1b[2J")
    shown = sorl("policies", "show")
    assert "FAIL  the gain is small" in shown.stdout
    assert "impressions-2026-03-10.parquet" in shown.stdout
    assert "\x1b" not in shown.stdout
    assert not shown.stderr
    assert sorl.json("policies", "diff")[0] == {
        "field": "policy_id",
        "old": champion,
        "new": failed,
    }
    assert sorl.json("policies", "rollback")["champion"] == champion
    assert ",'=drill" in sorl("policies", "history", "-o", "csv").stdout
