import numpy as np
import polars as pl
import pytest

from sorl_data.bidding.network import linear_actor
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.estimate.first_stage import FirstStage, elasticity_of
from sorl_data.ingest import ingest_inbox
from sorl_data.replay.explored_steps import measure_response
from sorl_data.replay.scores import score_policies
from sorl_data.replay.window import Window
from tests.bidders import Jittered
from tests.conftest import small_market
from tests.nightly.logs import day, deliver, new_workspace

pytestmark = pytest.mark.slow


def test_a_pacers_log_rules_out_a_first_stage_once_it_is_long_enough(tmp_path):
    market = small_market(campaigns=12, impressions_per_step=40, shortlist=1001)
    workspace = new_workspace(tmp_path / "ws")
    ingest_inbox(deliver(workspace, [day(n) for n in range(1, 7)], market=market))
    catalog = read_catalog(build(workspace))
    assert FirstStage.of(catalog) == (True, 0)
    assert FirstStage.of(catalog.head(4)) == (False, 0)
    # So the gate takes no bid at its worst, though many lie above the logged ones.
    scores = score_policies(Window.of(catalog, 24), [day(6)], {"own": linear_actor()})
    assert scores["own"]["coverage"].mean() < 0.9
    assert (scores["own"]["share"] - scores["own"]["covered_share"]).mean() < 0.0005


def test_noisy_draws_do_not_bring_back_a_first_stage_that_is_ruled_out(tmp_path):
    market = small_market(campaigns=12, impressions_per_step=40, shortlist=1001)
    workspace = deliver(
        new_workspace(tmp_path / "ws"), [day(n) for n in range(1, 7)], market=market
    )
    market.run_day(day(7), Jittered(market.usual_multipliers)).write(workspace.inbox)
    ingest_inbox(workspace)
    catalog = read_catalog(build(workspace))
    # Too few episodes to rule anything out, so their draws' noise is taken for an effect.
    few = measure_response(catalog.tail(6), 24)
    assert not few.no_first_stage and few.volume != 0
    response = measure_response(catalog, 24)
    assert response.explored_steps > few.explored_steps and response.spend != 0
    assert (response.no_first_stage, response.volume) == (True, 0)


def test_a_pacers_log_shows_the_first_stage_that_there_is(tmp_path):
    workspace = deliver(new_workspace(tmp_path / "ws"), [day(n) for n in range(1, 11)])
    ingest_inbox(workspace)
    catalog = read_catalog(build(workspace))
    assert elasticity_of(catalog, pl.col("auctions"))[0] > 0.8
    assert not FirstStage.of(catalog).ruled_out


@pytest.mark.parametrize("kept", [0, 0.05])
def test_a_log_with_few_of_its_losses_does_not_show_a_first_stage(tmp_path, kept):
    market = small_market(campaigns=12, impressions_per_step=150, shortlist=1001)
    workspace = deliver(
        new_workspace(tmp_path / "ws"), [day(n) for n in range(1, 7)], market=market
    )
    for path in workspace.inbox.glob("impressions*"):
        rows = pl.read_parquet(path)
        lots = pl.Series(np.random.default_rng(0).random(len(rows)))
        rows.filter(pl.col("won") | (lots < kept)).write_parquet(path)
    ingest_inbox(workspace)
    assert FirstStage.of(read_catalog(build(workspace))) == (False, 0)


def test_a_pacers_log_gives_the_volume_that_stage_1s_columns_give(tmp_path):
    market = small_market(campaigns=12, impressions_per_step=100, log_prerank=True)
    workspace = new_workspace(tmp_path / "ws")
    ingest_inbox(deliver(workspace, [day(n) for n in range(1, 7)], market=market))
    catalog = read_catalog(build(workspace))
    told = measure_response(catalog, 24)
    untold = measure_response(catalog.with_columns(stage1_volume_elasticity=None), 24)
    assert told.measured
    assert not untold.measured
    assert untold.volume == pytest.approx(told.volume, rel=0.2)
    assert abs(untold.spend - told.spend) < told.spend / 2
