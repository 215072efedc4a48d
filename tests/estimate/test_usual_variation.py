"""What a night learns of how its notices come, and of how its values swing."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from sorl_data.bidding.notices import laws_of
from sorl_data.estimate.notices import usual_notice_delay
from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, Market
from sorl_data.market.lateness import Lateness, write_streams
from sorl_data.replay.window import Window
from tests.logs import catalog_of, deliver, workspace_with
from tests.nightly.logs import day

MARKET = Market(
    replace(PRESETS["exchange"], campaigns=2, steps_per_day=48, impressions_per_step=100)
)


def test_the_usual_delay_is_read_from_the_times_of_bids_and_wins(tmp_path):
    workspace = workspace_with(tmp_path, "steps_per_day = 48")
    assert not any(usual_notice_delay(workspace, [day(1)]))
    write_streams(MARKET.run_day(day(1), MARKET.even_pacer()), workspace.inbox, Lateness(45))
    ingest_inbox(workspace)
    found = np.array(usual_notice_delay(workspace, [day(1)]))
    assert found / found.sum() == pytest.approx([0, 0.5, 0.5, 0, 0, 0, 0], abs=0.06)
    assert len(found) == laws_of(48).heard_at.shape[1]


def test_values_that_swing_and_come_back_are_told_from_steady_ones(tmp_path):
    workspace, random = workspace_with(tmp_path, "steps_per_day = 48"), np.random.default_rng(0)
    days = []
    for number in range(2, 10):
        rows = MARKET.run_day(day(number), MARKET.even_pacer()).impressions
        factor = random.lognormal(0, 0.4, 8)[rows["ts"].dt.hour().to_numpy() // 3]
        days.append(
            rows.with_columns(pl.col("value") * np.where(rows["campaign_id"] == "c01", factor, 1))
        )
    deliver(workspace, "impressions", pl.concat(days))
    _, profiles = Window.of(catalog_of(workspace), 48).latest_profiles()
    assert profiles.value_swing[:2] == pytest.approx([0.14, 0], abs=0.06)
    assert profiles.value_swing[1] < 0.005
