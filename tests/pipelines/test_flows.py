"""These share one `sorl schedule` and its server. The last test stops it."""

import errno
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import httpx
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from sorl_data.datasets import catalog, sharding
from sorl_data.errors import RetryableError, SorlError
from sorl_data.estimate.prices import fitting
from sorl_data.flows import PartlyFailedError, run_flow
from sorl_data.flows.cluster import on_cluster
from sorl_data.ingest import batching
from sorl_data.lake.writing import staging
from sorl_data.nightly import read_nights, stages
from sorl_data.nightly.health.days import today
from sorl_data.query import query
from sorl_data.serving import load
from sorl_data.storage import objects
from sorl_data.support.resources import resource
from sorl_data.support.shards import spread
from sorl_data.upkeep import examine, move
from tests.clusters import dask_cluster
from tests.nightly.faults import quick_night
from tests.nightly.logs import copy_of, day, deliver, new_workspace, outcome, with_settings
from tests.pipelines.conftest import ENVIRONMENT, wait_for

pytestmark = pytest.mark.slow

# A worker that is killed from outside may have finished by then. So the first to build a shard
# dies before it reports that, and the first to train dies as it starts. Each says what it has run.
WATCHED = """
import os, signal
from contextlib import suppress
from sorl_data.flows import transport
from sorl_data.lake.writing import staging
from sorl_data.nightly import stages

def die_if_first(task):
    with suppress(FileExistsError):
        os.mkdir(f"killed at {task}")
        os.kill(os.getpid(), signal.SIGKILL)

def pack(self, result, real=transport.Transport.pack):
    print("finished", type(result).__name__, flush=True)
    if type(result).__name__ == "Built":
        die_if_first("build")
    return real(self, result)

def train(*arguments, real=stages.train):
    die_if_first("train")
    return real(*arguments)

transport.Transport.pack, stages.train, staging.LARGE_ROWS = pack, train, 100
"""


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """A flow that runs in this process sets Prefect's defaults in the environment."""
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (RetryableError("another writer"), 2),
        (SorlError("bad input"), 1),
        (RetryableError(f"The lake could not be written: {os.strerror(errno.ENOSPC)}"), 1),
    ],
    ids=["passing", "bad input", "full disk"],
)
def test_only_a_passing_fault_is_retried(shared_server, workspace, monkeypatch, error, attempts):
    calls = []

    def fail_once(_workspace):
        calls.append(None)
        if len(calls) == 1:
            raise error
        return []

    monkeypatch.setattr(stages, "ingest_inbox", fail_once)
    if attempts == 1:
        with pytest.raises(SorlError, match=str(error)):
            run_flow("ingest", workspace)
    else:
        assert run_flow("ingest", workspace) == []
    assert len(calls) == attempts


def test_the_flows_one_by_one(shared_server, tmp_path):
    workspace = deliver(new_workspace(tmp_path / "ws"), [day(n) for n in range(1, 5)])
    assert [result["status"] for result in run_flow("ingest", workspace)] == ["ingested"] * 2
    run_flow("build", workspace)
    assert len(list(workspace.derived.glob("days/2026*"))) == 4

    deliver(workspace, [day(5)])
    workspace.reports.write_text("in the way")
    with pytest.raises(PartlyFailedError, match="The report failed") as failure:
        run_flow("train", workspace)
    night = failure.value.result
    assert (night["day"], night["verdict"]) == ("2026-03-04", "promoted")
    assert run_flow("export", workspace, to=str(tmp_path / "out")) == night["champion"]
    assert load(tmp_path / "out").policy_id == night["champion"]


