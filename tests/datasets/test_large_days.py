"""Shards, partial reading and summaries, with their thresholds lowered to small logs."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from sorl_data import lake
from sorl_data.datasets import sampling, shard_build, sharding, stored
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_auctions, read_catalog
from sorl_data.errors import SorlError
from sorl_data.estimate import summaries
from sorl_data.estimate.prices.sample import fit_prices, sample_auctions
from sorl_data.estimate.summaries import SummaryStore
from sorl_data.ingest import ingest, ingest_rows
from sorl_data.market import PRESETS, Market
from sorl_data.nightly.builds import discard_damaged
from sorl_data.query import query
from sorl_data.replay.curves import CurveReplay
from sorl_data.replay.drawn_prices import load_auctions
from sorl_data.replay.window import Window
from sorl_data.support.shards import spreading_over
from sorl_data.upkeep import examine
from sorl_data.workspace import Workspace
from tests.logs import auction, catalog_of, deliver, workspace_with
from tests.registry.policies import damage

pytestmark = pytest.mark.slow

STEPS, DAYS = 12, [date(2026, 3, 1) + timedelta(offset) for offset in range(3)]
TABLES = ("auctions", "episodes", "transitions", "conversion_counts")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Three explored days with both types of auction and unknown prices, each in two files."""
    workspace = workspace_with(tmp_path_factory.mktemp("logs"), f"steps_per_day = {STEPS}")
    changes = {"campaigns": 5, "steps_per_day": STEPS, "impressions_per_step": 150}
    market = Market(replace(PRESETS["exchange"], **changes))
    days = [market.run_day(day, market.even_pacer()) for day in DAYS]
    impressions = pl.concat(day.impressions for day in days).with_columns(policy_id=pl.lit("p"))
    steps = pl.DataFrame({"step": range(STEPS), "multiplier": np.geomspace(1e4, 2e4, STEPS)})
    campaigns = pl.concat(day.campaigns for day in days)
    decisions = campaigns.select("day", "campaign_id").join(steps, how="cross")
    drawn = {"policy_id": pl.lit("p"), "planned_multiplier": 1.5e4, "density": 1.0}
    for table, rows in (
        ("impressions", impressions[1::2]),
        ("impressions", impressions[::2]),
        ("campaigns", campaigns),
        ("decisions", decisions.with_columns(**drawn)),
    ):
        rows.write_parquet(path := workspace.root / "delivery.parquet")
        ingest(workspace, [path], table)
    return workspace


@pytest.fixture
def workspace(logs, tmp_path):
    return Workspace.open(shutil.copytree(logs.root, tmp_path / "ws"))


def tables_of(workspace):
    names = ", ".join(f"(SELECT list({name}) FROM {name}) AS {name}" for name in TABLES)
    lists = pl.DataFrame(query(workspace, f"SELECT {names}"))
    tables = {name: lists[name][0].struct.unnest() for name in TABLES}
    return {name: rows.sort(rows.columns) for name, rows in tables.items()}


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_day_comes_out_the_same_alone_with_others_and_in_shards(
    workspace, monkeypatch, on_cluster
):
    def twice_and_backwards(work, shards):
        yield from reversed([work(shard) and work(shard) for shard in reversed(shards)])

    together, columns = tables_of(workspace), ["arrival", "value", "x_exchange"]
    catalog = catalog_of(workspace)
    some = read_auctions(catalog[[0, 1, 3, 4, 7]], columns)
    shutil.rmtree(next(workspace.derived_days.glob(f"{DAYS[1]}_*")))
    build(workspace)
    shutil.rmtree(next(workspace.derived_days.glob(f"{DAYS[0]}_*")))
    monkeypatch.setattr(
        sharding, "SHARD_ROWS", catalog.filter(day=DAYS[0])["auctions"].sum() // 3 + 1
    )
    with spreading_over(twice_and_backwards) if on_cluster else nullcontext():
        folder = build(workspace)[DAYS[0]]
    assert len(list(folder.glob("auctions-*"))) > 1
    assert {path.name for path in folder.iterdir()} == {
        *stored.read_contents(folder),
        "contents.json",
    }
    assert_frame_equal(read_auctions(catalog_of(workspace)[[0, 1, 3, 4, 7]], columns), some)
    for name, rows in tables_of(workspace).items():
        money = pl.selectors.ends_with("money_left")
        assert_frame_equal(rows.drop(money), together[name].drop(money), check_exact=True)
        assert_frame_equal(rows, together[name], rel_tol=1e-12)


