import shutil

import pytest

from sorl_data.records.nights import Night
from sorl_data.registry import Registry, publish
from sorl_data.upkeep import examine
from tests.registry.policies import (
    add_champions,
    copy_of,
    damage,
    revise_a_day,
    weights_of,
    with_settings,
)


def problems(workspace):
    return [finding for finding in examine(workspace) if finding.state == "problem"]


def test_a_new_and_a_trained_workspace_are_sound(workspace, trained_workspace):
    assert problems(workspace) == problems(trained_workspace) == []


@pytest.mark.parametrize(
    ("pattern", "area"),
    [
        ("lake/impressions/day=*/*.parquet", "lake"),
        ("derived/days/*/auctions-*.parquet", "derived"),
        ("registry/policies/*/weights-*", "registry"),
        ("registry/history.jsonl", "registry"),
        ("nights/*/night.json", "nights"),
        ("nights/*/plan.json", "nights"),
        ("nights/*/trials/*/actor-*", "nights"),
    ],
)
def test_one_changed_byte_is_found_and_named(workspace, trained_workspace, pattern, area):
    workspace = copy_of(trained_workspace, workspace)
    path = min(workspace.root.glob(pattern))
    damage(path)
    (found,) = problems(workspace)
    assert found.area == area
    assert str(path) in found.finding


@pytest.mark.parametrize("lost", ["lake/campaigns/_delta_log", "registry/history.jsonl"])
def test_data_without_its_log_is_a_problem(workspace, trained_workspace, lost):
    workspace = copy_of(trained_workspace, workspace)
    shutil.move(workspace.root / lost, workspace.root.parent / "lost")
    assert {found.area for found in problems(workspace)} == {lost.partition("/")[0]}


def test_a_serving_folder_that_lags_is_a_problem_until_published(workspace, trained_workspace):
    unaware = copy_of(trained_workspace, workspace)
    workspace = with_settings(unaware, '[serving]\nfolder = "live"')
    publish(workspace)
    add_champions(unaware, trained_workspace, "unpublished")
    (found,) = problems(workspace)
    assert "sorl policies publish" in found.advice
    publish(workspace)
    assert problems(workspace) == []


def test_a_rollback_killed_before_policy_onnx_is_replaced_is_found(
    workspace, trained_workspace, monkeypatch
):
    def killed(*_):
        raise KeyboardInterrupt

    workspace = copy_of(trained_workspace, workspace, '[serving]\nfolder = "live"')
    add_champions(workspace, trained_workspace, "harmful")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sorl_data.serving.artifact.rename", killed)
        Registry(workspace).rollback("it overspends")
    assert any("policy.onnx" in found.finding for found in problems(workspace))
    publish(workspace)
    assert [f for f in examine(workspace) if f.state != "ok" and f.area != "disk"] == []


def test_a_history_that_lost_its_last_promotion_is_found(workspace, trained_workspace):
    history = copy_of(trained_workspace, workspace).registry_history
    history.write_text(history.read_text().rpartition('"promoted"')[0].rpartition("\n")[0])
    (found,) = problems(workspace)
    assert "lost or incomplete" in found.finding


def test_a_history_that_lost_a_rollback_is_found(workspace, trained_workspace):
    history = copy_of(trained_workspace, workspace).registry_history
    add_champions(workspace, trained_workspace, "harmful")
    backup = history.read_text()
    restored = Registry(workspace).rollback("it overspends")["champion"]
    Night("2026-03-11", "kept", "", restored, finished_at="2999-01-01").save(workspace.nights / "3")
    assert problems(workspace) == []
    history.write_text(backup)
    (found,) = problems(workspace)
    assert restored in found.finding


@pytest.mark.parametrize("knows_its_writes", [True, False], ids=["format 2", "format 1"])
def test_a_lost_last_commit_is_found(workspace, trained_workspace, knows_its_writes):
    revise_a_day(workspace := copy_of(trained_workspace, workspace), count=10_000)
    max(workspace.lake.glob("impressions/_delta_log/*.json")).unlink()
    if not knows_its_writes:
        workspace.lake_writes.unlink()
    (found,) = problems(workspace)
    assert "has lost commits" in found.finding


@pytest.mark.parametrize(
    ("pattern", "area"),
    [
        ("lake/impressions/day=*/*.parquet", "lake"),
        ("derived/days/*/episodes.parquet", "derived"),
        ("registry/policies/*/weights-*", "registry"),
        ("registry/policies/*/manifest.json", "registry"),
    ],
)
def test_a_missing_file_is_found_and_named(workspace, trained_workspace, pattern, area):
    (path := min(copy_of(trained_workspace, workspace).root.glob(pattern))).unlink()
    (found,) = problems(workspace)
    assert found.area == area
    assert str(path.parent) in found.finding


def test_the_command_fails_on_a_problem_and_says_what_to_do(workspace, trained_workspace, sorl):
    workspace = copy_of(trained_workspace, workspace)
    damage(weights_of(workspace, Registry(workspace).champion()))
    assert "sorl policies rollback" in sorl("doctor", code=1).stdout
