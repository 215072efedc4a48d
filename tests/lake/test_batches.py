from datetime import date

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from sorl_data import lake
from sorl_data.ingest import ingest_rows
from sorl_data.lake import batches

DAYS = [date(2026, 3, 2), date(2026, 3, 3)]


def deliver(workspace, cursor, ids, **more):
    rows = pl.DataFrame({"impression_id": ids}).with_columns(
        ts=pl.format("2026-03-0{}T10:00:00Z", 2 + pl.col("impression_id") % 2),
        campaign_id=pl.format("c{}", pl.col("impression_id") % 3),
        value=0.5,
        bid=2.0,
        won=True,
        cost=1.0,
        **{name: pl.Series(cells) for name, cells in more.items()},
    )
    assert ingest_rows(workspace, rows, source="log", cursor=cursor).status == "ingested"


@pytest.mark.parametrize("has_events", [False, True])
def test_batches_have_the_rows_of_the_view(workspace, has_events):
    deliver(workspace, 1, range(400))
    deliver(workspace, 2, [400, 401, 402], x_age=["7", "NA", "1.5e+01"], x_zone=["NA", None, "é"])
    deliver(workspace, 3, [5], conversions=[1])
    if has_events:
        order = pl.DataFrame({"impression_id": [6], "ts": ["2026-03-04T10:00:00Z"]})
        ingest_rows(workspace, order, "conversions", source="orders", cursor=1)
    snapshot = lake.snapshot(workspace, "impressions")
    assert bool(snapshot.part_versions) == has_events
    columns = list(snapshot.contract.columns.values())
    with lake.connect(workspace) as connection:
        reader = batches.read_batches(lambda: connection, snapshot, DAYS, columns, ["campaign_id"])
        read = reader.read_all()
        lake.create_view(connection, snapshot)
        expected = connection.sql("FROM impressions").pl()
    assert read["campaign_id"].type == batches.CODED
    found = pl.DataFrame(read).cast({"campaign_id": pl.String})
    assert_frame_equal(found.sort("impression_id"), expected.sort("impression_id"))


def test_a_query_that_fails_late_raises_the_error_of_one_that_fails_at_once():
    with duckdb.connect() as connection:
        rows = connection.sql("SELECT if(i < 900000, i, error('late')) FROM range(1000000) t(i)")
        with pytest.raises(duckdb.Error, match="late"):
            list(batches._batches_of_query(rows, rows.limit(0).to_arrow_table().schema))
