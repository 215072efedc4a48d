"""Single files as warehouses write them give the rows of a plain CSV file."""

import io
import json
import lzma
import re
import struct
import uuid
import zipfile
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import cramjam
import fastavro
import openpyxl
import pyarrow as pa
import pytest
from fastavro import _write_py
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import orc

from sorl_data.ingest import content, preview
from sorl_data.ingest.mappings import FileMapping, Format
from sorl_data.ingest.readers import open_reader
from sorl_data.ingest.sources import Source
from sorl_data.server.messages import DecisionRequest
from tests.ingest.logs import configured, first_rows, log, parquet_of, refusal, row, write

MOMENT = datetime(2026, 3, 2, 10, 0, 0, 250_000, tzinfo=UTC)
ROW = {"ts": MOMENT, "campaign_id": "101", "value": 0.07, "bid": 0.5, "won": True, "cost": 0.25}
CSV = "ts,campaign_id,value,bid,won,cost\n2026-03-02T10:00:00.25Z,101,0.07,0.5,true,0.25\n"
JSON = json.dumps(ROW, default=str)
TEXT = CSV.encode()


@pytest.fixture
def workspace(workspace):
    return configured(workspace, 'timezone = "America/New_York"')


def table(**columns):
    arrays = {name: [cell] for name, cell in ROW.items()}
    return pa.table(arrays | columns)


def decimals(text, type):
    return pa.array([Decimal(text)], type)


def orc_of(rows):
    file = io.BytesIO()
    orc.write_table(rows, file, compression="zstd")
    return file.getvalue()


def avro_of(types, cells=None, codec="null"):
    plain = {"ts": {"type": "long", "logicalType": "timestamp-micros"}, "campaign_id": "string"}
    plain |= {"value": "double", "bid": "float", "won": "boolean", "cost": ["null", "double"]}
    fields = [{"name": name, "type": type} for name, type in (plain | types).items()]
    file = io.BytesIO()
    schema = {"type": "record", "name": "Root", "fields": fields}
    fastavro.writer(file, schema, [ROW | (cells or {})], codec)
    return file.getvalue()


