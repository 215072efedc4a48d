"""Budgets as people type them, one currency, and rows of one file that share a key."""

import io
import json
import re
import zipfile
from datetime import UTC, datetime

import openpyxl
import pytest

from sorl_data.ingest import preview
from tests.ingest.logs import HEADER, column, deliver, first_rows, log, refusal, row, write

COLUMNS = "day,campaign_id,budget"


def sheet(*rows, columns=COLUMNS):
    return "\n".join([columns, *(f"2026-03-02,{cells}" for cells in rows)])


def workbook(*rows, merged=(), formats=None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for cells in (["day", "campaign_id", "budget", "cpa_target"], *rows):
        book.active.append(cells)
    for cells in merged:
        book.active.merge_cells(cells)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.save(file)
    return file.getvalue()


def with_zero_results(content):
    """As XlsxWriter stores formulas."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", old.read(name)))
    return file.getvalue()


TWO_ROWS = ["2026-03-02", "a", 100, 12], ["2026-03-02", "b", 50, None]
FORMULA = workbook(["2026-03-02", "a", 100, "=C2/10"])
BUDGETS = {
    "codes": (sheet('a,"1,500.00 USD"', "b,usd 750", "c,$20"), [1500, 750, 20]),
    "euros": (sheet('a,"1.500,50 €"', "b,750 EUR"), [1500.5, 750]),
    "json whatever the decimal mark": (
        '{"day": "2026-03-02", "campaign_id": 1, "budget": 1.234}',
        [1.234],
    ),
    "total below": (sheet("a,100", "b,50", "Total,150"), [100, 50]),
    "total above": (sheet("All campaigns,150", "a,100", "b,50"), [100, 50]),
    "subtotals": (sheet("a,1", "b,2", "UK Total,3", "c,4", "Summe,4", "Grand Total,7"), [1, 2, 4]),
    "a campaign called Total": (sheet("a,100", "Total,70", "Total Gym,5"), [100, 70, 5]),
    "campaigns that add up by chance": (
        sheet("Total Gym,3", "a,1", "b,2", "all-products,3", "All Season Tyres,3"),
        [3, 1, 2, 3, 3],
    ),
    "a dash for no cents": (sheet('a,"1.500,- €"', 'b,"49,-"'), [1500, 49]),
    "a total that was never calculated": (workbook(*TWO_ROWS, ["Total", "", "=C2+C3"]), [100, 50]),
    "a report's totals": (sheet("a,100") + "\nTotal: Account, --,100\nTotal: Search,,", [100]),
}


@pytest.mark.parametrize("name", BUDGETS)
def test_gives_the_budgets_that_were_meant(workspace, tmp_path, name):
    text, expected = BUDGETS[name]
    options = {"decimal": ","} if "json" in name else {}
    (seen,) = preview(workspace, write(tmp_path / "budgets.csv", text), "campaigns", **options)
    assert seen.status == "readable"
    assert [each["budget"] for each in seen.first_rows] == expected


REFUSED = {
    "mixes the currencies £ and \\$.*contains\\(AMOUNT": sheet("a,$5", "b,£5"),
    "mixes the currencies EUR and USD": sheet("a,5,usd", "b,5,EUR", columns=f"{COLUMNS},Currency"),
    "mixes the currencies € and \\$": workbook(
        *TWO_ROWS, formats={"C2": '"$"0', "C3": "0 [$€-407]"}
    ),
    "currencies JPY and USD": sheet("a,5,USD", "b,5,JPY", columns=f"{COLUMNS},Currency Code"),
    "mixes the currencies JPY and £": "Currency: JPY\n" + sheet("a,£5"),
    "1.500 is ambiguous": sheet("a,1.500 €"),
    "12.000 is ambiguous": sheet("a,12.000", "b,750"),
    "budget is not a number: '5 CPM'": sheet("a,5 CPM"),
    "formula in D2, for cpa_target": FORMULA,
    "formula in D2.*no stored result": with_zero_results(FORMULA),
    "C2:C3 are merged": workbook(*TWO_ROWS, merged=["C2:C3"]),
    "line 2 and line 3.*budget \\(100.0 and 40.0\\).*--last-row-wins": sheet("a,100", "a,40"),
    "column that is not read": sheet("a,9,web", "a,9,app", columns=f"{COLUMNS},channel"),
    "same key.*differ in cost.*part of the id": log(row(), row(cost=0.1)),
    "same key.*differ in revenue": f"{HEADER},revenue\n{row()},5\n{row()},7",
    "time zone '\\(GMT-08:00\\) Pacific.*--log-timezone": "Time zone: (GMT-08:00) Pacific Time\n"
    + log(row(ts="2026-07-01 10:00")),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_is_refused_with_its_cause(workspace, cause):
    message = refusal(workspace, REFUSED[cause], table=None)
    assert re.search(cause, message), message


def test_the_last_row_counts_where_it_is_asked_to_or_only_brings_an_outcome(workspace):
    result = deliver(workspace, log(row(0), row(0, conversions=1)))
    assert "the last counts" in result.message
    deliver(workspace, log(row(1), row(1, bid=2, cost=0.1)), last_row_wins=True)
    assert column(workspace, "(cost, conversions)") == [(0.25, 1), (0.1, 0)]


def test_a_later_row_may_bring_a_second_conversion_with_its_revenue(workspace):
    deliver(workspace, f"{HEADER},revenue\n{row(conversions=1)},5\n{row(conversions=2)},9")
    assert column(workspace, "(conversions, revenue)") == [(2, 9)]


def test_a_currency_format_changes_no_cell_that_is_not_money(workspace):
    content = workbook(["2026-03-02", 101, 100, 4], formats=dict.fromkeys(["B2", "D2"], '"$"0'))
    mapping = 'columns.roas_target = "cpa_target"'
    (found,) = first_rows(workspace, content, mapping=mapping, table="campaigns")
    assert (found["campaign_id"], found["roas_target"]) == ("101", 4)


def test_a_merged_cell_stands_in_each_of_its_rows(workspace):
    found = first_rows(workspace, workbook(*TWO_ROWS, merged=["A2:A3", "D2:D3"]), table="campaigns")
    assert [(each["budget"], each["cpa_target"]) for each in found] == [(100, 12), (50, 12)]


@pytest.mark.parametrize("mapping", [None, 'columns.roas_target.unit = "percent"'])
def test_a_percent_sign_divides_once(workspace, mapping):
    text = sheet("a,9,400%", "b,9,250.00 %", columns=f"{COLUMNS},roas_target")
    found = first_rows(workspace, text, mapping=mapping, table="campaigns")
    assert [each["roas_target"] for each in found] == [4, 2.5]


@pytest.mark.parametrize(
    ("title", "hour"),
    [
        ("Parameters:TimeZone=Asia/Tokyo,,", 19),
        ("Time zone,UTC+09:00", 19),
        ("Time zone: (UTC) Coordinated Universal Time", 10),
    ],
)
def test_a_zone_above_the_header_is_that_of_the_times(workspace, title, hour):
    (found,) = first_rows(workspace, f"{title}\n" + log(row(ts=f"2026-03-02 {hour}:00")))
    assert found["ts"] == datetime(2026, 3, 2, 10, tzinfo=UTC)


def test_another_currency_is_refused_until_the_mapping_that_is_shown_converts_it(workspace):
    deliver(workspace, sheet("a,$5"), table="campaigns")
    bid = {"impid": "1", "price": 300, "cid": "a", "ext": {"value": 0.1}}
    response = json.dumps(
        {"ts": "2026-03-02", "id": "r", "cur": "JPY", "seatbid": [{"bid": [bid]}]}
    )
    result = deliver(workspace, response, table="bids", format="openrtb")
    assert "Its currency is JPY, and the workspace holds $" in result.message

    yen = sheet("b,1000,JPY", columns=f"{COLUMNS},currency")
    rules = re.findall(r"\w+ = \{.*?\" \}", deliver(workspace, yen, table="campaigns").message)
    text = "\n".join(["[columns]", *rules]).replace("AMOUNT", "budget").replace("RATE", "0.007")
    deliver(workspace, yen, table="campaigns", format=write(workspace.root / "m.toml", text))
    assert column(workspace, "budget", "campaigns") == [5, 7]
