import os
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from sorl_data.serving.artifact import write_artifact
from sorl_data.storage.files import make_folder
from sorl_data.storage.leftovers import clear_leftovers, find_leftovers
from sorl_data.storage.locks import Lock, build_lock, trial_lock


@pytest.mark.parametrize(
    ("folder", "lock"),
    [
        ("derived/days", build_lock(date(2026, 3, 1))),
        ("nights/2026-03-01_0/trials", trial_lock("seed-0")),
        ("nights", Lock.NIGHTLY),
        ("registry/policies", Lock.REGISTRY),
        ("lake", Lock.LAKE),
    ],
)
def test_a_staging_folder_is_cleared_once_its_writer_is_gone(workspace, folder, lock):
    staged = make_folder(workspace.root / folder / ".staging-1")
    (staged / ".staging-2").touch()
    with workspace.lock(lock), ThreadPoolExecutor() as other:
        assert other.submit(find_leftovers, workspace).result() == []
    assert find_leftovers(workspace) == [staged]
    clear_leftovers(workspace)
    assert not staged.exists()


def test_an_ingests_staged_files_are_left_over_only_with_no_writer_and_no_journal(workspace):
    staged = make_folder(workspace.lake_staging)
    with workspace.lock(Lock.LAKE), ThreadPoolExecutor() as other:
        assert other.submit(find_leftovers, workspace).result() == []
    assert find_leftovers(workspace) == [staged]
    workspace.lake_journal.touch()
    assert find_leftovers(workspace) == []


@pytest.mark.parametrize("folder", [".", "reports", "inbox/sample", "scratch"])
def test_where_no_lock_tells_only_an_old_file_is_a_leftover(workspace, folder):
    old, fresh = (make_folder(workspace.root / folder) / f".staging-{n}" for n in ("old", "new"))
    old.touch()
    fresh.touch()
    os.utime(old, (0, 0))
    assert find_leftovers(workspace) == [old]


def test_the_next_export_clears_what_a_killed_one_left(tmp_path):
    (tmp_path / ".staging-0123456789ab").touch()
    write_artifact(tmp_path, {}, {"policy.onnx": b"1"}, fixed_names=["policy.onnx"])
    assert {path.name for path in tmp_path.iterdir()} == {"manifest.json", "policy.onnx"}
