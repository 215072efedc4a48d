from dataclasses import replace

import numpy as np
import polars as pl

from sorl_data.market import PRESETS
from sorl_data.research.peer_resolver import PeerResolver
from sorl_data.simulation import Scenario
from sorl_data.simulation.fresh_days import FreshDays
from tests.simulation.tiny import sorl_json, tiny_workspace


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
    assert all(0.6 < means[case] < 1.05 for case in ("pacer", "re-solver", "champion 1", "V-CQL 1"))
    assert np.isclose(means["V-CQL less re-solver"], means["V-CQL 1"] - means["re-solver"])
    (record,) = home.root.glob("experiments/*/simulation.json")
    record.unlink()
    assert sorl_json(*command) == rows and not record.exists()
