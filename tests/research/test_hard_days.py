"""The re-solver, with profiles from real logs of a small exchange, on fresh days."""

from dataclasses import replace
from datetime import timedelta

import pytest

from sorl_data.bidding.network import linear_actor
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, Market
from sorl_data.replay.window import Window
from sorl_data.research.hard_days import HARD_DAYS, HardDay, shares
from tests.conftest import FIRST_DAY, workspace_with_logs
from tests.serving.models import random_model

pytestmark = pytest.mark.slow

SMALL = {"campaigns": 3, "steps_per_day": 48, "impressions_per_step": 60}
SECOND_PRICE = {"first_price_share": 0.0, "reported_prices": 1.0, "downstream_loss": 0.0}
MARKET = Market(replace(PRESETS["exchange"], **SMALL, **SECOND_PRICE))
FRIDAY, SATURDAY = FIRST_DAY + timedelta(12), FIRST_DAY + timedelta(13)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hard_days") / "ws"
    workspace = workspace_with_logs(folder, MARKET, 9, "steps_per_day = 48")
    ingest_inbox(workspace)
    campaigns, profiles = Window.of(read_catalog(build(workspace)), 48).latest_profiles()
    resolver = linear_actor(resolver=1)
    return replace(random_model(), actor=resolver, campaigns=campaigns, profiles=profiles)


def test_the_resolver_beats_the_even_pacer_and_knowing_weekends_helps(model):
    weekdays_only = replace(model, profiles=model.profiles.on(0))
    models = [model, weekdays_only, replace(model, actor=linear_actor())]
    resolver, without_weekends, pacer = shares(MARKET, [SATURDAY], models, HardDay())
    assert resolver > 0.97
    assert resolver > max(without_weekends, pacer) + 0.005


@pytest.mark.parametrize("case", ["values ×10, max_spend kept", "values ÷10", "outage and backlog"])
def test_the_guards_keep_what_is_lost_without_them(model, case):
    guarded = replace(model, actor=linear_actor(forecast=1))
    unguarded = replace(guarded, profiles=model.profiles._replace(guarded=0 * model.profiles.known))
    kept, lost = shares(MARKET, [FRIDAY], [guarded, unguarded], HARD_DAYS[case])
    assert kept > 0.95
    assert lost < kept - 0.02


def test_a_new_campaign_does_better_than_with_the_format_1_cold_start(model):
    cold = model.profiles.take(model.rows_of(["new"] * 4))
    models = [replace(model, profiles=cold._replace(guarded=on * cold.guarded)) for on in (1, 0)]
    now, before = shares(MARKET, [FRIDAY, SATURDAY], models, HardDay())
    assert now > before + 0.02
