"""Each fault leaves the old state or the new one, and a rerun ends as an undisturbed run."""

import errno
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import pytest
from deltalake import DeltaTable

from sorl_data import lake
from sorl_data.errors import RetryableError
from sorl_data.ingest import deliveries, ingest, ingest_inbox
from sorl_data.workspace import Workspace
from tests.ingest.logs import column, deliver, log, query, row, rows, write

pytestmark = pytest.mark.slow

KILLS = 14


def state(workspace):
    tables = ("FROM impressions", "FROM quarantine", "SELECT * EXCLUDE (ingested_at) FROM ingests")
    return [query(workspace, f"{table} ORDER BY ALL") for table in tables]


def stray_files(workspace):
    on_disk = set(workspace.lake.rglob("*.parquet"))
    for table in lake.TABLES:
        for version in range(lake.snapshot(workspace, table).version or 0):
            for files in lake.snapshot(workspace, table, version + 1).files_by_day.values():
                on_disk -= set(files)
    return on_disk


@pytest.fixture
def second_file(workspace, tmp_path):
    """Revises, repeats and adds rows, and quarantines one, on top of a first delivery."""
    deliver(workspace, log(*rows(20)))
    lines = [row(0, conversions=1), *rows(40)[10:], row(ts="2026-03-03T00:00:00Z"), "bad"]
    return write(tmp_path / "second.csv", log(*lines))


def test_kill_at_any_moment(workspace, second_file, tmp_path):
    script = Path(__file__).with_name("crashes.py")
    subprocess.run([sys.executable, script, workspace.root, second_file, str(KILLS)], check=True)
    old, new = state(workspace), state(Workspace.open(tmp_path / "undisturbed"))
    assert old != new
    half_committed = 0
    for number in range(KILLS):
        killed = Workspace.open(tmp_path / f"killed-{number}")
        half_committed += (killed.lake / "journal.json").exists()
        assert state(killed) in (old, new)
        ingest(killed, second_file)
        assert state(killed) == new
        assert not stray_files(killed)
    assert 0 < half_committed < KILLS


@contextmanager
def files_limited_to(size):
    """Makes writes fail for real, as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_fills_while_staging(workspace, second_file):
    old = state(workspace)
    with pytest.raises(RetryableError, match="could not be written"), files_limited_to(2000):
        ingest(workspace, second_file)
    assert state(workspace) == old
    assert not stray_files(workspace)
    assert ingest(workspace, second_file)[0].rows_stored == 21


def test_a_disk_that_fills_between_two_tables(workspace, second_file, monkeypatch, caplog):
    old, commit = state(workspace), DeltaTable.create_write_transaction

    def commit_until_full(table, *arguments):
        if table.metadata().name == "ingests":
            raise OSError(errno.ENOSPC, "No space left on device")
        commit(table, *arguments)

    with monkeypatch.context() as patch, pytest.raises(RetryableError, match="No space left"):
        patch.setattr(DeltaTable, "create_write_transaction", commit_until_full)
        ingest(workspace, second_file)
    assert state(workspace) == old
    ingest_inbox(workspace)
    assert "cut short" in caplog.text
    assert [len(table) for table in state(workspace)] == [41, 1, 2]


def test_a_file_that_changes_while_it_is_read_is_refused(workspace, second_file, monkeypatch):
    old, read = state(workspace), deliveries.batches_of

    def read_then_grow(plan):
        yield from read(plan)
        with second_file.open("a") as file:
            file.write(row(99))

    monkeypatch.setattr(deliveries, "batches_of", read_then_grow)
    assert "changed while" in ingest(workspace, second_file)[0].message
    assert state(workspace) == old


def test_two_writers_and_a_reader(sorl, workspace, tmp_path):
    for writer in "ab":
        for number in range(5):
            own = [row(n, campaign_id=f"{writer}{number}") for n in range(10)]
            shared = [row(n, conversions=number) for n in range(10)]
            write(tmp_path / writer / f"{number}.csv", log(*own, *shared))
    seen = set()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(sorl, "ingest", tmp_path / writer) for writer in "ab"]
        while wait(writers, timeout=0.1).not_done:
            check = "SELECT count(*) % 10, count(DISTINCT conversions) FILTER (campaign_id = '007')"
            seen |= set(query(workspace, f"{check} FROM impressions"))
        for writer in writers:
            writer.result()
    assert (0, 1) in seen
    assert seen <= {(0, 0), (0, 1)}
    assert len(column(workspace, "ts")) == 110
    assert query(workspace, "SELECT count(DISTINCT ingest_id), sum(rows_stored) FROM ingests") == [
        (10, 110)
    ]


def test_a_passing_fault_of_the_disk_lets_no_later_file_go_first(workspace, monkeypatch):
    for name, amount in (("budgets-1.csv", 100), ("budgets-2.csv", 150)):
        (workspace.inbox / name).write_text(f"day,campaign_id,budget\n2026-03-02,a,{amount}\n")
    opened = Path.open

    def failing(path, *arguments, **options):
        if path.name == "budgets-1.csv":
            raise OSError(errno.EIO, "Input/output error")
        return opened(path, *arguments, **options)

    workspace = workspace.with_settings(ingest={"settle_seconds": 0})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing)
        with pytest.raises(RetryableError, match=r"budgets-1\.csv cannot be read just now"):
            ingest_inbox(workspace)
    ingest_inbox(workspace)
    assert query(workspace, "SELECT budget FROM campaigns") == [(150,)]
