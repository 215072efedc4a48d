"""What a released version stored must open whole, for ever."""

import json
import tomllib
from collections import Counter
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from deltalake import DeltaTable

from sorl_data.ingest import ingest, ingest_inbox
from sorl_data.lake import snapshot
from sorl_data.market import PRESETS, Market
from sorl_data.nightly import read_nights, run_night
from sorl_data.query import query
from sorl_data.registry import Registry, describe, export
from sorl_data.report import status, write_report
from sorl_data.serving import load, load_rollout
from sorl_data.upkeep import collect_garbage, examine
from sorl_data.workspace import FORMAT_VERSION
from tests.formats import contents, samples
from tests.ingest import logs
from tests.nightly.faults import quick_night

pytestmark = pytest.mark.slow

every_sample = pytest.mark.parametrize("name", samples.NAMES)

# The samples' campaigns win a few dozen auctions a day, so bidding rules that are just as good
# still win different ones.
SCORE_TOLERANCE = 0.01


def problems(workspace):
    return [finding for finding in examine(workspace) if finding.state == "problem"]


def champion_of(name):
    statuses = samples.recorded(name)["registry"]["statuses"]
    return next(policy_id for policy_id in statuses if statuses[policy_id] == "champion")


def last_logged_day(workspace):
    return query(workspace, "SELECT max(day) AS day FROM impressions")["day"][0].as_py()


def test_every_earlier_format_has_a_sample():
    """The present format gets its sample from the commit that releases it."""
    assert {int(name.split("-")[1]) for name in samples.NAMES} >= {*range(1, FORMAT_VERSION)}


@pytest.mark.slow
@every_sample
def test_a_stored_workspace_opens_whole(name, workspace, tmp_path):
    stored, lake = samples.recorded(name), contents.lake(workspace)
    for table, held in stored["lake"].items():
        assert lake[table]["rows"] == held["rows"], table
        for column, total in held["totals"].items():
            expected = total if isinstance(total, str) else pytest.approx(total, rel=1e-9)
            assert lake[table]["totals"][column] == expected, (table, column)
    assert contents.registry(workspace) == stored["registry"]
    assert contents.nights(workspace) == stored["nights"]
    if name in samples.WITH_A_CANARY:
        assert len(set(stored["routing"].values())) == 2
        assert contents.routing(workspace) == stored["routing"]
    assert problems(workspace) == []

    export(workspace, tmp_path / "again")
    assert load(tmp_path / "again").policy_id == champion_of(name)
    assert status(workspace)["champion"]["policy_id"] == champion_of(name)
    for policy_id in stored["registry"]["statuses"]:
        assert describe(workspace, policy_id)["policy_id"] == policy_id
    trained = [night for night in read_nights(workspace) if night.candidate][-1]
    assert trained.candidate in write_report(workspace, trained).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_the_derived_tables_are_built_again_with_the_same_rows(folder, workspace):
    stored = json.loads((folder / "contents.json").read_text())["rows"]
    counts = ", ".join(f"(SELECT count(*) FROM {table}) AS {table}" for table in stored)
    assert query(workspace, f"SELECT {counts}").to_pylist() == [stored]


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_lake_from_before_slots_takes_them(workspace, tmp_path):
    (tmp_path / "slots.csv").write_text(
        "ts,campaign_id,impression_id,value,bid,won,cost,slot\n"
        f"{last_logged_day(workspace)}T12:00:00,c01,new,0.1,1,true,0.5,2\n"
    )
    ingest(workspace, [tmp_path / "slots.csv"])
    slots = query(workspace, "SELECT DISTINCT slot FROM impressions ORDER BY slot")
    assert slots["slot"].to_pylist() == [2, None]


@pytest.mark.parametrize("name", ["format-2", "format-2-canary"])
def test_the_next_ingest_writes_pending_corrections_into_their_files(name, workspace):
    old, before = snapshot(workspace, "impressions"), logs.query(workspace, "FROM impressions")
    assert logs.query(workspace, "FROM revisions")
    ingest_inbox(workspace)
    assert logs.query(workspace, "FROM revisions") == []
    assert Counter(logs.query(workspace, "FROM impressions")) == Counter(before)
    stored = DeltaTable(workspace.lake_table("impressions")).to_pyarrow_dataset().to_table()
    ((revised,),) = logs.query(workspace, "SELECT count(revised_by) FROM impressions")
    assert len(stored["revised_by"].drop_null()) == revised > 0
    assert snapshot(workspace, "impressions", old.version) == old


