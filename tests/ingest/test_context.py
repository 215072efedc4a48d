"""The user's own columns."""

import json

import pytest

from sorl_data import lake
from tests.ingest.logs import HEADER, column, deliver, log, query, row, write


def with_columns(names, *cells, first=0):
    lines = [f"{row(first + number)},{cell}" for number, cell in enumerate(cells)]
    return "\n".join([f"{HEADER},{names}", *lines]) + "\n"


def test_context_is_text_or_number_and_null_in_rows_from_before(workspace):
    deliver(workspace, log(row(9)))
    deliver(workspace, with_columns("x_exchange,x_age,x_zip,floor", "adx,31,007,0.1", ",2.5,10,"))
    assert query(
        workspace, "SELECT x_exchange, x_age, x_zip, floor FROM impressions ORDER BY ts"
    ) == [
        ("adx", 31, "007", 0.1),
        (None, 2.5, "10", None),
        (None, None, None, None),
    ]


def test_a_column_of_numbers_becomes_text_with_nothing_lost(workspace, caplog):
    deliver(workspace, with_columns("x_slot", "1", "2.50"))
    assert column(workspace, "x_slot") == [1, 2.5]
    deliver(workspace, with_columns("x_slot", "top", first=2))
    deliver(workspace, with_columns("x_slot", "3", first=3))
    assert column(workspace, "x_slot") == ["1", "2.50", "top", "3"]
    assert "reads as text from now on: it holds 'top'" in caplog.text


def test_new_columns_take_no_commit_of_their_own(workspace):
    names = ",".join(f"x_{number}" for number in range(30))
    deliver(workspace, with_columns(names, "," * 29))
    deliver(workspace, with_columns(names, ",".join("1" * 30), first=1))
    assert column(workspace, "x_29") == [None, 1]
    assert lake.snapshot(workspace, "impressions").version == 3


def test_na_is_a_region_among_words_and_empty_among_numbers(workspace):
    deliver(workspace, with_columns("x_region,x_age", "NA,NA"))
    deliver(workspace, with_columns("x_region,x_age", "EMEA,31", "NULL,NA", first=1))
    assert column(workspace, "(x_region, x_age)") == [("NA", None), ("EMEA", 31), (None, None)]


def test_a_grouped_number_is_a_number_and_an_address_is_not(workspace):
    deliver(workspace, with_columns("x_income,x_ip", '"1,250.75",10.100.200.250'))
    assert column(workspace, "(x_income, x_ip)") == [(1250.75, "10.100.200.250")]


def test_a_mapping_scales_a_context_column(workspace, tmp_path):
    mapping = write(tmp_path / "m.toml", '[columns]\nx_share = { from = "pct", unit = "percent" }')
    deliver(workspace, with_columns("pct", "50", "0.001"), format=mapping)
    assert column(workspace, "x_share") == [0.5, 1e-5]


def test_context_added_to_rows_without_ids_does_not_double_them(workspace):
    bare = row(0, impression_id="")
    deliver(workspace, log(bare))
    deliver(workspace, f"{HEADER},x_geo,auction_type\n{bare},de,first_price\n")
    assert query(workspace, "SELECT x_geo, auction_type FROM impressions") == [
        ("de", "first_price")
    ]


@pytest.mark.parametrize(
    ("usual", "last", "stored"),
    [
        ({"x_geo": "de"}, {"x_geo": "fr"}, ("fr", 2)),
        ({}, {"x_geo": "fr"}, ("fr", 2)),
        ({"x_geo": None}, {"x_geo": "fr"}, ("fr", 2)),
        ({"x_geo": "de"}, {"cost": 1.5}, (None, 1.5)),
    ],
)
def test_a_json_key_or_type_may_first_show_on_the_last_line(workspace, usual, last, stored):
    cells = {"ts": "2026-03-02", "campaign_id": 7, "value": 1, "bid": 2, "won": True, "cost": 2}
    lines = [json.dumps(cells | extra) for extra in [usual] * 100 + [last]]
    deliver(workspace, "\n".join(lines) + "\n", "log.jsonl")
    found = column(workspace, "(x_geo, cost)")
    assert (len(found), found[-1]) == (101, stored)
