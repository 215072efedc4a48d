from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from sorl_data.market import PRESETS, Market
from sorl_data.registry import Registry
from sorl_data.research.peer_resolver import PeerResolver
from sorl_data.simulation import Scenario, Simulation
from sorl_data.simulation.fresh_days import FreshDays
from sorl_data.simulation.isolation import simulated_logs
from sorl_data.workspace import Workspace
from tests.simulation.tiny import sorl_json, tiny_workspace

pytestmark = pytest.mark.slow


def test_the_peer_is_strong_and_stronger_with_shading():
    config = replace(PRESETS["exchange"], campaigns=3, steps_per_day=24, impressions_per_step=300)
    scenario = Scenario(market=replace(config, log_auction_type=False), fresh_days=7)
    fresh = FreshDays(scenario)
    pacer = fresh.market.even_pacer()
    days = [fresh.market.run_day(scenario.logged_day(number), pacer) for number in range(7)]
    logs = pl.concat(day.impressions for day in days)
    plain, shading = (fresh.serve(PeerResolver(logs, 24, shades)).share for shades in (False, True))
    assert shading - 0.01 > plain > max(0.97, fresh.serve(pacer).share)


def test_the_study_measures_each_bidder_and_reuses_its_work(tmp_path):
    home, market = tiny_workspace(tmp_path / "ws"), tmp_path / "market.toml"
    market.write_text('preset = "exchange"\ncampaigns = 5\nimpressions_per_step = 200\n')
    command = ["experiment", "exchange", "--condition", "mixed", "--seeds", 1, "--market", market]
    command += ["--warm-days", 5, "--fresh-days", 3, "-w", home.root]
    rows = sorl_json(*command)
    means = {row["case"]: row["mean"] for row in rows}
    (record,) = home.root.glob("experiments/*/simulation.json")
    lab = Workspace.open(record.parent)
    simulation, registry = Simulation.read(lab), Registry(lab)
    live, (night,) = Market(simulation.scenario.market), simulation.nights
    assert not live.config.log_auction_type and 0 < live.config.first_price_share < 1
    logs = pl.read_parquet(sorted(simulated_logs(lab).glob("impressions-*.parquet")))
    bidders = {
        "pacer": live.even_pacer(),
        "re-solver": PeerResolver(logs, lab.settings.steps_per_day),
        "champion 1": registry.policy("champion") if registry.champion() else live.even_pacer(),
        "V-CQL 1": registry.policy(night.candidate),
    }
    days = simulation.scenario.unlogged_days()
    best = [live.best_single_multiplier(day).score for day in days]
    for case, bidder in bidders.items():
        scores = [live.run_day(day, bidder, log=False).score for day in days]
        assert means[case] == pytest.approx(np.divide(scores, best).mean()), case
    assert means["V-CQL less re-solver"] == pytest.approx(means["V-CQL 1"] - means["re-solver"])
    assert means["worst champion less pacer"] == pytest.approx(means["champion 1"] - means["pacer"])
    record.unlink()
    assert sorl_json(*command) == rows and not record.exists()
