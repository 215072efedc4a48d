"""Commits and leases in a bucket. Each `new_machine()` shares only the bucket with the others."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sorl_data.errors import LockHeldError, RetryableError, SorlError
from sorl_data.storage import commit_log, heartbeats, objects
from sorl_data.storage.bucket import LeaseLostError
from sorl_data.storage.cache import Cache, LostFileError, fetched, is_placeholder
from sorl_data.storage.files import delete, write_atomically
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

BULK = os.urandom(5000)


def put(workspace, name, content="1"):
    write_atomically(workspace.root / name, content)


def got(workspace, name):
    path = workspace.root / name
    return fetched(path).read_bytes() if path.exists() else None


def expire_leases(workspace):
    """As if its process had been frozen for longer than a lease lasts."""
    workspace.bucket._heartbeat.stop()


def stored_files(workspace):
    return [found.url for found in objects.list_objects(workspace.bucket.url / "_store/files")]


@pytest.fixture
def intercept(monkeypatch):
    """Puts `instead(send)` in the place of the next `times` requests with this verb and key."""
    real = objects.request

    def install(verb, part, instead, times=1):
        left = [times]

        def request(its_verb, url, send):
            if its_verb == verb and part in url.key and left[0]:
                left[0] -= 1
                return instead(lambda: real(its_verb, url, send))
            return real(its_verb, url, send)

        monkeypatch.setattr(objects, "request", request)

    return install


def no_answer(_send):
    raise RetryableError("no answer")


def test_a_lock_commits_on_exit_and_large_files_come_only_when_fetched(new_machine):
    writer, reader = new_machine(), new_machine()
    with writer.lock(Lock.LAKE):
        put(writer, "derived/days/a/rows.parquet", BULK)
        put(writer, "derived/days/a/about.json")
        put(writer, "derived/days/.staging-1/half.json")
        put(writer, "scratch/spill.json")
        assert got(new_machine(), "derived/days/a/about.json") is None
    reader.refresh()
    rows = reader.derived_days / "a/rows.parquet"
    assert is_placeholder(rows)
    assert rows.stat().st_size == len(BULK)
    assert sorted(reader.bucket.state.files) == [
        "derived/days/a/about.json",
        "derived/days/a/rows.parquet",
    ]
    assert fetched(rows).read_bytes() == BULK

    entries = reader.bucket.state.number
    reader.commit()
    assert reader.bucket.state.number == entries, "fetching is no change"
    delete(rows.parent)
    reader.commit()
    writer.refresh()
    assert not (writer.derived_days / "a").exists()
    assert stored_files(writer) == []


def test_a_held_lock_shuts_out_other_machines_and_no_other_lock(new_machine):
    first, second = new_machine(), new_machine()
    with first.lock(Lock.NIGHTLY):
        assert not second.is_free(Lock.NIGHTLY)
        with pytest.raises(LockHeldError, match=r"nightly lock of s3://"), ExitStack() as stack:
            stack.enter_context(second.lock(Lock.NIGHTLY, wait_seconds=0))
        with second.lock(Lock.REGISTRY):
            put(second, "registry/history.jsonl")
        put(first, "nights/a.json")
    assert second.is_free(Lock.NIGHTLY)
    assert got(second, "nights/a.json") == got(first, "registry/history.jsonl") == b"1"


def test_machines_that_count_together_lose_no_step(new_machine):
    def count(workspace):
        for _ in range(3):
            with workspace.lock(Lock.REGISTRY):
                put(
                    workspace,
                    "registry/n.json",
                    str(int(got(workspace, "registry/n.json") or 0) + 1),
                )

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, [new_machine() for _ in range(3)]))
    assert got(new_machine(), "registry/n.json") == b"9"


def test_a_lease_lasts_while_its_holder_beats_and_then_expires(new_machine, monkeypatch):
    monkeypatch.setattr(heartbeats, "LEASE_SECONDS", 4)
    first, second = new_machine(), new_machine()
    with pytest.raises(LeaseLostError), first.lock(Lock.NIGHTLY):
        time.sleep(5)
        assert not second.is_free(Lock.NIGHTLY)
        first.bucket._heartbeat._stopped.set()  # As if the process were frozen.
        with second.lock(Lock.NIGHTLY, wait_seconds=30):
            pass


def test_a_job_that_wakes_between_its_check_and_its_write_commits_nothing(new_machine, intercept):
    sleeper, heir = new_machine(), new_machine()

    def take_over_first(send):
        expire_leases(sleeper)
        with heir.lock(Lock.NIGHTLY):
            put(heir, "nights/winner.json", "heir")
        return send()

    with pytest.raises(LeaseLostError), sleeper.lock(Lock.NIGHTLY):
        put(sleeper, "registry/history.jsonl")
        intercept("create", "_store/log", take_over_first)
        with pytest.raises(LeaseLostError, match="took over its nightly lock"):
            sleeper.commit()
        with pytest.raises(LeaseLostError), sleeper.lock(Lock.REGISTRY):
            pytest.fail("a job without its lease was given another lock")
        put(sleeper, "nights/winner.json", "sleeper")
    with sleeper.lock(Lock.NIGHTLY):
        pass
    assert list(new_machine().bucket.state.files) == ["nights/winner.json"]
    assert got(sleeper, "nights/winner.json") == b"heir"


def test_a_worker_commits_only_while_the_night_that_sent_it_lasts(new_machine):
    night = new_machine()
    with night.lock(Lock.NIGHTLY):
        put(night, "nights/plan.json")
        assert Workspace.open(night.for_workers()).root == night.root
        worker = new_machine(night.for_workers())
        assert worker.location == night.location
        with worker.lock("build-1"):
            put(worker, "derived/1.json", got(worker, "nights/plan.json"))
    with pytest.raises(LeaseLostError), worker.lock("build-2"):
        put(worker, "derived/2.json")
    assert [path.name for path in new_machine().derived.iterdir()] == ["1.json"]


def test_of_work_that_is_done_twice_the_first_commit_stands(new_machine):
    slow, quick = new_machine(), new_machine()
    with slow.lock("build-1"):
        put(slow, "derived/1.parquet", BULK[::-1])
        with quick.lock("build-1"):
            put(quick, "derived/1.parquet", BULK)
    assert got(slow, "derived/1.parquet") == got(new_machine(), "derived/1.parquet") == BULK


def test_a_commit_whose_answer_was_lost_is_made_once(new_machine, intercept):
    workspace = new_machine()
    put(workspace, "registry/a.json")
    intercept("create", "_store/log", lambda send: no_answer(send()))
    workspace.commit()
    assert new_machine().bucket.state.number == 1


def test_a_commit_that_fails_is_undone_and_frees_its_lock(new_machine, intercept):
    workspace = new_machine()
    with pytest.raises(RetryableError), workspace.lock(Lock.REGISTRY):
        put(workspace, "registry/a.json")
        intercept("create", "_store/log", no_answer, times=4)
    with new_machine().lock(Lock.REGISTRY, wait_seconds=0):
        pass
    workspace.commit()
    assert got(workspace, "registry/a.json") is got(new_machine(), "registry/a.json") is None


def test_a_refresh_that_fails_half_way_is_finished_by_the_next(new_machine, intercept):
    reader, writer, history = new_machine(), new_machine(), "event\n" * 200_000
    put(writer, "registry/history.jsonl", history)
    writer.commit()
    intercept("read", "_store/files", no_answer)
    with pytest.raises(RetryableError):
        reader.refresh()
    with reader.lock(Lock.REGISTRY):
        assert reader.registry_history.read_text() == history


def test_the_next_commit_makes_the_plain_copies_that_one_could_not(new_machine, intercept):
    first = new_machine()
    put(first, "reports/latest.html", BULK)
    intercept("write", "reports/", no_answer)
    first.commit()
    assert objects.stat(first.place_of(first.latest_report)) is None
    with new_machine().lock(Lock.REGISTRY):
        pass
    assert objects.read(first.place_of(first.latest_report)) == BULK


def test_opening_reads_the_checkpoint_and_not_the_whole_log(new_machine, intercept, monkeypatch):
    monkeypatch.setattr(commit_log, "_CHECKPOINT_EVERY", 3)
    writer, read = new_machine(), []
    for number in range(7):
        put(writer, f"nights/{number}.json")
        writer.commit()
    intercept("read", "_store/log", lambda send: read.append(1) or send(), times=99)
    assert (len(list(new_machine().nights.iterdir())), len(read)) == (7, 1)

    objects.write(writer.bucket.url / "_store/checkpoint.json.gz", b"damaged")
    assert len(list(new_machine().nights.iterdir())) == 7
    objects.delete(writer.bucket.url / "_store/log/000000000002.json.gz")
    with pytest.raises(SorlError, match=r"000000000002\.json\.gz is missing"):
        new_machine()


def test_a_damaged_or_missing_object_is_named_by_its_url(new_machine):
    writer = new_machine()
    put(writer, "derived/a.parquet", BULK)
    writer.commit()
    (url,) = stored_files(writer)
    objects.write(url, BULK[::-1])
    with pytest.raises(LostFileError, match=r"^s3://.*/ws/derived/a\.parquet is damaged"):
        got(new_machine(), "derived/a.parquet")
    objects.delete(url)
    with pytest.raises(LostFileError, match="is missing"):
        got(new_machine(), "derived/a.parquet")


def test_what_a_cleaner_deletes_from_the_cache_is_not_deleted_from_the_bucket(new_machine):
    workspace = new_machine()
    with workspace.lock(Lock.LAKE):
        put(workspace, "lake/wins/a.parquet", BULK)
    with pytest.raises(RetryableError, match="has deleted lake/wins"), workspace.lock(Lock.LAKE):
        shutil.rmtree(workspace.root.parent)
        put(workspace, "lake/wins/b.parquet", BULK)
    shutil.rmtree(workspace.lake)
    with workspace.lock(Lock.LAKE):
        assert got(workspace, "lake/wins/a.parquet") == BULK
    assert list(new_machine().bucket.state.files) == ["lake/wins/a.parquet"]


def test_a_killed_process_s_cache_is_cleared_and_a_live_one_s_is_not(new_machine):
    live = new_machine()
    killed = Cache(live.bucket.url)
    killed._in_use.close()
    Cache(live.bucket.url).close()
    assert (live.root.exists(), killed.root.exists()) == (True, False)


def test_a_plain_copy_is_refused_in_both_directions(new_machine, workspace):
    url = new_machine().bucket.url
    objects.write(url / "workspace.json", workspace.format_file)
    with pytest.raises(SorlError, match="sorl move"):
        new_machine()
    (workspace.root / "_store").mkdir()
    with pytest.raises(SorlError, match="sorl move"):
        Workspace.open(workspace.root)