def avro_in_zstandard():
    """fastavro cannot write it without a further package."""

    def write_block(encoder, block, level):
        encoder.write_bytes(bytes(cramjam.zstd.compress(block)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(_write_py.BLOCK_WRITERS, "zstandard", write_block)
        patch.setattr(fastavro, "writer", _write_py.writer)
        return avro_of({}, codec="zstandard")


def workbook_of(**sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for cells in rows:
            sheet.append(cells)
    workbook.save(file)
    return file.getvalue()


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CSV)
    return file.getvalue()


def sized(packed):
    return struct.pack(">I", len(bytes(packed))) + bytes(packed)


def hadoop_blocks(pack):
    """Two blocks, the second of two chunks."""
    first = struct.pack(">I", 10) + sized(pack(TEXT[:10]))
    return (
        first
        + struct.pack(">I", len(TEXT) - 10)
        + sized(pack(TEXT[10:30]))
        + sized(pack(TEXT[30:]))
    )


NEW_YORK_CLOCK = datetime(2026, 3, 2, 5, 0, 0, 250_000)
NUMERIC = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9}
SHEET = [["Report"], [], list(ROW), [NEW_YORK_CLOCK, 101, 0.07, 0.5, True, 0.25, None]]
ARCHIVES = {
    "log.deflate": zlib.compress(TEXT[:20]) + zlib.compress(TEXT[20:]),
    "log.snappy": hadoop_blocks(cramjam.snappy.compress_raw),
    "log.lz4": hadoop_blocks(lambda text: cramjam.lz4.compress_block(text, store_size=False)),
    "framed snappy": bytes(cramjam.snappy.compress(TEXT)),
    "java snappy": b"\x82SNAPPY\0" + bytes(8) + sized(cramjam.snappy.compress_raw(TEXT)),
    "framed lz4": bytes(cramjam.lz4.compress(TEXT)),
    "xz": lzma.compress(TEXT),
    "zip": zipped("logs/a.csv", "__MACOSX/logs/._a.csv"),
    "orc": orc_of(table(campaign_id=decimals("101", pa.decimal128(38, 9)))),
    "avro": avro_of({}, codec="snappy"),
    "xlsx": workbook_of(notes=[["Read me"]], log=SHEET),
}
SAME = ARCHIVES | {
    "int96": parquet_of(table(), use_deprecated_int96_timestamps=True, store_schema=False),
    "parquet with a local clock": parquet_of(table(ts=[NEW_YORK_CLOCK])),
    "parquet with an offset": parquet_of(
        table(ts=pa.array([MOMENT], pa.timestamp("ms", "+05:30")))
    ),
    "bignumeric": parquet_of(
        table(
            campaign_id=decimals("101", pa.decimal256(76, 38)),
            value=decimals("0.07", pa.decimal256(76, 38)),
        )
    ),
    "avro in zstandard": avro_in_zstandard(),
    "float id": parquet_of(table(campaign_id=[101.0])),
    "binary id": parquet_of(table(campaign_id=[b"101"])),
    "float id in csv": CSV.replace("101", "101.0"),
    "decimal id in csv": CSV.replace("101", "101.000000000"),
    "java's float id": CSV.replace("101", "1.01E2"),
    "avro with logical types": avro_of(
        {
            "ts": ["null", {"type": "long", "logicalType": "local-timestamp-millis"}],
            "campaign_id": NUMERIC,
            "value": NUMERIC | {"precision": 77, "scale": 38},
        },
        {"ts": NEW_YORK_CLOCK, "campaign_id": Decimal(101), "value": Decimal("0.07")},
    ),
    "avro with bigquery's datetime and a union": avro_of(
        {"ts": {"type": "string", "logicalType": "datetime"}, "campaign_id": ["long", "string"]},
        {"ts": NEW_YORK_CLOCK.isoformat(), "campaign_id": 101},
    ),
    "ctrl-a": CSV.replace(",", "\x01"),
    "bigquery's json": JSON.replace("+00:00", " UTC"),
}


@pytest.mark.parametrize("name", SAME)
def test_gives_the_plain_files_row(workspace, name):
    assert first_rows(workspace, SAME[name], name) == [ROW]


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_file_that_is_cut_short_is_refused(workspace, name):
    assert "truncated" in refusal(workspace, ARCHIVES[name][:-5], name)


def with_long_value(length, rows):
    users = pa.DictionaryArray.from_arrays(pa.repeat(0, rows).cast(pa.int32()), ["u" * length])
    rows = table().take([0] * rows).append_column("user_id", users)
    return parquet_of(
        rows, compression="zstd", store_schema=False, dictionary_pagesize_limit=1 << 30
    )


REFUSED = {
    "user_id has a cell over the limit": with_long_value(2_000_000, 5000),
    "rows unpack to 500,": with_long_value(500_000, 5000),
    "holds 2 files. Unpack": zipped("a.csv", "b.csv"),
    "compressed with LZO": b"\x89LZO\0\r\n",
    "Hadoop sequence file": b"SEQ\x06\0",
    "sheets 'Sheet', 'a', 'b'. .* --sheet": workbook_of(a=SHEET, b=SHEET),
    "clock of the cluster.*--log-timezone": orc_of(table(ts=[NEW_YORK_CLOCK])),
    "no header.*--header": CSV.splitlines()[1].replace(",", "|"),
    "campaign_id is empty": CSV.replace("101", "\\N"),
    'format = "%Y%m%d%H"': parquet_of(table(ts=[2026030210])),
    'format = "%y%m%d%H%M"': log(row(ts=2603021000)),
    "--date-order dmy, mdy or ymd": log(row(ts="13/10/21 10:00")),
    "--log-timezone the zone that an abbreviation": log(row(ts="2026-03-02 10:00:00 PST")),
    "rounded it: '4.87": parquet_of(table(campaign_id=[4873214862074861001.0])),
    "rounded it: '16777216": parquet_of(table(campaign_id=pa.array([2.0**24], pa.float32()))),
    "rounded it: '4.8732148620748611E18": CSV.replace("101", "4.8732148620748611E18"),
    "rounded it: '4.873214862074861e": CSV.replace("101", "4.873214862074861e+18"),
    "rounded it: '4.87321486207486E": workbook_of(
        log=[list(ROW), [NEW_YORK_CLOCK, 4873214862074860000, 1, 1, True, 1]]
    ),
    "backslash before a quote.*--backslash-escapes": CSV.replace("101", r'"say \"hi\" now"'),
    "unclosed quote.*--backslash-escapes": CSV.replace("101", r'"5\""'),
    "seems to escape.*--backslash-escapes": CSV.replace("101", r"a\,b"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_is_refused_with_its_cause_and_the_way_out(workspace, cause):
    message = refusal(workspace, REFUSED[cause])
    assert re.search(cause, message), message


def test_options_settle_those_refusals(workspace):
    assert first_rows(workspace, workbook_of(a=[list(ROW)], b=SHEET), sheet="b") == [ROW]
    on_utc_clock = orc_of(table(ts=[MOMENT.replace(tzinfo=None)]))
    assert first_rows(workspace, on_utc_clock, log_timezone="UTC") == [ROW]
    (found,) = first_rows(
        workspace, "day,campaign_id,budget\n13/10/21,a,1", table="campaigns", date_order="ymd"
    )
    assert found["day"] == date(2013, 10, 21)


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_workbooks_cells_are_read_as_they_are(workspace, options):
    text = '"a",\\ b\nc\\'
    sheet = [[*ROW, "user,id"], [NEW_YORK_CLOCK, 101, 0.07, 1.234, True, 0.25, text]]
    found = first_rows(workspace, workbook_of(log=sheet), **options)
    assert found == [ROW | {"bid": 1.234, "user_id": text}]


def test_long_ids_keep_every_digit_and_a_policys_name_keeps_its_zero(workspace):
    long, random = 4873214862074861001, uuid.UUID(int=7)
    ids = {"impression_id": decimals(long, pa.decimal128(38, 9)), "policy_id": ["2.0"]}
    (found,) = first_rows(
        workspace, parquet_of(table(**ids, user_id=pa.array([random.bytes], pa.uuid())))
    )
    assert found == ROW | {"impression_id": str(long), "policy_id": "2.0", "user_id": str(random)}
    fixed = {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}
    (found,) = first_rows(workspace, avro_of({"user_id": fixed}, {"user_id": random.bytes}))
    assert found["user_id"] == str(random)
    mapping = "columns.campaign_id.verbatim = true"
    assert (
        first_rows(workspace, SAME["float id in csv"], mapping=mapping)[0]["campaign_id"] == "101.0"
    )


@pytest.mark.parametrize("id", ["a" * 256, "é" * 256, "a" * 257, "a\nb", "a\tb", "a\x1f", "a b"])
def test_a_campaign_id_is_taken_only_if_the_server_takes_it(workspace, tmp_path, id):
    try:
        DecisionRequest(campaign_id=id, day="2026-03-02", budget=1.0)
        expected = "readable"
    except ValueError:
        expected = "refused"
    path = write(tmp_path / "log", parquet_of(table(campaign_id=[id])))
    assert preview(workspace, path)[0].status == expected


@pytest.fixture
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(content, "FIRST_BLOCK_BYTES", 400)
    monkeypatch.setattr(content, "BLOCK_BYTES", 1)


@pytest.mark.usefixtures("tiny_chunks")
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"a \"b\", c\\"', 'a "b", c\\'),
        (r"a\,b\\", "a,b\\"),
        ("a\\\r\\\nb", "a\r\nb"),
        (r"\N", None),
    ],
)
def test_backslash_escapes(workspace, written, meant):
    header, line = CSV.splitlines()
    text = f"{header},user_id\n" + f"{line},{'x' * 290}\n" + f"{line},{written}\n" * 2
    found = first_rows(workspace, text, backslash_escapes=True)
    assert [each.get("user_id") for each in found[1:]] == [meant] * 2


@pytest.mark.usefixtures("tiny_chunks")
@pytest.mark.parametrize("between", ["", " ", "\n"])
def test_json_objects_may_follow_one_another_on_a_line(workspace, between):
    tricky = [ROW | {"user_id": text} for text in ("}{", '}{"a":', "} {", "a}{", "x")]
    text = between.join(json.dumps({"user_id": ""} | each, default=str) for each in tricky)
    assert first_rows(workspace, text) == tricky


def test_a_concatenated_file_may_be_longer_than_a_line(workspace, tmp_path):
    (seen,) = preview(workspace, write(tmp_path / "log", JSON * 12_000))
    assert (seen.rows_read, seen.quarantined) == (12_000, 0)


def response(*seats):
    bids = [{"bid": [{"cid": cid, "price": price} for cid, price in seat]} for seat in seats]
    return {"ts": "2026-03-02T10:00:00Z", "value": 1.0, "won": False, "cost": 0.0, "seatbid": bids}


RESPONSES = [response([("a", 1.0), ("b", 2.0)], [("c", 3.0)]), response(), response([("d", 4.0)])]
WRITERS = {
    "json": lambda rows: "\n".join(map(json.dumps, rows)),
    "json by line": lambda rows: "\n\n".join(map(json.dumps, rows)),
    "parquet": parquet_of,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("path", "rows", "expected"),
    [
        ("seatbid.0.bid.0", RESPONSES[::2], "a1 d4"),
        ("seatbid[0].Bid[0]", RESPONSES[::2], "a1 d4"),
        ("seatbid.*.bid.*", RESPONSES, "a1 b2 c3 d4"),
        ("seatbid.*.bid.0", RESPONSES, "a1 c3 d4"),
    ],
)
def test_a_mapping_reaches_into_arrays(workspace, writer, path, rows, expected):
    mapping = f'[columns]\ncampaign_id = "{path}.cid"\nbid = "{path}.price"'
    found = first_rows(workspace, WRITERS[writer](rows), mapping=mapping)
    assert " ".join(f"{each['campaign_id']}{each['bid']:g}" for each in found) == expected


def test_one_bad_element_does_not_take_the_others_with_it(workspace, tmp_path):
    mapping = '[columns]\ncampaign_id = "seatbid.0.bid.*.cid"\nbid = "seatbid.0.bid.*.price"'
    path = write(tmp_path / "log", json.dumps(response([("a", -1), ("b", 2)])))
    (seen,) = preview(workspace, path, format=write(tmp_path / "m.toml", mapping), max_bad_share=1)
    assert (seen.rows_read, seen.quarantined, seen.first_rows[0]["campaign_id"]) == (2, 1, "b")


def test_a_mapping_reaches_into_a_map(workspace):
    tags = {"type": "map", "values": "string"}
    file = avro_of({"tags": tags}, {"tags": {"policy": "p"}})
    assert first_rows(workspace, file, mapping='columns.policy_id = "tags.policy"') == [
        ROW | {"policy_id": "p"}
    ]


def maybe_list(item):
    return st.none() | st.lists(item, max_size=3)


@given(
    rows=st.lists(
        maybe_list(st.none() | st.fixed_dictionaries({"b": maybe_list(st.integers(0, 9))})),
        max_size=4,
    ),
    path=st.sampled_from(["a.*.b.*", "a.1.b.*", "a.*.b.1", "a.0.b.2"]),
)
def test_a_path_gives_the_same_cells_in_arrow_and_in_json(tmp_path_factory, rows, path):
    arrays = pa.array(
        [[{"b": [1, 2, 3]}] * 2, *rows], pa.list_(pa.struct({"b": pa.list_(pa.int64())}))
    )
    lines = "\n".join(json.dumps({"a": row}) for row in arrays.to_pylist())
    format, found = Format(None, FileMapping(keep=[path])), []
    for written in (lines, parquet_of(pa.table({"a": arrays}))):
        file = write(tmp_path_factory.getbasetemp() / "nested", written)
        reader = open_reader(content.Content(Source(file)), format, file.parent)
        batch = next(reader.batches({path: ""}))()
        found.append(list(zip(batch.lines, batch.cells[path].cast(int), strict=True)))
    assert found[0] == found[1]
    assert found[0][0] == (1, int(path[-1].replace("*", "0")) + 1)


@pytest.mark.parametrize(
    ("format", "written"),
    [
        ("%Y-%m-%d %H:%M:%S.%f %Z", "2026-03-02 19:00:00.250 Asia/Tokyo"),
        ("%Y-%m-%d %H:%M:%S.%f %Z", "2026-03-02 10:00:00.250 UTC"),
        ("%Y-%m-%d %H:%M:%S.%f %Z", "2026-03-02 15:30:00.250 +05:30"),
        ("%a %b %d %H:%M:%S.%f %Z %Y", "Mon Mar 02 05:00:00.25 EST 2026"),
        ("%Y-%m-%dT%H:%M:%S.%f%z[%Z]", "2026-03-02T19:00:00.25+09:00[Asia/Tokyo]"),
        ("%Y-%m-%dT%H:%M:%S.%fZ", "2026-03-02T10:00:00.25Z"),
        ("%Y-%m-%d %H:%M:%S.%f UTC", "2026-03-02 10:00:00.25 UTC"),
        ("%Y-%m-%d %H:%M:%S.%f+00:00", "2026-03-02 10:00:00.25+00:00"),
        ("%Y-%m-%d %H:%M:%S.%f+00", "2026-03-02 10:00:00.25+00"),
        ("%Y%m%d%H%M%S%f", "20260302050000250"),
        ("%Y%m%d%H%M%S%f", "20260302050000250000"),
        ("%Y-%m-%d %H:%M:%S,%f", "2026-03-02 05:00:00,250"),
        ("%s", "1772445600.25"),
        ("%y%m%d%H", "26030205"),
        ("%Y-%m-%d %I%p", "2026-03-02 05AM"),
    ],
)
def test_a_format_keeps_the_zone_and_the_fraction(workspace, format, written):
    mapping = f'columns.ts.format = "{format}"'
    (found,) = first_rows(workspace, log(row(ts=f'"{written}"')), mapping=mapping)
    assert found["ts"] == (MOMENT if "25" in written else MOMENT.replace(microsecond=0))


@pytest.mark.parametrize(
    ("rule", "count"),
    [('origin = "2026-03-02"', 18000.25), ("origin = 2026-03-02T10:00:00Z, scale = 0.001", 250)],
)
def test_times_may_count_from_an_origin(workspace, rule, count):
    (found,) = first_rows(workspace, log(row(ts=count)), mapping=f"columns.ts = {{ {rule} }}")
    assert found["ts"] == MOMENT


def test_an_abbreviation_tells_the_repeated_hours_apart(workspace):
    text = log(*(row(ts=f"2026-11-01 01:30:00 {name}") for name in ("EDT", "EST")))
    assert [each["ts"].hour for each in first_rows(workspace, text)] == [5, 6]
