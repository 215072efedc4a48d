import shutil
import subprocess
import sys
from datetime import date

import polars as pl
import pytest

from sorl_data import lake
from sorl_data.contracts import contract
from sorl_data.errors import SorlError
from sorl_data.lake.layout import is_intact
from sorl_data.workspace import Workspace
from tests.ingest.logs import column, configured, deliver, log, query, row, rows

TWO_DAYS = log(row(0), row(1, ts="2026-03-03T01:00:00Z"))


def described(workspace, table):
    return [(name, type) for name, type, *_ in query(workspace, f"DESCRIBE {table}")]


def test_a_new_workspace_has_every_table_empty_and_typed(workspace):
    for table in lake.TABLES:
        assert lake.snapshot(workspace, table).version is None
        assert query(workspace, f"FROM {table}") == []
        assert [name for name, _ in described(workspace, table)] == list(contract(table).columns)


def test_a_view_has_the_same_columns_with_rows_as_without(workspace):
    before = [described(workspace, table) for table in lake.TABLES]
    deliver(workspace, log(*rows(30), "bad"))
    assert [described(workspace, table) for table in lake.TABLES] == before


def test_a_view_can_hold_some_days_of_an_old_version(workspace):
    deliver(workspace, TWO_DAYS)
    old = lake.snapshot(workspace, "impressions")
    deliver(workspace, log(row(0, conversions=1)))
    assert lake.snapshot(workspace, "impressions", old.version) == old
    with lake.connect(workspace) as connection:
        lake.create_view(connection, old, days=[date(2026, 3, 2)])
        assert connection.execute(
            "SELECT impression_id, conversions FROM impressions"
        ).fetchall() == [("i0", 0)]


@pytest.mark.parametrize("name", ['it\'s a "b"', "a[1]*?{x}", "100% #1 é", "campaign_id=9/day=x"])
def test_any_folder_name_will_do_and_a_workspace_can_move(tmp_path, name):
    workspace = Workspace.open(tmp_path / name)
    deliver(workspace, TWO_DAYS)
    deliver(workspace, log(row(0, conversions=1)))
    assert column(workspace, "conversions") == [1, 0]
    assert column(workspace, "campaign_id") == ["007", "007"]
    shutil.move(workspace.root, tmp_path / "moved")
    assert column(Workspace.open(tmp_path / "moved"), "conversions") == [1, 0]


def test_a_path_that_delta_cannot_use_is_named(tmp_path):
    with pytest.raises(SorlError, match="%20"):
        deliver(Workspace.open(tmp_path / "a%20b"), TWO_DAYS)


def test_another_delta_reader_sees_the_same_rows(workspace):
    deliver(workspace, TWO_DAYS)
    deliver(workspace, log(row(0, conversions=1)))
    read = pl.read_delta(str(workspace.lake / "impressions")).sort("ts")
    assert read.rows() == query(workspace, "FROM impressions ORDER BY ts")


def test_a_changed_time_zone_is_an_error_until_it_is_changed_back(workspace):
    deliver(workspace, TWO_DAYS)
    moved = configured(workspace, 'timezone = "Asia/Tokyo"')
    for act in (lambda: lake.snapshot(moved, "impressions"), lambda: deliver(moved, log(row(5)))):
        with pytest.raises(SorlError, match=r"cut in the time zone UTC.*Asia/Tokyo"):
            act()
    assert len(column(workspace, "ts")) == 2


def test_a_damaged_file_is_found_and_never_copied(workspace):
    deliver(workspace, log(*rows(5)))
    (path,) = lake.snapshot(workspace, "impressions").files_by_day[date(2026, 3, 2)]
    assert is_intact(path)
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)
    assert not is_intact(path)
    with pytest.raises(SorlError, match=path.name):
        deliver(workspace, log(row(0, conversions=1)))
    path.write_bytes(content[:100])
    with pytest.raises(SorlError, match=path.name):
        query(workspace, "FROM impressions")


def test_reading_the_lake_loads_no_heavy_library():
    code = "import sys, sorl_data.lake; print({'polars', 'pandera'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_duckdb_starts_no_more_threads_than_its_memory_can_feed(workspace):
    with lake.connect(configured(workspace, "memory_limit_mb = 200")) as connection:
        assert connection.sql("SELECT current_setting('threads')").fetchall() == [(1,)]
