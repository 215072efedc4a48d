"""A night on event streams."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from sorl_data.ingest import ingest, ingest_rows
from sorl_data.lake.writing import editing
from sorl_data.market.stream_sample import sample_log
from sorl_data.query import query
from sorl_data.registry import Registry, describe
from sorl_data.upkeep import collect_garbage, examine
from tests.conftest import small_market
from tests.nightly.faults import quick_night
from tests.nightly.logs import day, new_workspace

pytestmark = pytest.mark.slow


def test_a_night_on_the_streams_learns_what_one_on_the_joined_log_does(tmp_path, monkeypatch):
    market, workspace = small_market(), new_workspace(tmp_path / "streams")
    results = [market.run_day(day(number), market.even_pacer()) for number in range(1, 6)]
    # Each conversion event is one conversion, and the joined log says when it came.
    log = pl.concat(result.impressions for result in results).with_columns(
        pl.col("conversions").clip(upper_bound=1)
    )
    events = log.with_columns(pl.col("ts") + pl.duration(seconds=90))
    known = ["ts", "campaign_id", "impression_id"]
    streams = {
        "conversions": events.filter(pl.col("conversions") > 0).select(*known, "revenue"),
        "wins": events.filter("won").select(*known, "cost", "market_price"),
        "losses": events.filter(~pl.col("won")).select(*known, "market_price"),
        "bids": log.drop("won", "cost", "market_price", "conversions", "revenue"),
        "campaigns": pl.concat(result.campaigns for result in results),
    }
    for table, rows in streams.items():
        rows.write_parquet(workspace.inbox / table / "part.parquet", mkdir=True)
    joined = new_workspace(tmp_path / "joined")
    converted_at = pl.when(pl.col("conversions") > 0).then(events["ts"])
    log.with_columns(converted_at=converted_at).write_parquet(joined.inbox / "log.parquet")
    streams["campaigns"].write_parquet(joined.inbox / "campaigns.parquet")
    for each in (workspace, joined):
        assert quick_night(each).verdict == "promoted"
    episodes = (
        "SELECT spend, value, conversions, optimal_value FROM episodes ORDER BY day, campaign_id"
    )
    assert query(workspace, episodes) == query(joined, episodes)
    # Only the streams say how late the wins were heard of.
    streamed, whole = (
        Registry(each).policy("champion").model.profiles for each in (workspace, joined)
    )
    assert streamed.log_reference.tolist() == whole.log_reference.tolist()
    assert streamed.notice_delay[:, 1].all() and not whole.notice_delay.any()

    # Lineage outlives the compaction of the events that the policy saw, and gc.
    sources = describe(workspace)["sources"]
    assert {source["table"] for source in sources} == set(streams)
    monkeypatch.setattr(editing, "FILES_PER_COMPACTION", 2)
    again = streams["wins"].with_columns(pl.col("ts") + pl.duration(seconds=1))
    ingest_rows(workspace, again, "wins", source="retries", cursor=1)
    collect_garbage(workspace, keep_days=0)
    assert describe(workspace)["sources"] == sources
    assert not [finding for finding in examine(workspace) if finding.state == "problem"]


def test_the_sample_streams_and_their_mapping_give_the_log_that_they_were_cut_from(workspace):
    folder = Path(__file__).parents[2] / "data/streams"
    results = ingest(workspace, folder, table=None, format=folder / "mapping.toml")
    assert {(result.status, result.quarantined, result.message) for result in results} == {
        ("ingested", 0, "")
    }
    columns = "impression_id, campaign_id, won, 1000 * cost AS cost, 1000 * bid AS bid"
    joined = pl.DataFrame(query(workspace, f"SELECT {columns} FROM impressions"))
    assert_frame_equal(joined, sample_log()[0].select(joined.columns), check_row_order=False)
