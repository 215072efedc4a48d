import signal

import pytest

from sorl_data.errors import SorlError
from sorl_data.nightly import read_nights, stages
from sorl_data.query import query
from sorl_data.registry import Registry
from tests.conftest import TRAINING_SEED
from tests.nightly.faults import fill_disk, kill, night_with, quick_night
from tests.nightly.logs import copy_of, day, deliver, outcome, with_settings
from tests.registry.policies import damage

# In the order of a night, each further on than the one before.
MOMENTS = [
    ("days/2026-03-02_[0-9a-f]+/contents.json", 1),
    ("days/2026-03-04_[0-9a-f]+/contents.json", 1),
    ("trials/safe-uscb$", 1),
    (f"trials/seed-{TRAINING_SEED}$", 1),
    ("history.jsonl", 2),
    ("history.jsonl", 2),
    ("_[0-9a-f]+/night.json", 1),
]


def finished_work(workspace):
    files = [*workspace.derived.glob("days/2*/contents.json")]
    files += workspace.nights.glob("*/trials/s*/manifest.json")
    return {path: path.stat().st_mtime_ns for path in files}


def assert_ends_as_if_undisturbed(workspace, undisturbed):
    done = finished_work(workspace)
    night, (expected,) = quick_night(workspace), read_nights(undisturbed)
    assert outcome(workspace) == outcome(undisturbed)
    assert (night.verdict, night.reason) == (expected.verdict, expected.reason)
    assert done.items() <= finished_work(workspace).items()


def test_a_night_killed_again_and_again_resumes(ingested, undisturbed, tmp_path):
    workspace = copy_of(ingested, tmp_path / "ws")
    for count, moment in enumerate(MOMENTS, 1):
        assert night_with(kill, workspace, *moment) == (-signal.SIGKILL, None)
        assert ["did not finish" in n.reason for n in read_nights(workspace)] == [True] * count
        assert outcome(workspace) == outcome(undisturbed)[: len(outcome(workspace))]
        if champion := Registry(workspace).champion():
            assert Registry(workspace).policy(champion).policy_id == champion
    assert_ends_as_if_undisturbed(workspace, undisturbed)


def test_a_full_disk_is_named_and_loses_nothing(ingested, undisturbed, tmp_path):
    workspace = copy_of(ingested, tmp_path / "ws")
    for pattern in ("days/.*contents", "trials/safe-pacer$", "history.jsonl"):
        code, error = night_with(fill_disk, workspace, pattern)
        assert code == 1
        assert "File too large" in error
        assert read_nights(workspace)[-1].verdict == "failed"
        assert not list(workspace.root.rglob(".staging-*"))
    assert_ends_as_if_undisturbed(workspace, undisturbed)


def test_damaged_derived_files_and_trials_are_made_again(ingested, undisturbed, tmp_path, caplog):
    def stopped(workspace, plan):
        raise SorlError("stopped")

    workspace = copy_of(ingested, tmp_path / "ws")
    with pytest.raises(SorlError, match="stopped"):
        quick_night(workspace, gate=stopped)
    damage(next(workspace.derived.glob("days/2026-03-05_*/auctions-*.parquet")))
    next(workspace.derived.glob("days/2026-03-01_*/episodes.parquet")).write_bytes(b"")
    damage(next(workspace.nights.glob(f"*/trials/seed-{TRAINING_SEED + 1}/actor*.npz")))
    quick_night(workspace)
    assert outcome(workspace) == outcome(undisturbed)
    assert caplog.text.count("is damaged, and is being") == 3


def test_a_night_keeps_the_days_that_a_query_built(ingested, undisturbed, tmp_path):
    workspace = copy_of(ingested, tmp_path / "ws")
    days = query(workspace, "SELECT DISTINCT day FROM episodes")
    assert len(finished_work(workspace)) == len(days)
    assert_ends_as_if_undisturbed(workspace, undisturbed)


def test_a_derived_file_damaged_during_the_night_is_named(ingested, undisturbed, tmp_path):
    def damaging(workspace, plan, real=stages.gate):
        next(workspace.derived.glob("days/2026-03-05_*/auctions-*.parquet")).write_text("")
        return real(workspace, plan)

    workspace = copy_of(ingested, tmp_path / "ws")
    with pytest.raises(SorlError, match="derived data of 2026-03-05 is damaged"):
        quick_night(workspace, gate=damaging)
    quick_night(workspace)
    assert outcome(workspace) == outcome(undisturbed)


def test_a_damaged_lake_file_stops_the_night_until_restored_or_skipped(trained, heard):
    stages.ingest_inbox(deliver(trained, [day(6)]))
    (file,) = trained.lake.glob("impressions/day=2026-03-06/*.parquet")
    before = outcome(trained)
    damage(file)
    with pytest.raises(SorlError, match=f"{file.name} is damaged"):
        quick_night(trained)
    assert (outcome(trained), [event["event"] for event in heard]) == (before, ["failed"])

    skipping = with_settings(trained, "[health]\nskip_days = [2026-03-06]")
    assert "says to skip it" in quick_night(skipping).reason
    damage(file)
    assert quick_night(trained).details["days"]["test"] == ["2026-03-06"]
