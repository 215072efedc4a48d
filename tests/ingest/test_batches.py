"""Many small deliveries: batches, compaction, revisions, and sources that are not files."""

import random
from datetime import date
from threading import current_thread, main_thread

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.ingest import (
    batching,
    ingest,
    ingest_rows,
    last_cursor,
)
from sorl_data.lake.writing import editing, staging
from sorl_data.upkeep import collect_garbage
from sorl_data.workspace import Workspace
from tests.ingest.logs import HEADER, column, deliver, log, query, row, rows, write

DAY = date(2026, 3, 2)


def files(workspace, table="impressions"):
    return lake.snapshot(workspace, table).files_by_day.get(DAY, [])


def frame(*lines):
    return pl.read_csv(log(*lines).encode(), schema_overrides={"campaign_id": pl.String})


def test_a_batch_ends_as_its_files_would_one_by_one(tmp_path, monkeypatch):
    draw = random.Random(0)
    for number in range(6):
        lines = [
            row(
                n := draw.randrange(6),
                impression_id=draw.choice([f"i{n}", ""]),
                conversions=draw.randrange(2),
            )
            for _ in range(20)
        ]
        write(tmp_path / f"logs/{number}.csv", log(*lines, *[row(9, bid=-1), "bad"][: number % 3]))
    write(tmp_path / "logs/6.csv", (tmp_path / "logs/0.csv").read_text())
    ends = []
    for size in (100, 1):
        monkeypatch.setattr(batching, "MAX_DELIVERIES_PER_BATCH", size)
        workspace = Workspace.open(tmp_path / f"workspace-{size}")
        results = ingest(workspace, tmp_path / "logs")
        tables = (
            "FROM impressions",
            "FROM quarantine",
            "SELECT * EXCLUDE ingested_at FROM ingests",
        )
        ends.append([results, *(query(workspace, f"{table} ORDER BY ALL") for table in tables)])
        assert lake.snapshot(workspace, "ingests").version == (1 if size > 1 else 4)
    assert ends[0] == ends[1]
    assert [result.status for result in results] == ["ingested", "ingested", "refused"] * 2 + [
        "unchanged"
    ]


@pytest.mark.parametrize("large_rows", [5, 1000], ids=["own files", "shared files"])
def test_files_checked_side_by_side_end_as_they_would_one_by_one(tmp_path, monkeypatch, large_rows):
    contents = [
        log(*rows(12), row(ts="2026-03-03T00:00:00Z"), row(40, bid=-1)),
        f"{HEADER},x_Geo\n" + "".join(f"{row(n, conversions=1)},de\n" for n in range(8, 17)),
        log(*rows(6), *["bad"] * 6),
        f"{HEADER},x_geo\n" + "".join(f"{row(n)},7\n" for n in range(15, 26)),
        log(*rows(5), row(30, impression_id="i1")),
        "day,campaign_id,budget\n" + "".join(f"2026-03-0{n},007,{n}\n" for n in range(1, 8)),
    ]
    paths = [write(tmp_path / f"{n}.csv", text) for n, text in enumerate([*contents, contents[0]])]
    options = {"table": None, "max_bad_share": 0.2}
    in_turn, ahead = Workspace.open(tmp_path / "in turn"), Workspace.open(tmp_path / "ahead")
    expected = [result for path in paths for result in ingest(in_turn, path, **options)]

    monkeypatch.setattr(batching, "MAX_SMALL_BYTES", 0)
    monkeypatch.setattr(staging, "LARGE_ROWS", large_rows)
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 2)
    threads, check = set(), batching.check
    monkeypatch.setattr(
        batching, "check", lambda *given: threads.add(current_thread()) or check(*given)
    )
    assert ingest(ahead, paths, **options) == expected
    assert len(threads - {main_thread()}) == 2
    assert [result.status[0] for result in expected] == list("iiriiiu")
    assert "stored twice" in expected[4].message
    assert lake.snapshot(ahead, "ingests").version == 1
    tables = ["FROM impressions", "FROM campaigns", "FROM quarantine"]
    for table in [*tables, "SELECT * EXCLUDE ingested_at FROM ingests"]:
        assert query(ahead, f"{table} ORDER BY ALL") == query(in_turn, f"{table} ORDER BY ALL")
    assert ahead.format_file.read_text() == in_turn.format_file.read_text()


