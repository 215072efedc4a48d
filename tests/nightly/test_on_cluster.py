"""Shards on two Dask workers, which share nothing but the bucket."""

import os
from pathlib import Path

import polars as pl
import pytest

from sorl_data.errors import SorlError
from sorl_data.flows.cluster import on_cluster
from sorl_data.ingest import reading_ahead
from sorl_data.nightly import run_night
from sorl_data.prices import fitting
from sorl_data.query import query
from sorl_data.replay import catalog, dealing
from sorl_data.shards import spread
from sorl_data.storage import objects
from sorl_data.upkeep import examine, move
from tests.clusters import dask_cluster
from tests.nightly.faults import Unreported
from tests.nightly.logs import copy_of, day, deliver, new_workspace, outcome, with_settings

pytest.importorskip("distributed")

# Each worker notes what it runs. The first to finish a shard of a build dies without reporting it.
WATCHED = """
import os, signal
from sorl_data.flows import parcels
from sorl_data.ingest import staging

staging.LARGE_ROWS = 100

def pack(self, result, real=parcels.Post.pack):
    print("finished", type(result).__name__, flush=True)
    if type(result).__name__ == "Shard":
        try:
            os.mkdir("killed")
        except FileExistsError:
            return real(self, result)
        os.kill(os.getpid(), signal.SIGKILL)
    return real(self, result)

parcels.Post.pack = pack
"""


def test_a_night_in_a_bucket_ends_as_in_one_process_though_a_worker_is_killed(
    new_machine, bucket, tmp_path, monkeypatch
):
    local = deliver(new_workspace(tmp_path / "local"), [day(1), day(2)])
    deliver(local, [day(3), day(4)])
    rows = pl.read_parquet(local.inbox / f"impressions-{day(1)}.parquet").height
    monkeypatch.setattr(reading_ahead, "MAX_SMALL_BYTES", 0)
    monkeypatch.setattr(dealing, "SHARD_ROWS", rows // 3)
    monkeypatch.setattr(catalog, "_BATCH_AUCTIONS", rows // 3)
    monkeypatch.setattr(fitting, "_ROWS_PER_GROUP", rows // 2)
    spare = copy_of(local, tmp_path / "spare")

    with dask_cluster(tmp_path / "cluster", os.environ) as cluster:
        workers = {name: cluster.start_worker(name, WATCHED) for name in ("one", "two")}
        expected = run_night(local, stages=Unreported)
        cluster.wait_for_workers(*workers)
        setting = f'[operations]\ndask_scheduler = "{cluster.address}"'
        move(with_settings(spare, setting), f"{bucket}/ws")
        shared = new_machine()
        with on_cluster(shared):
            night = run_night(shared, stages=Unreported)
        assert sorted(worker.poll() is None for worker in workers.values()) == [False, True]
        ran = {line for name in workers for line in cluster.log(name).splitlines()}

        on_disk = with_settings(local, setting)
        with on_cluster(on_disk):
            files = [on_disk.format_file, on_disk.root / "absent"]
            assert list(spread(Path.exists, files, "Looking")) == [True, False]
            on_disk.format_file.unlink()
            with pytest.raises(SorlError, match="does not see"):
                list(spread(Path.exists, files, "Looking"))

    assert {f"finished {kind}" for kind in ("Checked", "Shard", "list")} <= ran
    assert outcome(new_machine()) == outcome(local)
    for part in ("gate", "prices", "incumbent", "response", "test_ratios"):
        assert night.details[part] == expected.details[part]
    for table in ("impressions", "auctions", "episodes", "transitions"):
        everything = f"FROM {table} ORDER BY ALL"
        as_text = (query(each, everything).to_pylist() for each in (new_machine(), local))
        assert len(set(map(repr, as_text))) == 1, table
    assert not objects.list_objects(shared.place_of(shared.scratch))
    assert [each.finding for each in examine(new_machine()) if each.state != "ok"] == []
