import csv
import io
import re

import duckdb
import polars as pl
import pytest

from sorl_data.errors import SorlError
from sorl_data.query import connect, query
from sorl_data.query.files import write_database, write_parquet
from tests.logs import auction, budget, deliver

TABLES = (
    "impressions campaigns decisions journeys ingests quarantine landscapes episodes transitions "
    "policies performance by_campaign by_day by_policy pacing exposures"
)


def test_in_a_new_workspace_every_table_exists_and_is_empty(workspace):
    counts = " UNION ALL ".join(f"SELECT count(*) AS n FROM {table}" for table in TABLES.split())
    assert set(query(workspace, counts)["n"].to_pylist()) == {0}


def test_the_views_give_spend_win_rate_cpa_roi_and_pacing(workspace):
    log = [
        auction(1, 1, 4, 10, "007", conversions=1.0, revenue=30.0),
        auction(13, 1, 6, 10, "007", conversions=1.0, revenue=0.0),
        auction(14, 1, 50, 10, "007"),
        auction(15, 1, 50, 10, "007"),
    ]
    deliver(workspace, "impressions", log)
    deliver(workspace, "campaigns", [budget(40, "007")])
    figures = {"spend": 10, "win_rate": 0.5, "cpa": 5, "roi": 3}
    for view in ("performance", "by_campaign", "by_day", "by_policy"):
        assert query(workspace, f"SELECT {', '.join(figures)} FROM {view}").to_pylist() == [figures]
    noon = query(workspace, "SELECT spent_share, time_share FROM pacing WHERE step = 47")
    assert noon.to_pylist() == [{"spent_share": pytest.approx(0.1), "time_share": 0.5}]


@pytest.mark.slow
def test_each_view_has_its_rows_though_a_query_opens_only_the_tables_that_it_needs(workspace):
    log = [auction(hour, 1, 4, 10, user_id="u", conversions=1.0) for hour in (1, 30, 60)]
    deliver(workspace, "impressions", log)
    deliver(workspace, "campaigns", [budget(40)])
    with connect(workspace) as whole:
        views = [name for (name,) in whole.sql("SHOW TABLES").fetchall()]
        counts = {view: whole.sql(f"FROM {view}").shape[0] for view in views}
    plain = re.compile("built_.*|impressions|campaigns|ingests|transitions|conversion_.*")
    filled = {view: n for view, n in counts.items() if n and not plain.fullmatch(view)}
    assert {view: query(workspace, f"FROM {view}").num_rows for view in filled} == filled
    assert query(workspace, "FROM query_table('impress' || 'ions')").num_rows == 3


def test_the_column_auctions_builds_nothing_and_the_table_does(workspace):
    deliver(workspace, "impressions", [auction(1, 1, 4, 10, "007")])
    assert query(workspace, "SELECT auctions FROM by_day").to_pylist() == [{"auctions": 1}]
    assert not any(workspace.derived.rglob("*.parquet"))
    assert query(workspace, "SELECT auctions.step FROM auctions").num_rows == 1


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM impressions",
        "COPY (SELECT 1) TO '{folder}/out.csv'",
        "SELECT 1; COPY (SELECT 1) TO '{folder}/out.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{folder}/out.csv'",
        "FROM read_text('{folder}/workspace.json')",
    ],
)
def test_a_query_can_only_read_the_tables(workspace, statement):
    with pytest.raises(SorlError):
        query(workspace, statement.format(folder=workspace.root))
    assert not (workspace.root / "out.csv").exists()


def test_text_from_logs_stays_text_in_every_output(sorl, workspace):
    name = "=SUM(A1)\x1b[31m"
    deliver(workspace, "impressions", [auction(1, 1, 4, 10, "007", policy_id=name)])
    sql = "SELECT policy_id, -cost AS refund, day, ts FROM impressions"
    assert sorl.json("sql", sql) == [
        {"policy_id": name, "refund": -4, "day": "2026-03-01", "ts": "2026-03-01T01:00:00+00:00"}
    ]
    sheet = list(csv.reader(io.StringIO(sorl("sql", sql, "--output", "csv").stdout)))
    assert sheet[1][:2] == [f"'{name}", "-4.0"]
    assert "\x1b" not in sorl("sql", sql).stdout


