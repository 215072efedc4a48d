"""Folders as Delta, Hive, Spark, Databricks and Redshift leave them."""

import gzip
import json
import struct
import zlib
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sorl_data.ingest import ingest, preview
from sorl_data.workspace import Workspace
from tests.ingest.logs import BUDGETS, column, parquet_of, previewed, write

DAY = date(2026, 3, 2)
HEADER = "day,campaign_id,budget\n"


def budgets(**amounts):
    rows = [{"day": DAY, "campaign_id": name, "budget": amount} for name, amount in amounts.items()]
    return pa.Table.from_pylist(rows)


def found(workspace, paths, **options):
    rows = previewed(workspace, paths, table="campaigns", **options)
    assert {row["day"] for row in rows} == {DAY}
    return sorted((row["campaign_id"], row["budget"]) for row in rows)


def part(campaign):
    return f"{HEADER}{DAY},{campaign},1\n"


@pytest.mark.parametrize("mode", ["none", "name", "id"])
def test_a_delta_table_gives_its_current_rows_however_it_is_named(workspace, tmp_path, mode):
    table = tmp_path / "a table"
    options = {"partition_by": ["day", "campaign_id"]}
    write_deltalake(
        table, budgets(old=1), configuration={"delta.columnMapping.mode": mode}, **options
    )
    write_deltalake(table, budgets(**{"a/b 100%": 2, "007": 3}), mode="overwrite", **options)
    for paths in (table, tmp_path / "a*", table / "**/*.parquet", list(table.rglob("*.parquet"))):
        assert found(workspace, paths) == [("007", 3), ("a/b 100%", 2)]


def test_a_file_that_a_delta_table_has_replaced_is_refused(workspace, tmp_path):
    write_deltalake(tmp_path / "t", budgets(old=1))
    (old,) = (tmp_path / "t").glob("*.parquet")
    write_deltalake(tmp_path / "t", budgets(new=1), mode="overwrite")
    assert "it was replaced" in preview(workspace, old, "campaigns")[0].message


def test_column_mapping_reaches_into_structs(workspace, tmp_path):
    rows = budgets(a=0).drop_columns("budget").append_column("limits", [[{"daily": 5}]])
    write_deltalake(tmp_path / "t", rows, configuration={"delta.columnMapping.mode": "name"})
    mapping = write(tmp_path / "m.toml", 'columns.budget = "limits.daily"')
    assert found(workspace, tmp_path / "t", format=mapping) == [("a", 5)]


def test_rows_in_a_deletion_vector_are_not_read(workspace, tmp_path):
    table = tmp_path / "a table"
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake(table, budgets(a=1, b=2, c=3), configuration=settings)
    log = (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, log) if "add" in action)
    # A magic number, then a 64-bit Roaring bitmap with one array container, which holds row 1.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    framed = struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    file = write(table / "deletion_vector_1.bin", framed)
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 1}
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    write(table / "_delta_log" / f"{1:020}.json", "\n".join(map(json.dumps, actions)))
    assert pa.table(DeltaTable(table).scan()).num_rows == 2
    assert found(workspace, table) == [("a", 1), ("c", 3)]


@pytest.mark.parametrize(
    ("marker", "cause"),
    [
        ("metadata/00001-a.metadata.json", "The Iceberg table t"),
        (".hoodie/hoodie.properties", "The Hudi table t"),
        (f"_delta_log/{0:020}.json", "The Delta table t cannot be read"),
    ],
)
def test_a_table_whose_log_cannot_be_read_is_refused_once(workspace, tmp_path, marker, cause):
    write(tmp_path / "t" / marker, "{oops")
    files = [write(tmp_path / "t/data" / f"{n}.parquet", parquet_of(budgets(a=n))) for n in (1, 2)]
    for paths in (tmp_path / "t", tmp_path / "t/data", files):
        (seen,) = preview(workspace, paths, "campaigns")
        assert cause in seen.message