@pytest.mark.parametrize(
    ("context", "in_files"), [({}, False), ({"x_slot": 2.0}, False), ({"x_url": "a"}, True)]
)
def test_shards_wait_in_memory_unless_their_rows_may_be_of_any_width(
    tmp_path, monkeypatch, context, in_files
):
    workspace = workspace_with(tmp_path)
    rows = [auction(n, 1, n / 9, 2) | {"campaign_id": f"c{n % 5}"} | context for n in range(20)]
    deliver(workspace, "impressions", rows)
    whole = tables_of(workspace)
    shutil.rmtree(workspace.derived)
    monkeypatch.setattr(sharding, "SHARD_ROWS", 7)
    written, to_files = [], sharding.split_to_files
    monkeypatch.setattr(sharding, "split_to_files", lambda *a: written.append(a) or to_files(*a))
    for name, table in tables_of(workspace).items():
        assert_frame_equal(table, whole[name])
    assert bool(written) == in_files

    shutil.rmtree(workspace.derived)
    (path := next(workspace.lake_table("impressions").rglob("day=*/*.parquet"))).write_bytes(b"PAR")
    with pytest.raises(SorlError, match=f"{path.name} is damaged"):
        build(workspace)


def test_shards_even_out_the_budgets_and_place_campaigns_that_have_none(tmp_path):
    workspace = workspace_with(tmp_path)
    budgets = pl.DataFrame({"campaign_id": list("abcdef"), "budget": [1.0, 6, 2, 5, 3, 4]})
    ingest_rows(workspace, budgets.with_columns(day=DAYS[0]), "campaigns", source="s", cursor=1)
    shards = sharding.Shards.of_day(workspace, lake.snapshot(workspace, "campaigns"), DAYS[0], 3)
    ids = pa.array([*"abcdef", *map(str, range(300))]).dictionary_encode()
    found = shards.of(ids)
    assert shards.of(pa.array(["7"]).dictionary_encode()) == found[6 + 7]
    assert np.bincount(found[:6], budgets["budget"]).tolist() == [7, 7, 7]
    assert np.bincount(found[6:]).tolist() == pytest.approx([100] * 3, abs=30)


def test_the_replay_and_sql_agree_on_the_least_multiplier_that_wins(tmp_path):
    workspace = workspace_with(tmp_path)
    pairs = [(v / 10, p / 7) for v in range(12) for p in range(12)] + [(1, None), (1e-9, 1e6)]
    deliver(workspace, "impressions", [auction(1, value, price, 0.5) for value, price in pairs])
    found = load_auctions(catalog_of(workspace), 4)
    in_sql = query(workspace, "SELECT coalesce(multiplier_to_win, 'inf') AS m FROM auctions")
    assert found.multiplier_to_win.tolist() == in_sql["m"].to_pylist()
    priced = np.isfinite(found.multiplier_to_win) & (found.price > 0)
    least, value, price = (
        each[priced] for each in (found.multiplier_to_win, found.value, found.price)
    )
    assert (least * value >= price).all()
    assert (np.nextafter(least, 0) * value < price).all()


