"""Mapping files, the built-in formats, and the command."""

import json
import tomllib
from datetime import UTC, date, datetime

import pytest

from sorl_data.errors import SorlError
from sorl_data.ingest import ingest, preview
from sorl_data.ingest.mappings import built_in_formats
from tests.ingest.logs import (
    BUDGETS,
    column,
    deliver,
    first_rows,
    log,
    query,
    row,
    rows,
    versions,
    write,
)

THEIRS = """\
date|time|line_item|pctr|bid_cpm|result|spend_micros|floor
04.03.26|10h05|007|1.5|70|WIN|65000|-1
"""
MAPPING = """
nulls = ["-1"]
log_timezone = "Asia/Tokyo"
constants = { policy_id = "legacy" }

[columns]
ts = { from = ["date", "time"], format = "%m.%d.%y %Hh%M" }
campaign_id = "line_item"
value = { from = "pctr", unit = "percent" }
bid = { from = "bid_cpm", unit = "cpm" }
won = { from = "result", values = { WIN = true, LOSS = false } }
cost = { from = "spend_micros", unit = "micros" }
market_price = "floor"
"""
CONSTANT = {"format": "ipinyou", "constants": {"value": 0.001}}


def test_a_mapping_renames_and_converts(workspace):
    deliver(workspace, THEIRS, format=write(workspace.root / "theirs.toml", MAPPING))
    assert column(
        workspace, "(ts, campaign_id, value, bid, won, cost, market_price, policy_id)"
    ) == [(datetime(2026, 4, 3, 1, 5, tzinfo=UTC), "007", 0.015, 0.07, True, 0.065, None, "legacy")]


def test_a_mapping_can_name_the_columns_of_a_file_without_a_header(workspace):
    mapping = write(workspace.root / "m.toml", 'header = ["campaign_id", "day", "budget"]')
    deliver(workspace, "a,2026-03-02,5\nb,2026-03-02,6\n", table="campaigns", format=mapping)
    assert column(workspace, "budget", "campaigns") == [5, 6]