def test_hive_partitions_are_columns_and_equal_files_in_two_are_two_deliveries(workspace, tmp_path):
    for campaign in ("007", "a%2Fb%3A c", "news.md"):
        folder = tmp_path / f"t/Day={DAY}/campaign_id={campaign}"
        write(folder / "cpa_target=__HIVE_DEFAULT_PARTITION__/000000_0", "5\x01\\N\n")
    options = {"table": "campaigns", "header": ["budget", "max_bid"]}
    assert {r.status for r in ingest(workspace, tmp_path / "t", **options)} == {"ingested"}
    assert column(workspace, "(campaign_id, day, budget, cpa_target, max_bid)", "campaigns") == [
        (campaign, DAY, 5, None, None) for campaign in ("007", "a/b: c", "news.md")
    ]
    assert {r.status for r in ingest(workspace, tmp_path / "t", **options)} == {"unchanged"}


def test_a_mapping_can_build_a_time_from_partitions(workspace, tmp_path):
    text = '{"time": "10:05", "campaign_id": "a", "value": 1, "bid": 1, "won": 0}'
    write(tmp_path / "t/dt=2026-03-02/cost=0/part-0", text)
    mapping = write(tmp_path / "m.toml", 'columns.ts.from = ["dt", "time"]')
    (row,) = previewed(workspace, tmp_path / "t", format=mapping)
    assert row["ts"] == datetime(2026, 3, 2, 10, 5, tzinfo=UTC)


def test_a_path_neither_overrides_the_file_nor_reaches_into_a_workspace(tmp_path):
    above = tmp_path / "campaign_id=9" / "cpa_target=2"
    workspace = Workspace.open(above / "workspace")
    (outside,) = previewed(workspace, write(above / "a.csv", BUDGETS), table="campaigns")
    (inside,) = previewed(workspace, write(workspace.inbox / "a.csv", BUDGETS), table="campaigns")
    assert inside == {"day": DAY, "campaign_id": "007", "budget": 1500}
    assert outside == inside | {"cpa_target": 2}


def test_what_writers_leave_beside_the_data_is_passed_over(workspace, tmp_path):
    folder = tmp_path / "t"
    write(folder / "part-0.csv", part("kept"))
    write(folder / "part-1.csv", "")
    write(folder / "part-2.csv.gz", gzip.compress(b""))
    write(folder / "part-3.csv.deflate", zlib.compress(b""))
    for name in (
        *("_temporary/0/task_1/part-0.csv", "_tmp.-ext-10000/000000_0", "_SUCCESS"),
        *(".spark-staging-1/part-0.csv", ".part-0.csv.crc", "q.csv.metadata", "q-manifest.csv"),
        *("dt_$folder$", "_symlink_format_manifest/manifest"),
    ):
        write(folder / name, part("leftover"))
    by_the_shell = [path for path in folder.iterdir() if not path.name.startswith(".")]
    for paths in (folder, folder / "*", folder / "**/*.csv", folder / "**", by_the_shell):
        assert found(workspace, paths) == [("kept", 1)]
    assert preview(workspace, folder / "part-1.csv")[0].message == "It is empty."


@pytest.mark.parametrize(
    ("kept", "stale", "markers"),
    [
        (
            "u_0000_part_00",
            "u_0001_part_00",
            {"u_manifest": '{"entries": [{"url": "s3://b/t/u_0000_part_00"}]}'},
        ),
        ("part-a.csv", "part-b.csv", {"_spark_metadata/0": 'v1\n{"path":"s3://b/t/part-a.csv"}'}),
        (
            "part-0-tid-2-a.csv",
            "part-0-tid-1-a.csv",
            {"_started_2": "", "_committed_2": '{"removed": ["part-0-tid-1-a.csv"]}'},
        ),
        ("part-0-tid-2-a.csv", "part-0-tid-3-a.csv", {"_started_3": ""}),
    ],
    ids=["Redshift", "Spark's streaming", "Databricks overwrite", "Databricks failure"],
)
def test_a_manifest_or_commit_marker_rules_out_stale_parts(
    workspace, tmp_path, kept, stale, markers
):
    for name, text in {kept: part("kept"), stale: part("stale"), **markers}.items():
        write(tmp_path / "t" / name, text)
    assert found(workspace, tmp_path / "t") == [("kept", 1)]
