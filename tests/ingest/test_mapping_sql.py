"""`where` and `sql` in mappings, and the mappings that a dry run drafts."""

import json
import tomllib

import pytest

from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox, preview
from tests.ingest.logs import column, configured, deliver, first_rows, log, refusal, row, write

FEED = """\
when,auction,event,line,offer,paid,sale
2026-03-02T10:00:00Z,a,imp,7,4,2.5,
2026-03-02T10:00:01Z,b,imp,7,4,1.5,
2026-03-02T10:00:02Z,a,click,7,,,
2026-03-02T11:00:00Z,a,order,7,,,30
"""
SECTIONS = """
columns = { ts = "when", impression_id = "auction", campaign_id = "line" }
[impressions]
where = "event = 'imp'"
constants = { value = 0.01 }
columns = { bid = "offer", won = { sql = "true" }, cost = { sql = "Paid", unit = "cpm" } }
[conversions]
where = "event = 'order'"
columns.revenue = { sql = "sale::DOUBLE * 2" }
"""


def test_one_feed_fills_every_table_that_has_a_where(workspace):
    write(workspace.root / "feed.toml", SECTIONS)
    write(workspace.inbox / "feed.csv", FEED)
    workspace = configured(workspace, '[ingest]\nsettle_seconds = 0\nformat = "feed.toml"')
    assert [(r.table, r.rows_stored, r.filtered) for r in ingest_inbox(workspace)] == [
        ("impressions", 2, 2),
        ("conversions", 1, 3),
    ]
    assert column(workspace, "(cost, revenue)") == [(0.0025, 60), (0.0015, None)]
    workspace.inbox_record.unlink()
    assert [result.status for result in ingest_inbox(workspace)] == ["unchanged"] * 2


@pytest.mark.parametrize(
    "sql",
    [
        "(SELECT content FROM read_text('sorl.toml'))",
        "(FROM rows LIMIT 1)",
        "1) FROM read_csv('sorl.toml') WHERE (true",
        "1); SELECT (1",
        "1), (2",
        "current_setting('temp_directory')",
        "getenv('HOME')",
        "sum(cost::DOUBLE)",
        "lag(cost) OVER ()",
        "unnest([1, 2])",
        "random()",
        "now()",
        "getvariable('a')",
        "COLUMNS('c')",
        "cost +",
        pytest.param("(1 + " * 3000 + "1" + ")" * 3000, id="deep"),
    ],
)
def test_sql_can_read_nothing_but_its_row(workspace, sql):
    with pytest.raises(SorlError, match=r"columns\.cost\.sql: "):
        first_rows(workspace, log(row()), mapping=f"columns.cost.sql = {json.dumps(sql)}")


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ('columns.cost.sql = "cost * 2"', "price::DOUBLE"),
        ('columns.cost.sql = "price"', "price (for cost)"),
        ('columns.cost.sql = "impression_id::INT"', "line 2: the SQL for cost fails"),
        ('where = "impression_id::INT > 0"', "line 2: the SQL for where fails"),
        ("where = \"kind = 'imp'\"", "kind (for where)"),
        ('where = "won"', "true or false"),
        ('columns.user_id.sql = "map([1], [cost])"', "which is not text"),
    ],
)
def test_sql_that_does_not_fit_the_file_says_why(workspace, mapping, cause):
    assert cause in refusal(workspace, log(row()), mapping=mapping)


def test_sql_adds_subtracts_and_reads_times(workspace):
    mapping = """
        columns.cost.sql = "cost::DOUBLE + 1 - 0.5"
        columns.x_hour.sql = "hour(timezone('Asia/Tokyo', ts::TIMESTAMPTZ + INTERVAL 1 HOUR))"
    """
    (found,) = first_rows(workspace, log(row()), mapping=mapping)
    assert (found["cost"], found["x_hour"]) == (0.75, "20")


def test_sql_reads_nested_keys_and_may_have_a_lambda(workspace):
    line = '{"day": "2026-03-02", "campaign_id": "a", "caps": {"parts": "5+7"}}'
    sql = "list_sum(list_transform(string_split(caps.parts, '+'), lambda x: x::INT))"
    mapping = f'columns.budget.sql = "{sql}"'
    assert first_rows(workspace, line, mapping=mapping, table="campaigns")[0]["budget"] == 12


def test_openrtb_multiplies_the_price_and_takes_an_unexpanded_macro_for_empty(workspace, tmp_path):
    notices = """\
ts,AUCTION_ID,AUCTION_IMP_ID,AUCTION_PRICE,AUCTION_MULTIPLIER,AUCTION_MIN_TO_WIN
1772445601,a,1,2,12.5,${AUCTION_MIN_TO_WIN}
1772445601,b,1,2,${AUCTION_MULTIPLIER},1
"""
    (seen,) = preview(workspace, write(tmp_path / "wins.csv", notices), "wins", "openrtb")
    assert [(each["cost"], each["market_price"]) for each in seen.first_rows] == [
        (0.025, None),
        (0.002, 0.001),
    ]


def drafted(workspace, text, table):
    (seen,) = preview(workspace, write(workspace.root.parent / "theirs.csv", text), table)
    return seen.suggested_mapping


def test_a_drafted_mapping_turns_goals_into_targets(workspace):
    text = "date,campaign_id,budget,Goal Type,Goal Value\n"
    text += "2026-03-02,a,9,CPA,12\n2026-03-02,b,9,ROAS,400%"
    mapping = drafted(workspace, text, "campaigns")
    first, second = first_rows(workspace, text, mapping=mapping, table="campaigns")
    assert (first["cpa_target"], second["roas_target"]) == (12, 4)
    assert "roas_target" not in first


def test_a_guess_that_the_data_contradicts_is_not_drafted(workspace):
    lines = [
        f"2026-03-02,a,r{n},1,0.1,1,{'Winner,0.5' if n % 2 else 'Outbid,0'}" for n in range(20)
    ]
    text = "\n".join(["ts,campaign_id,request_id,imp_id,value,bid,result,clearing_price", *lines])
    mapping = drafted(workspace, text, "impressions")
    assert tomllib.loads(mapping)["columns"] == {
        "impression_id": "request_id",
        "won": {"from": "result", "values": {"Outbid": False, "Winner": True}},
        "cost": "clearing_price",
    }
    deliver(workspace, text, format=write(workspace.root / "m.toml", mapping))
    notices = "ts,imp_id,bid_id,price\n2026-03-02,i7,r1,1\n"
    assert 'impression_id = "bid_id"' in drafted(workspace, notices, "wins")
    assert "Not imp_id: none of its ids" in drafted(
        workspace, notices.replace("bid_id", "z"), "wins"
    )
