"""A lake that an earlier fault has left stuck or short."""

import json

import pytest

from sorl_data import lake
from sorl_data.contracts import contract
from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox
from sorl_data.lake.transactions import transaction
from tests.ingest.logs import column, deliver, log, row, write

REFUSED_COLUMNS = ["customer_id", "x_age", "x_Age", "ingest_id", "line", "revised_by"]


def lose_commits(workspace, table, count=1):
    for commit in sorted(workspace.lake_table(table).glob("_delta_log/*.json"))[-count:]:
        commit.unlink()


@pytest.mark.parametrize("table", ["impressions", "ingests"])
def test_a_lost_last_commit_is_found_and_made_again(workspace, table, caplog):
    deliver(workspace, log(row(0)))
    deliver(workspace, log(row(0, conversions=1), row(1)))
    before = lake.snapshot(workspace, table)
    lose_commits(workspace, table)
    with pytest.raises(SorlError, match=f"{table} has lost commits"):
        lake.snapshot(workspace, table)
    ingest_inbox(workspace)
    assert "had lost its last commit" in caplog.text
    assert lake.snapshot(workspace, table) == before
    assert column(workspace, "conversions") == [1, 0]


def test_nothing_is_written_on_top_of_a_greater_loss(workspace):
    for number in range(3):
        deliver(workspace, log(row(number)))
    lose_commits(workspace, "impressions", 2)
    for number in (2, 3):  # The first of them must not pass for ingested.
        with pytest.raises(SorlError, match="restore the lake from a backup"):
            deliver(workspace, log(row(number)))


def test_columns_that_delta_refuses_are_never_journalled(workspace):
    with pytest.raises(SorlError, match="x_Age"), transaction(workspace) as writing:
        writing.change(contract("customers").with_context(REFUSED_COLUMNS), [], [], {}, 1)
    assert not workspace.lake_journal.exists()


def test_a_journal_that_cannot_be_committed_is_dropped(workspace, caplog):
    orphan = write(workspace.lake_table("customers") / "customers-000001-00000-0.parquet", "")
    change = {
        "version_before": None,
        "columns": REFUSED_COLUMNS,
        "add": {orphan.name: 1},
        "remove": [],
    }
    write(
        workspace.lake_journal, json.dumps({"format_version": 1, "tables": {"customers": change}})
    )
    mapping = write(workspace.root / "ours.toml", "columns.x_Age = { scale = 0.01 }")
    deliver(workspace, "customer_id,x_Age\nu,50\n", table="customers", format=mapping)
    assert "is dropped" in caplog.text
    assert not orphan.exists()
    assert column(workspace, "x_age", "customers") == [0.5]
