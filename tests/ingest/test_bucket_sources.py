"""Logs that are in a bucket."""

import gzip

import pytest
from deltalake import DeltaTable, write_deltalake

from sorl_data.ingest import ingest, ingest_inbox, preview
from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from tests.ingest.logs import column, log, query, row
from tests.ingest.test_table_folders import budgets, found, part


@pytest.fixture
def put(bucket):
    def write(key, content):
        stored = content.encode() if isinstance(content, str) else content
        objects.write(locate(bucket, "A test") / key, stored)

    return write


def test_an_object_a_prefix_and_a_glob_find_what_a_folder_would(workspace, bucket, put):
    put("logs/a/one.csv", part("one"))
    put("logs/b/two 100%.csv.gz", gzip.compress(part("two").encode()))
    put("logs/b/day=2026-03-02/hive.csv", "campaign_id,budget\nhive,1\n")
    put("logs-old/other.csv", part("other"))
    for name in ("a/_SUCCESS", "a/empty.csv", "b"):  # The last is a folder's marker.
        put(f"logs/{name}", "")
    put("logs/_temporary/half.csv", part("half"))
    for path, expected in {
        "logs/a/one.csv": ["one"],
        "logs": ["hive", "one", "two"],
        "logs/b/": ["hive", "two"],
        "logs*/*.csv": ["other"],
        "logs/**/*.csv": ["hive", "one"],
    }.items():
        assert [name for name, _ in found(workspace, f"{bucket}/{path}")] == expected
    for path in ("logs/none.csv", "logs/*.orc"):
        (result,) = ingest(workspace, f"{bucket}/{path}")
        assert (result.file, result.message) == (f"{bucket}/{path}", "There is no such object.")


def test_a_delta_table_gives_only_its_current_rows(workspace, bucket, put, tmp_path):
    table, options = tmp_path / "table", {"partition_by": ["day"], "mode": "overwrite"}
    write_deltalake(table, budgets(old=1), **options)
    (old,) = table.rglob("*.parquet")
    write_deltalake(table, budgets(a=2), **options)
    DeltaTable(table).create_checkpoint()
    write_deltalake(table, budgets(b=3), mode="append")
    for file in filter(lambda path: path.is_file(), table.rglob("*")):
        put(file.relative_to(tmp_path).as_posix(), file)
    for path in ("table", "table/day=2026-03-02", "table/*/*.parquet"):
        assert found(workspace, f"{bucket}/{path}") == [("a", 2), ("b", 3)]
    (refused,) = preview(workspace, f"{bucket}/{old.relative_to(tmp_path)}", "campaigns")
    assert "it was replaced" in refused.message


def test_an_object_that_leaves_the_inbox_meanwhile_is_not_refused(new_machine, put, monkeypatch):
    def deleting(verb, url, send, request=objects.request):
        if verb == "read" and url.name.endswith(".csv"):
            objects.delete(url)
        return request(verb, url, send)

    put("ws/inbox/gone.csv", log(*map(row, range(20))))
    put("ws/inbox/small.csv", part("small"))
    workspace = new_machine()
    monkeypatch.setattr(objects, "request", deleting)
    assert {result.status for result in ingest_inbox(workspace)} == {"waiting"}
    assert ingest_inbox(workspace) == []


def test_only_new_and_changed_objects_are_downloaded(workspace, bucket, put, monkeypatch):
    def hour(number, **cells):
        put(f"logs/hour-{number}.csv", log(*(row(20 * number + n, **cells) for n in range(20))))

    def fetched(**options):
        asked.clear()
        results = ingest(workspace, f"{bucket}/logs", **options)
        return [result.status for result in results], sorted(set(asked))

    def noting(verb, url, send, request=objects.request):
        asked.extend([url.name] * url.name.endswith(".csv"))
        return request(verb, url, send)

    asked = []
    monkeypatch.setattr(objects, "request", noting)
    hour(0)
    hour(1)
    assert fetched() == (["ingested"] * 2, ["hour-0.csv", "hour-1.csv"])
    assert fetched() == (["unchanged"] * 2, [])
    hour(1, conversions=3)
    hour(2)
    assert fetched() == (["unchanged", "ingested", "ingested"], ["hour-1.csv", "hour-2.csv"])
    assert column(workspace, "conversions").count(3) == 20
    assert len(fetched(force=True)[1]) == len(fetched(constants={"policy_id": "p"})[1]) == 3
    assert {file for (file,) in query(workspace, "SELECT file FROM ingests")} == {
        f"{bucket}/logs/hour-{number}.csv" for number in range(3)
    }
    assert "staging" not in str(query(workspace, "FROM ingests"))
    assert not list(workspace.root.rglob("*.csv"))
