import logging
import resource
import subprocess
import sys
from datetime import date

import pytest

from sorl_data import lake
from sorl_data.errors import RetryableError, SorlError
from sorl_data.nightly.plan import PLAN, NightPlan
from sorl_data.query import query
from sorl_data.registry import Registry, describe, diff
from sorl_data.rollout.promotion import obstacle_to
from sorl_data.upkeep import collect_garbage, examine
from tests.registry.policies import add_champions, add_policy, copy_of, damage, revise_a_day

MANY = 10_000  # Enough corrected rows for their files to be written again.


@pytest.fixture
def used(workspace, trained_workspace):
    return copy_of(trained_workspace, workspace)


def files_of(workspace, version=None):
    by_day = lake.snapshot(workspace, "impressions", version).files_by_day
    return {path for paths in by_day.values() for path in paths}


def test_only_what_no_kept_policy_points_at_goes(used, trained_workspace, sorl):
    registry = Registry(used)
    first, sources = registry.champion(), describe(used)["sources"]
    _, between = revise_a_day(used, 7.0, MANY)
    unused = add_policy(used, trained_workspace, "unused", passed=False, lake_versions=between)
    revise_a_day(used, 8.0, MANY)
    (withdrawn,) = add_champions(used, trained_workspace, "withdrawn")
    registry.rollback("bad")
    pinned = files_of(used, registry.manifest(first)["lake_versions"]["impressions"])
    orphans = files_of(used, between["impressions"]) - pinned - files_of(used)
    totals = query(used, "SELECT count(*), sum(conversions) FROM impressions")
    assert orphans
    assert pinned - files_of(used)

    assert collect_garbage(used) == []
    planned = sorl.json("gc", "--keep-days", 0, "--dry-run")
    assert all(path.exists() for path in orphans)
    gone = {garbage.path for garbage in collect_garbage(used, 0)}
    assert {str(path) for path in gone} == {row["path"] for row in planned}
    assert orphans | {registry.folder(unused)} <= gone
    assert not any(path.exists() for path in gone)

    assert unused not in registry.statuses()
    assert registry.policy(withdrawn).policy_id == withdrawn
    assert describe(used, first)["sources"] == sources
    assert query(used, "SELECT count(*), sum(conversions) FROM impressions") == totals
    assert [f for f in examine(used) if f.state != "ok" and f.area != "disk"] == []
    assert collect_garbage(used, 0) == []


def test_the_parent_of_a_policy_that_served_stays(used, trained_workspace):
    parent = add_policy(used, trained_workspace, "parent")
    Registry(used).promote(add_policy(used, trained_workspace, "child", parent=parent), "by hand")
    collect_garbage(used, 0)
    assert describe(used)["ancestors"][0] == parent


def test_old_refreshes_go_and_every_trained_policy_and_the_way_back_stay(used, trained_workspace):
    registry = Registry(used)

    def refreshed(name):
        policy_id = add_policy(used, trained_workspace, name)
        return registry.refresh(policy_id, "new profiles")["policy_id"]

    first, old, way_back = registry.champion(), refreshed("a"), refreshed("b")
    (second,) = add_champions(used, trained_workspace, "second")
    spent, champion = refreshed("c"), refreshed("d")
    assert collect_garbage(used) == []
    collect_garbage(used, 0)
    stored = {folder.name for folder in used.policies.iterdir()}
    assert stored == registry.statuses().keys() >= {first, way_back, second, champion}
    assert not stored & {old, spent}
    assert describe(used)["ancestors"][:3] == [second, way_back, first]
    assert diff(used, "champion")[0] == {"field": "policy_id", "old": second, "new": champion}
    assert [f for f in examine(used) if f.state != "ok" and f.area != "disk"] == []
    assert registry.rollback("bad")["champion"] == way_back
    with pytest.raises(SorlError, match="has served"):
        registry.remove(second, "it was trained")


def test_an_unfinished_night_keeps_the_refresh_that_it_trains_from(used, trained_workspace):
    registry = Registry(used)
    parent, _ = (
        registry.refresh(add_policy(used, trained_workspace, name), "new profiles")["policy_id"]
        for name in "ab"
    )
    plan = NightPlan.read(next(used.nights.glob(f"*/{PLAN}")).parent)
    plan.model_copy(update={"parent": parent}).save(used.nights / f"{plan.day}_unfinished")
    collect_garbage(used, 0)
    assert registry.policy(parent).policy_id == parent


def test_a_deleted_refresh_that_was_rolled_back_still_bars_its_day(used, trained_workspace):
    registry, day = Registry(used), date(2026, 4, 1)
    first = registry.champion()
    bad = registry.refresh(add_policy(used, trained_workspace, "a", day), "new")["policy_id"]
    registry.rollback("bad", to=first)
    collect_garbage(used, 0)
    assert bad not in registry.statuses()
    assert bad in obstacle_to(registry, add_policy(used, trained_workspace, "again", day))


def test_an_impact_model_keeps_its_journeys(workspace):
    from sorl_data import impact
    from tests.impact.logs import deliver, simulated_table

    deliver(workspace, simulated_table(500, seed=0))
    impact.refresh(workspace)
    seen = lake.snapshot(workspace, "journeys").files_by_day
    deliver(workspace, simulated_table(500, seed=1))
    assert lake.snapshot(workspace, "journeys").files_by_day != seen
    collect_garbage(workspace, 0)
    assert all(path.exists() for paths in seen.values() for path in paths)

    damage(next(workspace.registry.glob("impact/*/manifest.json")))
    assert [f.area for f in examine(workspace) if f.state == "problem"] == ["impact"]


@pytest.mark.parametrize("folder", ["derived/days/.staging-1", "lake/_staging"])
def test_a_killed_runs_staging_folder_is_reported_and_goes_at_once(used, folder):
    (staged := used.root / folder).mkdir()
    assert any(str(staged) in finding.finding for finding in examine(used))
    assert [garbage.path for garbage in collect_garbage(used)] == [staged]
    assert not staged.exists()


def test_it_frees_what_it_can_where_nothing_can_be_written(used, trained_workspace):
    _, between = revise_a_day(used, 7.0, MANY)
    unused = add_policy(used, trained_workspace, "unused", passed=False, lake_versions=between)
    revise_a_day(used, 8.0, MANY)
    revise_a_day(used, 9.0, MANY)  # No policy points at the files that this replaces.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    logging.disable()  # pytest captures messages in a file.
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        freed = collect_garbage(used, 0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        logging.disable(logging.NOTSET)
    assert {garbage.kind for garbage in freed} == {"training run", "replaced lake file"}
    assert not any(garbage.path.exists() for garbage in freed)
    assert unused in Registry(used).statuses()
    assert [f for f in examine(used) if f.state != "ok" and f.area != "disk"] == []


@pytest.mark.parametrize("fault", ["manifest", "history"])
def test_nothing_is_deleted_while_it_is_unclear_what_is_needed(used, fault):
    revise_a_day(used)
    if fault == "manifest":
        damage(Registry(used).folder(Registry(used).champion()) / "manifest.json")
    else:
        (used.registry / "history.jsonl").unlink()
    before = set(used.lake.rglob("*"))
    with pytest.raises(SorlError, match="Nothing was deleted"):
        collect_garbage(used, 0)
    assert set(used.lake.rglob("*")) == before


def test_it_gives_way_to_a_running_night(workspace):
    script = "import sys, filelock\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", script, workspace.root / "locks" / "nightly.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as night:
        night.stdout.readline()
        with pytest.raises(RetryableError):
            collect_garbage(workspace)
        night.communicate(b"\n")
