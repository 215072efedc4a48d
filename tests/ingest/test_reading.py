"""Files as people save them give the clean file's rows, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import re
from datetime import UTC, date, datetime

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sorl_data.ingest import content
from sorl_data.ingest.mappings import FileMapping, Format
from sorl_data.ingest.readers import open_reader
from sorl_data.ingest.sources import Source
from tests.ingest.logs import (
    HEADER,
    column,
    configured,
    deliver,
    first_rows,
    log,
    query,
    row,
    rows,
    versions,
    write,
)

CLEAN = log(row(0), row(1, won="false", cost=0, market_price=""), row(2, campaign_id="NA"))
FRAME = pl.read_csv(
    CLEAN.encode(), schema_overrides={"campaign_id": pl.String}, try_parse_dates=True
)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
MOMENT = datetime(2026, 3, 25, 15, 4, 5, tzinfo=UTC)


def parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


def zstd(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


SAME = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace("1200", "1.200"),
    "money": CLEAN.replace("1200.5", '"$1,200.50"'),
    "header words": CLEAN.replace(HEADER, HEADER.replace("_", " ").title().replace(",", " , ")),
    "titles": "Report,,,,,,,,\nCampaign ID,007\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,,,\n  \n"),
    "spaces": CLEAN.replace(",", ", "),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "NO"),
    "nulls": CLEAN.replace(",,", ",NULL,"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "extra column": CLEAN.replace("\n", ',"a, ""b""\nc"\n').replace('"a, ""b""\nc"', "note", 1),
    "commas and lines in a cell": CLEAN.replace("\n", ',"a,b,c,d,e,f,g,h,i,j\nUK, FR"\n').replace(
        '"a,b,c,d,e,f,g,h,i,j\nUK, FR"', "note", 1
    ),
    "json in a cell": CLEAN.replace("\n", ',"[\n {\n  ""a"": 1,\n  ""b"": 2\n }\n]"\n').replace(
        '"[\n {\n  ""a"": 1,\n  ""b"": 2\n }\n]"', "note", 1
    ),
    "inches": CLEAN.replace("\n", ',5" tv\n'),
    "ctrl-a after an x": re.sub("(?m)^(?=.)", "x,", CLEAN).replace(",", "\x01"),
    "gzip in two members": gzip.compress(CLEAN[:99].encode()) + gzip.compress(CLEAN[99:].encode()),
    "zstd": zstd(CLEAN),
    "bz2": bz2.compress(CLEAN.encode()),
    "json lines": FRAME.write_ndjson(),
    "parquet": parquet(FRAME),
    "parquet of other types": parquet(
        FRAME.with_columns(
            pl.col("ts").dt.epoch("ms"),
            pl.col("campaign_id").cast(pl.Categorical),
            pl.col("won").cast(pl.Int8),
            pl.col("market_price").fill_null(float("nan")),
            pl.col("cost").cast(pl.Decimal(9, 4)),
        )
    ),
    "parquet in gzip": gzip.compress(parquet(FRAME)),
}


@pytest.mark.parametrize("variant", SAME)
def test_gives_the_rows_of_the_clean_file(workspace, variant):
    expected = [
        {name: cell for name, cell in r.items() if cell is not None} for r in FRAME.to_dicts()
    ]
    assert first_rows(workspace, SAME[variant]) == expected


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-25 16:04:05",
        "2026-03-25T20:34:05+05:30",
        "2026-03-25 10:04:05 -0500",
        "2026-03-25 15:04:05 UTC",
        "2026-03-25T15:04:05.000000000Z",
        "1774451045",
        "1774451045.0",
        "1774451045000",
        "1774451045000000000",
        "20260325160405000",
        "25/03/2026 16:04:05",
        "3/25/2026 4:04:05 PM",
        "25.03.2026 16:04:05",
        "25 Mar 2026 16:04:05",
        "2026-03-25 11:04:05.000 America/New_York",
        "2026-03-25T11:04:05-04:00[America/New_York]",
        "2026-03-25 16:04:05 CET",
        "2026-03-25 15:04:05+00",
        "1.774451045E9",
    ],
)
def test_times_are_read_in_their_own_offset_or_else_the_workspaces_zone(workspace, written):
    paris = configured(workspace, 'timezone = "Europe/Paris"')
    for others in ([], [row(1)]):
        assert first_rows(paris, log(row(ts=written), *others))[0]["ts"] == MOMENT


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


LONG = log(*rows(400))
REFUSED = {
    "--date-order dmy or": log(row(ts="03/04/2026 10:00")),
    "1,234 is ambiguous": "day;campaign_id;budget\n2026-03-02;a;1,234\n",
    "1.234 is ambiguous": "day;campaign_id;budget\n2026-03-02;a;1.234\n",
    "1.500 is ambiguous": "day\tcampaign_id\tbudget\n2026-03-02\ta\t1.500\n2026-03-02\tb\t800\n",
    "the day or the year may come first": log(row(ts="26/03/14 10:00")),
    "impression_id is not whole.*spreadsheet": log(row(impression_id="1.23457E+17")),
    "Line 2 is not UTF-8.*--encoding": log(row(campaign_id="é")).encode("cp1252"),
    "not utf-8 text.*--encoding": CLEAN.encode("utf-16"),
    "gzip archive is truncated": gzip.compress(LONG.encode())[:-30],
    "gzip archive is truncated or damaged": flipped(gzip.compress(LONG.encode()), -6),
    "zstd archive is truncated": zstd(LONG)[:-30],
    "bz2 archive is truncated": bz2.compress(LONG.encode())[:-30],
    "Parquet file is truncated": parquet(FRAME)[:-30],
    "Line 102 has an unclosed quote": LONG.replace("i100,", '"i100,'),
    "Line 7 has an unclosed quote": LONG.replace("i5,", '"i5,').replace("i9,", 'i9",'),
    "Line 3 is longer than": gzip.compress(log(row(), "x" * 3_000_000).encode()),
    "5,009 columns": HEADER + ",x" * 5000 + "\n",
    "nests deeper": '{"a":' * 5000 + "1" + "}" * 5000,
    "one JSON document": FRAME.write_json(),
    "Excel": b"PK\x03\x04",
    "empty": "\n",
    "more than one column called": CLEAN.replace("conversions", "Cost"),
    "Missing column for impressions: bid": CLEAN.replace("bid", "offer"),
    "2 of 3 rows are bad.*line 2: won is not true or false: 'si'": CLEAN.replace("true", "si"),
    "ts is not a time: '1.77445E": log(row(ts="1.77445E+12")),
    "cost is not a number: 'yes'": log(row(cost="yes")),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_is_refused_whole_with_its_cause(workspace, cause):
    result = deliver(workspace, REFUSED[cause], table=None)
    assert result.status == "refused"
    assert re.search(cause, result.message), result.message
    assert not any(versions(workspace))


def test_options_settle_what_is_ambiguous(workspace):
    budgets = "day;campaign_id;budget\n03/04/2026;é;1.234\n"
    options = {"table": "campaigns", "encoding": "utf-16", "decimal": ",", "date_order": "dmy"}
    assert first_rows(workspace, budgets.encode("utf-16"), **options) == [
        {"day": date(2026, 4, 3), "campaign_id": "é", "budget": 1234}
    ]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(content, "FIRST_BLOCK_BYTES", 300)
    monkeypatch.setattr(content, "BLOCK_BYTES", 701)


@pytest.mark.usefixtures("small_blocks")
def test_a_short_row_and_a_long_one_do_not_hide_each_other(workspace):
    ragged = [row(20).rpartition(",")[0], row(21) + ",1"]
    result = deliver(workspace, log(*rows(6), *ragged, *rows(20)[6:]), max_bad_share=0.5)
    assert (result.rows_stored, column(workspace, "line", "quarantine")) == (20, [8, 9])


@pytest.mark.usefixtures("small_blocks")
def test_bad_rows_go_to_quarantine_with_their_line_and_reason(workspace):
    bad = {
        "value is not a number: 'abc'": row(value="abc"),
        "cost is negative": row(cost=-1),
        "bid is not finite": row(bid="inf"),
        "campaign_id is empty": row(campaign_id=" "),
        "a lost auction has a cost": row(won="false"),
        "ts is not a time: '2026-02-30 10:00'": row(ts="2026-02-30 10:00"),
        "ts is not in 1971 to 2099": row(ts="1970-01-01T00:00:00Z"),
        "it does not have 9 cells: it has 8": row().rpartition(",")[0],
        "it does not have 9 cells: it has 10": row() + ",1",
        "it is a row of totals": "Total,,,1,2,3,,4,5",
    }
    text = log(*rows(20), "", row(20, impression_id='"two\nlines"'), *bad.values(), row(21))
    result = deliver(workspace, text.replace("\n", "\r\n"), "day.csv", max_bad_share=0.5)
    assert (result.rows_stored, result.quarantined) == (22, len(bad))
    assert query(workspace, "SELECT file, line, reason, record FROM quarantine ORDER BY line") == [
        (result.file, line, *entry) for line, entry in enumerate(bad.items(), 25)
    ]
    assert column(workspace, "line")[-3:] == [21, 23, 35]


def test_real_world_oddities_are_not_bad_rows(workspace):
    odd = [row(0, bid=0), row(1, value=0), row(2, cost=9999), row(3, won="false", cost="")]
    assert deliver(workspace, log(*odd)).rows_stored == 4
    assert query(workspace, "SELECT cost, policy_id, exposure FROM impressions WHERE NOT won") == [
        (0, "untagged", None)
    ]


@pytest.mark.usefixtures("small_blocks")
def test_json_lines_keep_late_keys_and_objects_and_lose_only_bad_lines(workspace):
    decision = {"day": "2026-03-02", "campaign_id": 7, "policy_id": "p", "multiplier": 2}
    lines = [json.dumps(decision | {"step": step}) for step in range(9)]
    lines += ["{oops", "[1]", json.dumps(decision | {"step": 1.6})]
    lines += [json.dumps(decision | {"step": 9, "density": 0.5, "state": {"a": [1.5]}})]
    assert (
        deliver(workspace, "\n".join(lines), table="decisions", max_bad_share=1).rows_stored == 10
    )
    assert query(workspace, "SELECT campaign_id, density, state FROM decisions WHERE step = 9") == [
        ("7", 0.5, '{"a":[1.5]}')
    ]
    assert column(workspace, "reason", "quarantine") == [
        "it is not valid JSON",
        "it is not a JSON object",
        "step is not a whole number: '1.6'",
    ]


@given(
    table=st.lists(st.lists(st.text('a" \né', max_size=6), min_size=1, max_size=3), max_size=12),
    block_bytes=st.integers(1, 60),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_rows_and_lines_are_those_of_pythons_csv_reader(
    tmp_path_factory, table, block_bytes, line_end
):
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows([["a", "b"], *table])
    reference = csv.reader(io.StringIO(text.getvalue()))
    expected, line = {}, 1
    for cells in reference:
        expected[line], line = cells, reference.line_num + 1
    path = write(tmp_path_factory.getbasetemp() / "table.csv", text.getvalue())
    read, ragged = {1: ["a", "b"]}, set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(content, "FIRST_BLOCK_BYTES", 5)
        patch.setattr(content, "BLOCK_BYTES", block_bytes)
        reader = open_reader(
            content.Content(Source(path)), Format(None, FileMapping(header=["a", "b"])), path.parent
        )
        for parse in reader.batches({"a": "text", "b": "text"}):
            batch = parse()
            ragged |= set(batch.broken)
            for line, *cells in zip(batch.lines, *batch.cells.values(), strict=True):
                read[line] = [cell or "" for cell in cells]
    # A blank row may be dropped here or later.
    dropped = set(expected) - set(read) - ragged
    assert not "".join(cell for line in dropped for cell in expected.pop(line)).strip(" ")
    assert read == {line: cells for line, cells in expected.items() if len(cells) == 2}
    assert ragged == set(expected) - set(read)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, ("7", 5, None)),
        ({"cpa_target": 2}, ("7", 5, 2)),
        ({"CPA Target": "2.5"}, ("7", 5, 2.5)),
        ({"campaign_id": "007", "budget": 5.5}, ("007", 5.5, None)),
        ({"campaign_id": 2**70}, (str(2**70), 5, None)),
    ],
)
def test_a_json_line_may_be_shaped_unlike_the_first_ones(workspace, change, expected):
    budgets = [{"day": f"2026-03-{day}", "campaign_id": 7, "budget": 5} for day in range(10, 20)]
    budgets[-1] |= change
    deliver(workspace, "\n".join(map(json.dumps, budgets)), table="campaigns")
    stored = column(workspace, "(campaign_id, budget, cpa_target)", "campaigns")
    assert stored == [("7", 5, None)] * 9 + [expected]


def test_a_parquet_time_beyond_the_calendar_is_a_bad_row(workspace):
    times = pl.Series("ts", [1774451045 * 10**6, 2**58, None]).cast(pl.Datetime("us", "UTC"))
    deliver(workspace, parquet(FRAME.with_columns(times)), max_bad_share=1)
    assert column(workspace, "(line, reason)", "quarantine") == [
        (2, "ts is not in 1971 to 2099"),
        (3, "ts is empty"),
    ]


@pytest.mark.parametrize(("order", "month"), [({}, 4), ({"date_order": "mdy"}, 3)])
def test_dotted_dates_put_the_day_first_unless_told_otherwise(workspace, order, month):
    budgets = b"day,campaign_id,budget\n03.04.2026,a,1\n"
    (found,) = first_rows(workspace, budgets, table="campaigns", **order)
    assert found["day"] == date(2026, month, 7 - month)


def test_two_groups_of_thousands_show_the_decimal_mark(workspace):
    budgets = b'day,campaign_id,budget\n2026-03-02,a,"1,500,000"\n2026-03-02,b,800\n'
    found = first_rows(workspace, budgets, table="campaigns")
    assert [each["budget"] for each in found] == [1_500_000, 800]


def test_an_ignored_column_that_is_nearly_ours_is_named(workspace):
    result = deliver(workspace, CLEAN.replace("market_price", "marketprice_usd"))
    assert result.status == "ingested"
    assert "marketprice_usd (like market_price)" in result.message
