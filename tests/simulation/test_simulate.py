import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from sorl_data.errors import SorlError
from sorl_data.ingest import ingest
from sorl_data.market import PRESETS, Market
from sorl_data.nightly import read_nights
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.serving import load
from sorl_data.simulation import Scenario, Simulation, choose_scenario, simulate, try_policy
from sorl_data.simulation.fresh_days import FreshDays
from sorl_data.simulation.isolation import sealed
from sorl_data.simulation.nights import q_change
from tests.conftest import FIRST_DAY, small_market
from tests.simulation.tiny import shared_lab, sorl_json, tiny_workspace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return shared_lab(tmp_path_factory.getbasetemp())[1].workspace


@pytest.fixture
def copy(simulated, workspace):
    shutil.copytree(simulated.root, workspace.root, dirs_exist_ok=True)
    return tiny_workspace(workspace.root)


def test_the_champion_explores_a_day_and_is_measured_beside_the_pacer(simulated):
    simulation = Simulation.read(simulated)
    first, last = simulation.nights
    sql = "SELECT DISTINCT day, policy_id FROM decisions WHERE density IS NOT NULL"
    assert query(simulated, sql).to_pylist() == [{"day": last.day, "policy_id": first.champion}]
    assert load(simulated.root / "exported").policy_id == last.champion
    fresh = FreshDays(simulation.scenario)
    assert last.outcome == fresh.serve(load(simulated.root / "exported"))
    assert simulation.references["pacer"] == fresh.serve(fresh.market.even_pacer())
    assert first.q_change is None
    assert last.q_change > 0


def test_no_true_value_comes_from_a_logged_day(simulated):
    scenario = Simulation.read(simulated).scenario
    assert (scenario.logged_day(0) - max(scenario.unlogged_days())).days > 30


@pytest.mark.parametrize("changes", [{}, {"cpa_campaigns": 0.5, "log_losing_prices": False}])
def test_true_values_are_what_serving_wins(simulated, changes):
    scenario, policy = Simulation.read(simulated).scenario, Registry(simulated).policy("champion")
    fresh = FreshDays(scenario.model_copy(update={"market": replace(scenario.market, **changes)}))
    assert fresh.play(policy.model) == pytest.approx(fresh.serve(policy), rel=1e-9)


def test_q_change_ignores_height_and_sees_the_peak(simulated):
    fresh = FreshDays(Simulation.read(simulated).scenario)
    model = Registry(simulated).policy("champion").model

    def change(*shift):
        moved = model.critic._replace(bias_3=model.critic.bias_3 + np.array(shift))
        return q_change(fresh, model, model.critic, moved)

    assert change(5, 0, 0) == 0
    assert change(0, 0.2, 0) == pytest.approx(2 * change(0, 0.1, 0))
    assert change(0, 0.1, 0) > 0.1


def test_a_night_that_ended_unrecorded_is_taken_up_again(copy):
    whole = Simulation.read(copy)
    whole.model_copy(update={"nights": whole.nights[:1]}).save(copy)
    assert simulate(copy, 2) == whole


def test_it_stops_once_q_has_converged(copy):
    assert len(simulate(copy, 9, tolerance=100).nights) == 2


def test_the_command_goes_on_and_draws(copy):
    before = Simulation.read(copy).rows()
    rows = sorl_json("simulate", "--nights", 3, "--tolerance", 0, "-w", copy.root)
    assert [row["night"] for row in rows] == [1, 2, 3]
    assert [row["true_value"] for row in rows[:2]] == [row["true_value"] for row in before]
    replayed = [night.details["test_ratios"][night.champion] for night in read_nights(copy)]
    assert [row["replay_value"] for row in rows] == replayed
    assert all(abs(row["exploration_cost"]) < 0.03 for row in rows)
    assert (copy.reports / "simulation.png").read_bytes().startswith(b"\x89PNG")


def test_another_market_cannot_join_a_simulation(copy):
    with pytest.raises(SorlError, match="started with another seed"):
        simulate(copy, 3, choose_scenario(copy, seed=4))


@pytest.mark.parametrize("place", ["inbox", "lake"])
@pytest.mark.parametrize("started", [False, True])
def test_it_refuses_a_workspace_with_other_logs(request, workspace, tmp_path, place, started):
    workspace = request.getfixturevalue("copy") if started else workspace
    market = small_market(campaigns=1)
    day = market.run_day(FIRST_DAY, market.even_pacer())
    paths = day.write(workspace.inbox if place == "inbox" else tmp_path / "logs")
    if place == "lake":
        ingest(workspace, [paths["impressions"]])
    before = set(workspace.inbox.rglob("*"))
    with pytest.raises(SorlError, match="must not be mixed"):
        simulate(workspace, 3)
    assert set(workspace.inbox.rglob("*")) == before


def test_nothing_reaches_production(simulated, monkeypatch):
    assert not (simulated.root / "production").exists()
    monkeypatch.setenv("SORL_WEBHOOK_URL", "unused")
    with sealed(simulated):
        assert "SORL_WEBHOOK_URL" not in os.environ
    assert os.environ["SORL_WEBHOOK_URL"] == "unused"


def test_a_policy_is_tried_as_it_was_measured(simulated):
    tried = try_policy(simulated, "champion")
    assert tried["true_value"] == Simulation.read(simulated).nights[-1].outcome.share
    assert tried["profiles"] == "its own"


def test_a_policy_from_other_logs_gets_the_markets_profiles(simulated, tmp_path):
    elsewhere = tiny_workspace(tmp_path / "elsewhere")
    scenario = choose_scenario(elsewhere, tmp_path / "market.toml", 8, 3, 3)
    tried = try_policy(elsewhere, str(simulated.root / "exported"), scenario)
    stale = FreshDays(scenario).play(load(simulated.root / "exported").model)
    assert tried["true_value"] > max(stale.share, 0.8)
    assert not [*elsewhere.inbox.iterdir(), *elsewhere.lake.glob("*"), *elsewhere.scratch.iterdir()]


def test_a_market_file_changes_a_preset(workspace, tmp_path):
    (tmp_path / "m.toml").write_text('preset = "paper"\nvalue = [0.1, 0.2]', encoding="utf-8-sig")
    scenario = choose_scenario(workspace, tmp_path / "m.toml")
    assert scenario.market == replace(PRESETS["paper"], value=(0.1, 0.2))
    assert Market(scenario.market).campaign_ids == ("c01",)


@pytest.mark.parametrize("name", PRESETS)
def test_a_scenario_survives_storage(name):
    scenario = Scenario(market=PRESETS[name])
    assert Scenario.model_validate_json(scenario.model_dump_json()) == scenario


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No market is called"),
        ("campaigns = ", "not valid UTF-8 TOML"),
        ("campains = 3", "no setting called campains"),
        ("campaigns = 0", "campaigns must be a whole number"),
        ('value = ["a", "b"]', "value must be"),
        ('preset = "other"', "preset must be one of"),
        ("steps_per_day = 24", "belongs in the workspace's sorl.toml"),
    ],
)
def test_a_bad_market_is_explained(workspace, tmp_path, text, message):
    if text:
        (tmp_path / "m.toml").write_text(text)
    with pytest.raises(SorlError, match=message):
        choose_scenario(workspace, tmp_path / "m.toml")