def test_a_mapping_reaches_into_nested_objects(workspace):
    mapping = write(workspace.root / "m.toml", 'columns.budget = "limits.daily"')
    line = '{"day": "2026-03-02", "campaign_id": "a", "limits": {"daily": 5}}'
    deliver(workspace, line, table="campaigns", format=mapping)
    assert column(workspace, "budget", "campaigns") == [5]


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ("colums = {}", "colums: unknown key"),
        ('columns.price = "p"', "no column 'price'"),
        ('columns.cost.unit = "dollars"', "columns.cost.unit"),
        ('columns.won.unit = "cpm"', "won is not an amount"),
        ('base = "criteo"', "base must be one of"),
        ('encoding = "klingon"', "not an encoding"),
        ("[", "not valid UTF-8 TOML"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_wrong_mapping_is_named(workspace, mapping, cause):
    with pytest.raises(SorlError, match=cause):
        deliver(workspace, THEIRS, format=write(workspace.root / "m.toml", mapping))


def test_the_suggested_mapping_reads_the_file(workspace, tmp_path):
    text = (
        "Timestamp,campaign,pCVR,bid_price_cpm,is_win,spend_micros\n1774451045,a,0.1,70,1,65000\n"
    )
    (seen,) = preview(workspace, write(tmp_path / "log.csv", text))
    assert seen.status == "refused"
    deliver(workspace, text, format=write(tmp_path / "m.toml", seen.suggested_mapping))
    assert column(workspace, "(campaign_id, value, bid, cost)") == [("a", 0.1, 0.07, 0.065)]


def test_a_foreign_header_is_told_from_the_rows_below_it(workspace):
    message = deliver(
        workspace, "Report\nwhen\tresult\ttags\n1\twon\t1,2,3,4\n2\tlost\t5\n"
    ).message
    assert "The file has when, result, tags." in message


def test_auctionnet_prices_a_loss_at_the_third_bid_and_charges_only_what_is_shown(workspace):
    header = ",".join(built_in_formats()["auctionnet"].source.columns)
    slots = [(9, 1, 7, 1), (7, 2, 5, 0), (5, 3, 3, 1), (3, 0, 0, 0)]
    lines = [
        f"2.0,{n}.0,100,60,24.0,0.0,0.01,{bid},{slot}.0,{cost},{shown}.0,0.0,3,pid"
        for n, (bid, slot, cost, shown) in enumerate(slots)
    ]
    text = "\n".join([header, *lines])
    assert "--format auctionnet" in deliver(workspace, text).message
    assert deliver(workspace, text, format="auctionnet").rows_stored == 4
    assert column(workspace, "(campaign_id, won, market_price, cost, exposure, slot)") == [
        ("0", True, 3, 7, 1, 1),
        ("1", True, 3, 0, 0, 2),
        ("2", True, 3, 3, 1, 3),
        ("3", False, 5, 0, 0.48, None),
    ]
    assert set(column(workspace, "ts")) == {datetime(2024, 1, 3, 12, 15, tzinfo=UTC)}
    assert (
        column(workspace, "(day, budget, cpa_target)", "campaigns")
        == [(date(2024, 1, 3), 100, 60)] * 4
    )


def ipinyou(layout, **cells):
    cells = {"logtype": 1, "bidprice": 300, "payprice": 80, "advertiser": 9, "bidid": "b"} | cells
    names = built_in_formats()["ipinyou"].headers[layout]
    return "\t".join(str(cells.get(name, "null")) for name in names) + "\n"


def test_ipinyou_events_find_their_impression_whichever_comes_first(workspace):
    click = ipinyou(0, timestamp=20131021120500000, logtype=2)
    shown = "".join(ipinyou(0, timestamp=f"20131021{hour}0000000") for hour in (11, 12, 13))
    assert "--constant value=" in deliver(workspace, shown, format="ipinyou").message
    assert "must be named clk" in deliver(workspace, click, **CONSTANT).message
    assert deliver(workspace, click, "clk.1.txt", **CONSTANT).quarantined == 1
    deliver(workspace, shown, **CONSTANT)
    assert deliver(workspace, click, "clk.1.txt", **CONSTANT).replaced == 1
    assert deliver(workspace, click, "clk.1.txt", **CONSTANT).status == "unchanged"
    deliver(workspace, ipinyou(0, timestamp=20131021120900000, logtype=3), "conv.1.txt", **CONSTANT)
    assert column(workspace, "(conversions, revenue)") == [(0, None), (1, 1), (0, None)]


@pytest.mark.parametrize("with_header", [False, True])
@pytest.mark.parametrize("layout", [2, 3])
def test_make_ipinyou_data_layouts(workspace, layout, with_header):
    header = "\t".join(built_in_formats()["ipinyou"].headers[layout]) + "\n"
    line = ipinyou(layout, timestamp=20131021120500123, click=1, useragent='"odd')
    deliver(workspace, header * with_header + line, **CONSTANT)
    assert column(workspace, "(ts, cost, conversions)") == [
        (datetime(2013, 10, 21, 12, 5, 0, 123000, tzinfo=UTC), 80, 1)
    ]


def test_totals_of_the_ipinyou_logs(workspace, outside_data):
    folder = outside_data / "ipinyou"
    results = ingest(workspace, folder / "2997_*", table=None)
    assert [(r.rows_stored, r.quarantined) for r in results] == [(157, 0), (156_063, 0)]
    *_, clicks = ingest(
        workspace, [folder / name for name in ("clk*", "imp*", "2259*")], **CONSTANT
    )
    assert (clicks.rows_read, clicks.replaced) == (442, 3)
    totals = "SELECT count(*), sum(cost), sum(conversions) FROM impressions GROUP BY ingest_id"
    assert sorted(query(workspace, totals)) == [
        (8_355, 779_283, 5),
        (10_000, 875_561, 3),
        (156_063, 8_617_148, 530),
    ]


def test_totals_and_replayed_spend_of_the_auctionnet_logs(workspace, outside_data):
    ingest(workspace, outside_data / "auctionnet", format="auctionnet")
    totals = """
        SELECT count(*), sum(won::INT), sum(exposure) FILTER (won), round(sum(cost), 4),
            sum(conversions),
            round(sum(if(won, cost, market_price * exposure)) FILTER (bid >= market_price), 4)
        FROM impressions GROUP BY day ORDER BY day
    """
    assert query(workspace, totals) == [
        (190_896, 11_931, 9_114, 842.9456, 15, 842.9456),
        (190_800, 11_925, 9_133, 858.7726, 13, 858.7726),
        (190_896, 11_931, 9_151, 824.2676, 14, 824.2676),
        (190_896, 11_931, 9_188, 856.6203, 12, 856.6203),
    ]
    assert len(column(workspace, "budget", "campaigns")) == 4 * 48


def test_the_command_previews_then_reports_every_file_and_fails_on_a_refusal(
    sorl, workspace, tmp_path
):
    good, wrong = write(tmp_path / "a.csv", log(*rows(3))), write(tmp_path / "b.csv", BUDGETS)
    shown = sorl("ingest", good, "--dry-run", "--constant", "policy_id=old").stdout
    assert "the constant old" in shown
    assert not any(versions(workspace))
    run = sorl("ingest", wrong, good, "--output", "json", code=1)
    assert [(r["status"], r["rows_stored"]) for r in json.loads(run.stdout)] == [
        ("refused", 0),
        ("ingested", 3),
    ]
    assert "Refused b.csv: Missing columns" in run.stderr
    sorl("ingest", good, "--table", "quarantine", code=2)


@pytest.mark.parametrize("name", ["lifetime_budget", "Total Budget", "budget_remaining", "budget"])
def test_a_flights_budget_is_not_suggested_as_a_days(workspace, tmp_path, name):
    text = f"campaign,start_date,end_date,{name}\na,2026-03-01,2026-03-31,3100\n"
    (seen,) = preview(workspace, write(tmp_path / "log.csv", text), "campaigns")
    assert "--table flights" in seen.message
    assert tomllib.loads(seen.suggested_mapping) == {"columns": {"campaign_id": "campaign"}}


def test_a_daily_budget_is_suggested_beside_a_lifetime_one(workspace, tmp_path):
    text = "date,campaign_id,lifetime_budget,daily_budget_usd\n2026-03-01,a,3100,100\n"
    (seen,) = preview(workspace, write(tmp_path / "log.csv", text), "campaigns")
    assert 'budget = "daily_budget_usd"' in seen.suggested_mapping


def test_the_users_columns_are_kept_on_request_and_named_when_ignored(workspace):
    text = log(row() + ",adx,FR,30,phone").replace("conversions", "conversions,Exchange,geo,Age,os")
    mapping = write(workspace.root / "m.toml", 'columns.x_Age = { from = "age", scale = 0.01 }')
    result = deliver(workspace, text, format=mapping, keep=["exchange", "geo", "absent"])
    assert result.message == "Ignored os: --keep stores columns of your own."
    assert column(workspace, "(x_exchange, x_geo, x_age)") == [("adx", "FR", 0.3)]


def test_a_mapping_can_have_a_section_for_a_table(workspace):
    mapping = """
        columns = { campaign_id = "line_item", cost = { unit = "cents" } }
        [campaigns.columns]
        budget = { unit = "micros" }
        cpa_target = { from = "goal", optional = true }
    """
    budgets, impressions = (t.replace("campaign_id", "line_item") for t in (BUDGETS, log(row())))
    assert first_rows(workspace, budgets, mapping=mapping, table=None)[0]["budget"] == 0.0015
    assert first_rows(workspace, impressions, mapping=mapping, table=None)[0]["cost"] == 0.0025


@pytest.mark.parametrize(
    ("header", "table"),
    [
        ("ts,campaign_id,impression_id,value,bid", "bids"),
        ("ts,impression_id,cost", "wins"),
        ("ts,impression_id,revenue", "conversions"),
        ("ts,impression_id", None),
        ("ts,impression_id,market_price", None),
        ("ts,campaign_id,impression_id,value,bid,is_win,spend", None),
    ],
)
def test_an_event_stream_is_told_by_its_columns_only_if_they_fit_no_other(
    workspace, tmp_path, header, table
):
    (seen,) = preview(workspace, write(tmp_path / "log.csv", header + "\n"), None)
    assert seen.table == table
