"""A collection of files as warehouses deliver them, kept outside this repository."""

from datetime import UTC, datetime

import pytest

from sorl_data.ingest import ingest
from sorl_data.replay import export_transitions
from tests.ingest.logs import configured, query, write

FIRST = datetime(2026, 3, 2, 10, tzinfo=UTC)
USUAL = [(40, 5.0, ["101", "102"], FIRST)]
TOTALS = (
    "SELECT count(*), sum(cost), list_sort(list(DISTINCT campaign_id)), min(ts) FROM impressions"
)
BUDGETS = "SELECT count(*), sum(budget) FROM campaigns"
READ_AS_THEY_ARE = [
    *("delta-folder", "empty-parts", "glob-temporary", "int96-zone", "zone-name-format"),
    *("literal-z-format", "zone-name-plain", "avazu-format", "decimal-ids", "float-campaign-csv"),
    *("bignumeric", "hive-ctrl-a", "firehose-concatenated", "openrtb-arrays", "avro", "orc"),
    *("zipped", "hadoop-snappy", "hadoop-deflate"),
]
OTHER_RESULTS = {
    "hive-optional-column": (
        "SELECT policy_id, count(*) FROM impressions GROUP BY 1 ORDER BY 1",
        [("pid-a", 20), ("pid-b", 20)],
    ),
    "hive-budget-day": (BUDGETS, [(4, 600)]),
    "xlsx-budgets": (BUDGETS, [(2, 300)]),
    "fraction-format": (TOTALS, [(*USUAL[0][:3], FIRST.replace(microsecond=250_000))]),
    "excel-blank-rows": ("SELECT count(*) FROM impressions", [(30,)]),
}


@pytest.fixture
def deliver(outside_data, workspace):
    if not (outside_data / "deliveries").is_dir():
        pytest.skip("SORL_PUBLIC_LOGS has no deliveries folder")

    def deliver(case, **options):
        folder = outside_data / "deliveries" / case
        settings, mapping = folder / "sorl.toml", folder / "m.toml"
        opened = configured(workspace, settings.read_text()) if settings.exists() else workspace
        path = folder / "in/**/*.parquet" if case == "glob-temporary" else next(folder.glob("in*"))
        options = {"format": mapping if mapping.exists() else None} | options
        results = ingest(
            opened, path, "campaigns" if "budget" in case else "impressions", **options
        )
        refusals = [result.message for result in results if result.status == "refused"]
        return " ".join(refusals), lambda sql: query(opened, sql)

    return deliver


@pytest.mark.parametrize("case", [*READ_AS_THEY_ARE, *OTHER_RESULTS])
def test_gives_its_right_result(deliver, case):
    sql, expected = OTHER_RESULTS.get(case, (TOTALS, USUAL))
    refusal, ask = deliver(case)
    assert not refusal
    assert ask(sql) == expected


@pytest.mark.parametrize("case", ["spark-backslash-quotes", "redshift-escape"])
def test_is_read_with_the_option_that_the_refusal_names(deliver, case):
    assert "--backslash-escapes" in deliver(case)[0]
    assert deliver(case, backslash_escapes=True)[1](TOTALS) == USUAL


def test_an_hour_stamp_is_read_with_the_format_that_the_refusal_names(deliver, tmp_path):
    assert 'format = "%Y%m%d%H"' in deliver("hour-stamp")[0]
    mapping = write(tmp_path / "m.toml", 'columns.ts.format = "%Y%m%d%H"')
    assert deliver("hour-stamp", format=mapping)[1](TOTALS) == USUAL


def test_relative_times_are_read_once_the_mapping_has_an_origin(deliver, outside_data, tmp_path):
    case = "criteo-relative-time"
    assert "origin" in deliver(case)[0]
    text = (outside_data / "deliveries" / case / "m.toml").read_text()
    mapping = write(
        tmp_path / "m.toml", text.replace('"%s"', '"%s", origin = 2026-03-02T10:00:00Z')
    )
    assert deliver(case, format=mapping)[1](TOTALS) == [(40, 5.0, ["101"], FIRST)]


def test_the_file_whose_ids_a_float_rounded_is_refused(deliver):
    refusal, ask = deliver("float-ids")
    assert "float column has rounded it" in refusal
    assert ask(TOTALS) == USUAL


def test_the_day_that_is_cut_off_is_not_exported(deliver, workspace, outside_data, tmp_path):
    deliver("cut-off-day")
    ingest(workspace, outside_data / "deliveries/cut-off-day/budgets.csv", "campaigns")
    counts = export_transitions(workspace, tmp_path / "out.npz")
    assert (counts["episodes"], counts["episodes_left_out"]) == (3, 1)