def test_a_large_file_that_is_refused_leaves_nothing_and_harms_no_other(
    workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(staging, "LARGE_ROWS", 5)
    for number, lines in enumerate([[row(20)], [*rows(10), "bad"], [row(21)], rows(8)]):
        write(tmp_path / f"logs/{number}.csv", log(*lines))
    assert [result.rows_stored for result in ingest(workspace, tmp_path / "logs")] == [1, 0, 1, 8]
    assert column(workspace, "ingest_id") == [1, 2, *[3] * 8]


def test_small_files_are_compacted_and_an_old_version_still_reads(workspace, monkeypatch):
    monkeypatch.setattr(editing, "FILES_PER_COMPACTION", 3)
    for number in range(2):
        deliver(workspace, log(row(number)))
    old = lake.snapshot(workspace, "impressions")
    deliver(workspace, log(row(2)))
    assert len(files(workspace)) == 1
    assert column(workspace, "(ingest_id, line)") == [(1, 2), (2, 2), (3, 2)]
    with lake.connect(workspace) as connection:
        lake.create_view(connection, lake.snapshot(workspace, "impressions", old.version))
        assert connection.sql("SELECT count(*) FROM impressions").fetchall() == [(2,)]
    collect_garbage(workspace, keep_days=0)
    assert len(list(workspace.lake_table("impressions").rglob("*.parquet"))) == 1


def test_another_delta_engine_reads_a_correction_at_once(workspace):
    deliver(workspace, log(*rows(2000)))
    deliver(workspace, f"{HEADER},x_geo\n{row(4, cost=1.25)},de\n")
    seen = pl.DataFrame(
        DeltaTable(workspace.lake_table("impressions")).to_pyarrow_dataset().to_table()
    )
    assert (seen.height, seen["cost"].sum(), seen["x_geo"].count()) == (2000, 501, 1)


def test_a_source_is_taken_once_for_each_cursor(workspace):
    def take(data, cursor, **options):
        return ingest_rows(workspace, data, source="queue", cursor=cursor, **options)

    assert last_cursor(workspace, "queue") is None
    first = frame(row(0), row(1))
    assert take(first, 9).rows_stored == 2
    batches = (frame(row(number, conversions=1)).to_arrow() for number in (1, 2))
    assert take(batches, 10).replaced == 1
    assert take(first, 9).status == "unchanged"
    assert take(pa.table({"nonsense": [1]}), 11).status == "refused"
    assert last_cursor(workspace, "queue") == "10"
    assert column(workspace, "(campaign_id, conversions)") == [("007", 0), ("007", 1), ("007", 1)]

    budgets = duckdb.sql("SELECT DATE '2026-03-02' AS day, '007' AS campaign_id, 12.5 AS budget")
    assert take(budgets, 9, table="campaigns").rows_stored == 1
    with pytest.raises(SorlError, match="not dict"):
        take([{"ts": 1}], 12)


def test_a_cursor_that_is_forced_may_bring_more_rows(workspace):
    ingest_rows(workspace, frame(row(0)), source="query", cursor="10h")
    again = ingest_rows(workspace, frame(row(0), row(1)), source="query", cursor="10h", force=True)
    assert (again.status, again.rows_stored, again.duplicates) == ("ingested", 1, 1)


def test_a_source_that_fails_midway_leaves_nothing_and_keeps_its_own_error(workspace):
    def batches():
        yield frame(row(0))
        yield frame(row(1))
        raise ConnectionResetError("the warehouse hung up")

    with pytest.raises(ConnectionResetError):
        ingest_rows(workspace, batches(), source="query", cursor="monday")
    assert (column(workspace, "ts"), last_cursor(workspace, "query")) == ([], None)
