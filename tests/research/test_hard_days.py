"""The planner, with profiles from real logs of a small exchange, on fresh days."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from sorl_data.bidding.actor import Planner
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, Market
from sorl_data.replay.window import Window
from sorl_data.research.hard_day_rows import ROWS
from sorl_data.research.hard_days import Bench, choose_rows
from sorl_data.serving import Policy
from tests.conftest import FIRST_DAY, workspace_with_logs
from tests.serving.models import random_model

pytestmark = pytest.mark.slow

SMALL = {"campaigns": 3, "steps_per_day": 48, "impressions_per_step": 60}
SECOND_PRICE = {"first_price_share": 0.0, "reported_prices": 1.0, "downstream_loss": 0.0}
MARKET = Market(replace(PRESETS["exchange"], **SMALL, **SECOND_PRICE))
FRIDAY, SATURDAY = FIRST_DAY + timedelta(12), FIRST_DAY + timedelta(13)
BY_NAME = {row.name: row for row in ROWS if not row.has_targets}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hard_days") / "ws"
    workspace = workspace_with_logs(folder, MARKET, 9, "steps_per_day = 48")
    ingest_inbox(workspace)
    campaigns, profiles = Window.of(read_catalog(build(workspace)), 48).latest_profiles()
    return replace(random_model(), actor=Planner(), campaigns=campaigns, profiles=profiles)


def bench(model, day=FRIDAY):
    return Bench(Policy(model, {"policy_id": "p"}), MARKET, [day], late_days=1)


def test_the_planner_beats_the_even_pacer_and_knowing_weekends_helps(model):
    weekdays_only = replace(model, profiles=model.profiles.on(0))
    planner, without_weekends = (
        bench(each, SATURDAY).shares(BY_NAME["a usual day"]).mean()
        for each in (model, weekdays_only)
    )
    paced = MARKET.run_day(SATURDAY, MARKET.even_pacer(), log=False).score
    pacer = (paced / MARKET.best_single_multiplier(SATURDAY).score).mean()
    assert planner > 0.97
    assert planner > max(without_weekends, pacer) + 0.005


@pytest.mark.parametrize("case", ["values ×10, max_spend kept", "values ÷10", "outage and backlog"])
def test_an_odd_day_keeps_most_of_its_value(model, case):
    # One of the three campaigns wins under 100 auctions a day, so a single day is mostly luck.
    days = [FRIDAY - timedelta(back) for back in range(3)]
    assert (
        Bench(Policy(model, {"policy_id": "p"}), MARKET, days, 1).shares(BY_NAME[case]).mean()
        > 0.95
    )


def test_bidder_saves_what_a_jump_in_values_costs_without_a_stop(model):
    played = bench(model)
    stopped, unstopped = (played.shares(BY_NAME[f"values ×10{how}"]) for how in (", Bidder", ""))
    assert stopped.mean() > unstopped.mean()


def test_a_new_campaign_is_played_without_its_own_profile(model):
    played = bench(model)
    new, known = (played.shares(BY_NAME[case]) for case in ("a new campaign", "a usual day"))
    assert new.mean() < known.mean()


def test_thin_traffic_has_the_usual_prices(model):
    played = bench(model)
    usual, thin = (
        played.outcome(BY_NAME[case]) for case in ("a usual day", "a tenth of traffic and budget")
    )
    assert thin.value.sum() / usual.value.sum() == pytest.approx(0.1, rel=0.3)


def test_rows_are_chosen_by_group_or_name():
    assert choose_rows([]) == ROWS
    chosen = choose_rows(["min-pacer", "thin traffic"])
    assert [row.group for row in chosen] == ["thin traffic", "thin traffic", "targets"]
    with pytest.raises(SorlError, match="No row has 'snow'"):
        choose_rows(["snow"])


def test_the_command_runs_one_night_and_plays_it_again(sorl, workspace, tmp_path):
    (workspace.root / "sorl.toml").write_text("steps_per_day = 12\n")
    market = tmp_path / "small.toml"
    market.write_text('preset = "exchange"\ncampaigns = 6\nimpressions_per_step = 100\n')
    options = ["--market", str(market), "--seeds", "1", "--warm-days", "10", "--fresh-days", "1"]
    options += ["--row", "under targets: an hour late, Bidder", "--output", "json"]
    first, again = (sorl("experiment", "hard-days", *options).stdout for _ in range(2))
    assert first == again
    assert [row["out_of"] for row in json.loads(first)] == [None, None, 6, None]
    assert len(list(workspace.experiments.glob("*/nights/*/night.json"))) == 1