def test_a_wrong_query_gets_duckdbs_message(sorl):
    assert 'Did you mean "impressions"' in sorl("sql", "FROM impresions", code=1).stderr


def test_sums_intervals_and_infinite_dates_print_as_duckdb_shows_them(sorl):
    sql = "SELECT sum(7) AS a, INTERVAL 90 MINUTE AS b, 'infinity'::DATE AS c, 1 AS a"
    sql += ", 'infinity'::TIMESTAMPTZ AS d, ['-infinity'::TIMESTAMP] AS e"
    sql += ", 'infinity'::TIMESTAMP_NS AS f, TIMESTAMP '12000-01-01' AS g"
    assert sorl.json("sql", sql) == [
        {"a": 7, "b": "01:30:00", "c": "infinity", "a_": 1, "d": "infinity", "e": "[-infinity]"}
        | {"f": "infinity", "g": "12000-01-01 00:00:00"}
    ]


def test_a_named_file_is_joined_and_the_result_is_written_as_parquet(sorl, workspace, tmp_path):
    deliver(workspace, "impressions", [auction(1, 1, 4, 10, "007"), auction(2, 1, 6, 10, "7")])
    owners = tmp_path / "owners.csv"
    owners.write_text("campaign_id;owner;margin;since\n007;Zoë;0,25;2026-01-31\n")
    sql = "SELECT owner, cost * margin AS fee, day - since AS age"
    sql += " FROM impressions JOIN owners USING (campaign_id)"
    sorl("sql", sql, "--file", owners, "--to", "fees.parquet")
    assert pl.read_parquet(tmp_path / "fees.parquet").rows() == [("Zoë", 1.0, 29)]


def test_a_named_file_opens_no_other_and_output_stays_out_of_the_lake(workspace, tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("n\n1\n")
    files = {"a": tmp_path / "a.csv"}
    with pytest.raises(SorlError, match="disabled"):
        query(workspace, f"FROM '{tmp_path / 'b.csv'}'", files)
    with pytest.raises(SorlError, match="already a table"):
        query(workspace, "SELECT 1", {"Impressions": tmp_path / "a.csv"})
    with pytest.raises(SorlError, match="inside the workspace's lake"):
        write_parquet(workspace, "SELECT 1", workspace.lake / "impressions" / "a.parquet")


@pytest.mark.slow
def test_a_notebook_and_a_database_file_get_every_view_and_each_day_once(workspace, tmp_path):
    target = tmp_path / "views.duckdb"
    for cost in (4, 6):  # The second delivery leaves the first one's files on disk.
        deliver(workspace, "impressions", [auction(1, 1, cost, 10, impression_id="a")])
        write_database(workspace, target)
    spend = "SELECT (SELECT sum(cost) FROM impressions), (SELECT sum(spend) FROM episodes)"
    with connect(workspace) as notebook, duckdb.connect(target, read_only=True) as tool:
        assert notebook.sql(spend).fetchall() == tool.sql(spend).fetchall() == [(6, 6)]
        for (table,) in notebook.sql("SHOW TABLES").fetchall():
            rows = f"SELECT count(*), sum(hash(each_row::VARCHAR)) FROM {table} AS each_row"
            tool.execute("SET TimeZone = 'UTC'")
            assert tool.sql(rows).fetchall() == notebook.sql(rows).fetchall(), table
    duckdb.connect(tmp_path / "theirs.duckdb").close()
    with pytest.raises(SorlError, match="did not write it"):
        write_database(workspace, tmp_path / "theirs.duckdb")