def test_workers_that_share_only_a_bucket_give_the_local_result_though_two_are_killed(
    shared_server, new_machine, bucket, tmp_path, monkeypatch
):
    pytest.importorskip("prefect_dask")
    local = deliver(new_workspace(tmp_path / "local"), [day(n) for n in range(1, 5)])
    whole = pl.read_parquet(file := local.inbox / f"impressions-{day(1)}.parquet")
    whole.filter(pl.col("ts").dt.hour() < 12).write_parquet(file)
    whole.filter(pl.col("ts").dt.hour() >= 12).write_parquet(file.with_stem("impressions-more"))
    spare, rows = copy_of(local, tmp_path / "spare"), len(whole) // 4
    monkeypatch.setattr(staging, "LARGE_ROWS", 100)
    monkeypatch.setattr(batching, "MAX_SMALL_BYTES", 0)
    monkeypatch.setattr(sharding, "SHARD_ROWS", rows * 2 // 5)
    monkeypatch.setattr(catalog, "_BATCH_AUCTIONS", rows * 2 // 3)
    monkeypatch.setattr(fitting, "_ROWS_PER_GROUP", rows)
    reach = {name: os.environ[name] for name in os.environ if name.startswith(("AWS_", "NO_PROXY"))}
    reach["PREFECT_API_URL"] = os.environ["PREFECT_API_URL"]
    reach["PREFECT_HOME"] = str(tmp_path / "prefect")

    with dask_cluster(tmp_path / "cluster", ENVIRONMENT | reach) as cluster:
        workers = {name: cluster.start_worker(name, WATCHED) for name in ("one", "two", "three")}
        expected = quick_night(local)
        cluster.wait_for_workers(*workers)
        setting = f'[operations]\ndask_scheduler = "{cluster.address}"'
        move(with_settings(spare, setting), f"{bucket}/ws")
        run_flow("nightly", new_machine())
        (survivor,) = [name for name, worker in workers.items() if worker.poll() is None]

        unseen = with_settings(new_workspace(tmp_path / "unseen"), setting)
        with on_cluster(unseen):
            files = [unseen.format_file, unseen.root / "absent"]
            assert list(spread(Path.exists, files, "Looking")) == [True, False]
            unseen.format_file.unlink()
            with pytest.raises(SorlError, match="does not see"):
                list(spread(Path.exists, files, "Looking"))

    assert "Training pacer" in cluster.log(survivor)
    ran = {line for name in workers for line in cluster.log(name).splitlines()}
    assert {f"finished {kind}" for kind in ("Checked", "Built", "DataFrame", "list", "dict")} <= ran
    shared = new_machine()
    assert outcome(shared) == outcome(local)
    for part in ("gate", "prices", "incumbent", "response", "test_ratios"):
        assert read_nights(shared)[-1].details[part] == expected.details[part]
    for table in ("impressions", "auctions", "episodes", "transitions"):
        # The inbox is taken oldest first, and moving it has given its files new ages.
        everything = f"SELECT COLUMNS(lambda name: name != 'ingest_id') FROM {table} ORDER BY ALL"
        ours, theirs = (query(each, everything) for each in (shared, local))
        assert_frame_equal(pl.DataFrame(ours), pl.DataFrame(theirs), check_exact=True)
    assert not objects.list_objects(shared.place_of(shared.scratch))
    assert [each.finding for each in examine(shared) if each.state != "ok"] == []


def test_prefect_yaml_deploys_to_a_work_pool(shared_server, tmp_path):
    pool = {"name": "pool", "type": "process"}
    httpx.post(f"{shared_server.address}/api/work_pools/", json=pool, timeout=60).raise_for_status()
    settings = {"SORL_WORKSPACE": str(tmp_path / "ws"), "SORL_WORK_POOL": "pool"}
    settings |= {"PREFECT_API_URL": os.environ["PREFECT_API_URL"], "PREFECT_HOME": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"],
        cwd=resource(""),
        env=ENVIRONMENT | settings,
        check=True,
    )
    deployed = {each["name"]: each for each in shared_server.read("deployments")}
    assert deployed["backfill"]["work_pool_name"] == "pool"
    assert deployed["nightly"]["parameters"] == {
        "workspace": str(tmp_path / "ws"),
        "scheduled": True,
    }
    assert deployed["nightly"]["schedules"][0]["schedule"]["cron"] == "0 3 * * *"


def test_a_scheduled_run_finishes_and_the_schedule_stops_cleanly(schedule, sorl):
    workspace = schedule.workspace

    def finished():
        time.sleep(1)
        ended = {"any_": ["COMPLETED", "FAILED", "CRASHED"]}
        runs = schedule.read("flow_runs", flow_runs={"state": {"type": ended}})
        return [run for run in runs if run["auto_scheduled"]]

    run = min(wait_for(finished), key=lambda run: run["start_time"])
    assert run["state_type"] == "COMPLETED", schedule.log.read_text()
    night = read_nights(workspace)[0]
    # Midnight may have passed since the run.
    assert night.day in [str(today(workspace.settings) - timedelta(ago)) for ago in (1, 2)]
    assert night.verdict == "promoted"
    (verdict,) = schedule.read("artifacts", artifacts={"flow_run_id": {"any_": [run["id"]]}})
    assert verdict["data"].startswith(f"# {night.day}: promoted")
    assert "Training pacer" in schedule.log.read_text()
    assert "<html" in httpx.get(schedule.address, timeout=60).text
    assert "Another `sorl schedule`" in sorl("-w", workspace.root, "schedule", code=1).stderr

    schedule.process.send_signal(signal.SIGINT)
    assert schedule.process.wait(90) == 0
    assert "Traceback" not in schedule.log.read_text()
    with pytest.raises(httpx.ConnectError):
        httpx.get(schedule.address)