@every_sample
def test_stored_exports_serve(name, folder):
    policy, values = load(folder / "policy"), np.geomspace(1e-3, 0.1, 9)
    assert policy.policy_id == champion_of(name)
    assert policy.knows("c02")
    decision = policy.decide("c02", date(2026, 4, 1), 100.0)
    low, high = policy.limits("c02")
    assert low <= decision.multiplier <= high

    bids = policy.bids(decision, values, auction_type="first_price")
    shades = name != "format-1"
    assert policy.shades("c02") == shades
    assert bool((bids < 0.99 * decision.multiplier * values).any()) == shades
    assert contents.impact_bid(folder) == pytest.approx(samples.recorded(name)["impact_bid"])


@pytest.mark.slow
@every_sample
def test_stored_policies_score_at_least_what_they_did(name, workspace):
    stored, found = samples.recorded(name)["scores"], contents.scores(workspace)
    shares = {policy_id: found[policy_id] / score for policy_id, score in stored.items()}
    assert min(shares.values()) >= 1 - SCORE_TOLERANCE, shares


@pytest.mark.parametrize("name", ["format-2-canary"])
def test_a_file_that_gives_every_setting_keeps_its_meaning(folder, workspace):
    def flat(tables):
        return {
            (table, key): value
            for table, section in tables.items()
            for key, value in (section if isinstance(section, dict) else {"": section}).items()
        }

    written = flat(tomllib.loads((folder / "workspace/sorl.toml").read_text()))
    assert len(written) == 93
    read = flat(workspace.settings.model_dump(mode="json"))
    kept = written.keys() & read.keys()
    assert {("steps_per_day", ""), ("bidding", "shading"), ("serving", "folder")} <= kept
    assert {key: read[key] for key in kept} == {key: written[key] for key in kept}


@pytest.mark.slow
@pytest.mark.parametrize("name", samples.WITH_A_CANARY)
def test_a_token_from_before_an_upgrade_carries_the_day_on(folder, workspace):
    registry, mornings = Registry(workspace), samples.mornings(folder)
    assert "resolver" in {registry.manifest(each["policy_id"])["algorithm"] for each in mornings}
    for morning in mornings:
        policy, request = registry.policy(morning["policy_id"]), morning["request"]
        noon = policy.decide(**request)
        low, high = policy.limits(request["campaign_id"])
        assert low <= noon.multiplier <= high
        later = request | {"step": request["step"] + 1, "token": noon.token}
        assert low <= policy.decide(**later).multiplier <= high


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-2-canary"])
def test_an_unfinished_night_is_finished(name, workspace):
    stored = samples.recorded(name)
    assert stored["nights"][-1]["verdict"] == "failed"
    night = run_night(workspace)
    assert night.day == str(last_logged_day(workspace))
    assert night.candidate not in (None, *stored["registry"]["statuses"])
    assert night.details["failures"] == []
    assert night.details["rollout"]["verdict"] == "waiting"
    assert load_rollout(f"{workspace.location}/live").champion.policy_id == night.champion
    assert contents.lake(workspace)["impressions"]["rows"] == stored["lake"]["impressions"]["rows"]


@pytest.mark.slow
@every_sample
def test_a_further_night_runs(name, workspace, tmp_path):
    campaigns, auctions = (4, 8) if name in samples.WITH_A_CANARY else (3, 25)
    preset = PRESETS["exchange" if name in ("format-2", "format-2-canary") else "default"]
    market = Market(
        replace(preset, campaigns=campaigns, steps_per_day=24, impressions_per_step=auctions)
    )
    day = last_logged_day(workspace) + timedelta(1)
    for path in market.run_day(day, market.even_pacer()).write(tmp_path / "logs").values():
        workspace.write_own_file(workspace.inbox / path.name, path.read_bytes())

    # Drawing a report is slow, and the last sample has the most for one to show.
    night = (run_night if name == samples.NAMES[-1] else quick_night)(workspace)
    assert night.day == str(day)
    assert night.previous_champion == champion_of(name)
    assert night.candidate not in (None, *samples.recorded(name)["registry"]["statuses"])
    assert night.details["failures"] == []
    collect_garbage(workspace)
    assert problems(workspace) == []
