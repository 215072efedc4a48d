import os
import sys
import threading
import time
from pathlib import Path

import pytest

from sorl_data.ingest import inbox, ingest_inbox
from tests.ingest.logs import BUDGETS, column, configured, log, row, rows, write

AT_ONCE = "[ingest]\nsettle_seconds = 0\n"


@pytest.fixture
def workspace(workspace):
    return configured(workspace, AT_ONCE)


def outcomes(workspace):
    return {Path(r.file).name: (r.table, r.status) for r in ingest_inbox(workspace)}


def test_each_file_finds_its_table_and_is_read_once(workspace, monkeypatch):
    files = {
        "impressions": log(row()),
        "campaigns": BUDGETS,
        "decisions": "day,campaign_id,step,policy_id,multiplier,budget\n2026-03-02,a,0,p,4,9\n",
        "journeys": "customer_id,round,bid,won,conversions,x_a\nu,1,2,no,0,1\n",
        "customers": "customer_id,x_a\nu,1\n",
    }
    for table, text in files.items():
        write(workspace.inbox / "march" / f"{table[::-1]}.csv", text)
    for name in (".hidden.csv", "a.csv.part", "b.tmp", "~$c.csv", ".sync/d.csv"):
        write(workspace.inbox / name, "half")
    assert outcomes(workspace) == {f"{table[::-1]}.csv": (table, "ingested") for table in files}
    monkeypatch.setattr(inbox, "FileDelivery", None)
    assert ingest_inbox(workspace) == []


def test_a_subfolder_names_the_table_and_a_stray_id_column_does_not(workspace):
    write(workspace.inbox / "impressions" / "a.csv", BUDGETS)
    write(workspace.inbox / "b.csv", "when,customer_id,price\n1,2,3\n")
    assert [result.status for result in ingest_inbox(workspace)] == ["refused", "refused"]


def test_whole_rows_stay_impressions_in_a_folder_named_like_a_stream(workspace):
    for number, folder in enumerate(("bids", "wins", "conversions")):
        write(workspace.inbox / folder / f"{folder}.csv", log(row(number)))
    write(workspace.inbox / "wins" / "notice.csv", "impression_id,ts,cost\nx,2026-03-02,1\n")
    assert outcomes(workspace).pop("notice.csv") == ("wins", "ingested")
    assert column(workspace, "(cost, conversions)") == [(0.25, 0)] * 3


def test_the_oldest_file_goes_first_and_a_changed_one_is_read_again(workspace):
    write(workspace.inbox / "a.csv", log(row(conversions=1)))
    os.utime(write(workspace.inbox / "z.csv", log(row())), (1e9, 1e9))
    ingest_inbox(workspace)
    assert column(workspace, "conversions") == [1]
    write(workspace.inbox / "a.csv", log(row(conversions=2), row(1)))
    assert outcomes(workspace) == {"a.csv": ("impressions", "ingested")}
    assert column(workspace, "conversions") == [2, 0]


def test_a_refused_file_fails_once_and_is_tried_again_with_a_new_mapping(workspace):
    write(workspace.inbox / "a.csv", log(row()).replace("campaign_id", "line_item"))
    assert [outcomes(workspace)["a.csv"][1] for _ in range(2)] == ["refused", "skipped"]
    write(workspace.root / "ours.toml", 'columns.campaign_id = "line_item"')
    write(workspace.inbox / "b.csv", BUDGETS)
    assert outcomes(configured(workspace, AT_ONCE + 'format = "ours.toml"')) == {
        "a.csv": ("impressions", "ingested"),
        "b.csv": ("campaigns", "ingested"),
    }


def test_a_file_meant_for_the_mapping_is_never_read_without_it(workspace):
    write(workspace.root / "ours.toml", 'columns = { cost.unit = "cpm", revenue = "sales" }')
    write(workspace.inbox / "a.csv", log(row()))
    (result,) = ingest_inbox(configured(workspace, AT_ONCE + 'format = "ours.toml"'))
    assert result.status == "refused"
    assert "sales (for revenue)" in result.message


def test_a_growing_file_waits_and_one_just_dropped_is_taken(workspace):
    patient = configured(workspace, "[ingest]\nsettle_seconds = 0.5")
    growing, done = write(workspace.inbox / "growing.csv", log()), threading.Event()
    write(workspace.inbox / "whole.csv", log(row(1)))

    def grow():
        while not done.is_set():
            with growing.open("a") as file:
                file.write(row() + "\n")
            time.sleep(0.01)

    writer = threading.Thread(target=grow)
    writer.start()
    try:
        first = outcomes(patient)
    finally:
        done.set()
        writer.join()
    assert first == {"growing.csv": (None, "waiting"), "whole.csv": ("impressions", "ingested")}
    assert outcomes(workspace) == {"growing.csv": ("impressions", "ingested")}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
def test_a_stalled_copy_waits(workspace):
    with (workspace.inbox / "a.csv").open("w") as file:
        print(log(*rows(2)), file=file, flush=True)
        assert outcomes(workspace) == {"a.csv": (None, "waiting")}
    assert outcomes(workspace) == {"a.csv": ("impressions", "ingested")}