def test_a_reader_verifies_what_it_reads_and_doctor_the_rest(workspace, monkeypatch):
    monkeypatch.setattr(shard_build, "_ROW_GROUP", 100)
    monkeypatch.setattr(stored, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(stored, "_SMALL_BYTES", 0)
    builds = build(workspace, DAYS[:1])
    catalog, path = read_catalog(builds), next(builds[DAYS[0]].glob("auctions-*"))
    columns = pl.read_parquet_schema(path).names()
    first = read_auctions(catalog[:1], columns)
    damage(path)
    assert stored.damaged_files(path.parent, thorough=False) == []
    assert_frame_equal(read_auctions(catalog[:1], columns), first)
    with pytest.raises(SorlError, match=f"{path.name} is damaged"):
        read_auctions(catalog, columns)
    assert [
        path.name in each.finding for each in examine(workspace) if each.state == "problem"
    ] == [True]
    assert "2026-03-01 is damaged" in str(discard_damaged(workspace, builds))
    assert not path.parent.exists()


def test_the_price_sample_comes_from_the_stored_one_where_that_is_enough(workspace, monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLED_AUCTIONS", 0)
    monkeypatch.setattr(sampling, "_MIN_SAMPLED_PER_CAMPAIGN", 30)
    monkeypatch.setattr(sampling, "_STORED_SHARE", 0.9)
    catalog = catalog_of(workspace)
    from_all_rows = sample_auctions(catalog.with_columns(sample_rate=0.0), STEPS)
    assert len(from_all_rows) == pytest.approx(5 * 30, rel=0.2)
    assert len(sample_auctions(catalog.filter(day=DAYS[0]), STEPS)) == pytest.approx(150, rel=0.2)
    for path in workspace.derived.rglob("auctions-*"):
        path.unlink()
    assert_frame_equal(sample_auctions(catalog, STEPS), from_all_rows)


def test_a_later_night_reads_summaries_until_its_conditions_move(workspace, monkeypatch, caplog):
    monkeypatch.setattr(summaries, "LARGE_DAY", 0)
    catalog = catalog_of(workspace)
    prices, night = fit_prices(catalog, STEPS), DAYS[-1]

    def found(night, response=None, catalog=catalog):
        store = SummaryStore.of(catalog, night) if night else SummaryStore()
        window = Window(catalog, STEPS, response, prices, store=store)
        profiles = window.latest_profiles()[1]
        return (
            window.response,
            window.catalog["optimal_value"].to_list(),
            profiles.log_reference.tolist(),
            profiles.spend_share.tolist(),
        )

    expected = found(None)
    assert expected[0].explored_steps > 0
    found(night, catalog=catalog.filter(pl.col("campaign_id") != catalog["campaign_id"][1]))
    assert found(night) == expected
    damage(path := min(workspace.derived.rglob("optima-*")))
    assert [
        str(path) in each.finding for each in examine(workspace) if each.state == "problem"
    ] == [True]
    assert found(night) == expected
    assert "is damaged, and is being made again" in caplog.text

    for path in workspace.derived.rglob("auctions-*"):
        path.unlink()
    assert found(night + timedelta(1)) == expected
    spend = expected[0].spend
    found(night, replace(expected[0], spend=spend + 0.04))
    for changed in (
        {"night": night - timedelta(1)},
        {"response": replace(expected[0], spend=spend + 0.06)},
        {"catalog": catalog.with_columns(cpa_target=50.0)},
    ):
        with pytest.raises(SorlError, match=r"auctions-0000\.parquet is damaged or missing"):
            found(**{"night": night} | changed)


def test_a_later_night_trains_on_stored_curves_of_the_same_sample(workspace, monkeypatch):
    monkeypatch.setattr(summaries, "LARGE_DAY", 0)
    catalog, night = catalog_of(workspace), DAYS[-1]
    prices = fit_prices(catalog, STEPS)

    def window(night):
        return Window(catalog, STEPS, None, prices, store=SummaryStore.of(catalog, night))

    sample = window(night).curves(DAYS, 6)
    (replay,) = window(night).replays(sample.episodes.table)
    from_auctions = CurveReplay.of(replay)
    for path in workspace.derived.rglob("auctions-*"):
        path.unlink()
    later = window(night + timedelta(1))
    stored = later.curves(DAYS, 6)
    assert_frame_equal(stored.episodes.table, from_auctions.episodes.table)
    for name in ("logged", "log_centre", "curves"):
        np.testing.assert_array_equal(getattr(stored, name), getattr(from_auctions, name))
    for name in ("logged", "behaviour", "explored"):
        np.testing.assert_array_equal(
            getattr(stored.episodes, name), getattr(from_auctions.episodes, name)
        )
    # The oldest day leaves the window, and the sample keeps the others' episodes.
    kept = stored.episodes.table.filter(pl.col("day") != DAYS[0])
    assert 0 < len(kept) < 6
    assert_frame_equal(later.curves(DAYS[1:], len(kept)).episodes.table, kept)


def test_a_step_bears_its_commonest_tag_and_of_equals_the_last_by_name(tmp_path):
    workspace = workspace_with(tmp_path)
    tags = {1: "bab", 7: "zaa", 13: "za", 19: "m"}
    rows = [auction(hour, 1, 1, 2) | {"policy_id": tag} for hour in tags for tag in tags[hour]]
    deliver(workspace, "impressions", rows)
    found = query(workspace, "SELECT policy_id FROM transitions ORDER BY step")
    assert found["policy_id"].to_pylist() == ["b", "a", "z", "m"]
