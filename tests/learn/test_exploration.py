from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from sorl_data.bidding.network import linear_actor
from sorl_data.learn.exploration import fit_exploration
from sorl_data.replay.window import Window
from sorl_data.serving import Policy
from sorl_data.settings.bidding import ExplorationSettings
from tests.conftest import FIRST_DAY, small_market
from tests.logs import catalog_of
from tests.serving.models import random_model


@pytest.fixture(scope="module")
def fit(trained_workspace):
    window = Window(catalog_of(trained_workspace), 24)
    replay = window.curves([FIRST_DAY + timedelta(offset) for offset in range(6, 10)], 100)
    # No trained weights, which differ between processors: the planner, and a Q that peaks at it.
    actor, at_peak = linear_actor(), np.array([0.0, 1.0, 0.0])
    critic = actor._replace(linear=actor.linear * at_peak, bias_3=np.array([0.0, 0.0, 3.0]))
    campaigns, latest = window.latest_profiles()
    networks = {"actor": actor, "centre": actor, "critic": critic}
    model = replace(random_model(), campaigns=campaigns, profiles=latest, **networks)
    profiles = window.profiles(replay.episodes.table)
    return lambda loss, lead=np.inf: fit_exploration(
        model,
        replay,
        profiles,
        ExplorationSettings(max_loss=loss),
        response_measured=False,
        lead=lead,
    )


def test_a_smaller_allowance_buys_less_exploration_and_none_buys_none(fit):
    (bold, _), (timid, evidence), (none, _) = fit(0.03), fit(0.003), fit(0)
    assert bold.exploration.zone > timid.exploration.zone > 0
    assert evidence["measured_loss"] <= 0.003 < evidence["lipschitz_bound"]
    assert evidence["k2"] > 0
    assert evidence["k3"] > 0
    assert not any(none.exploration.covers(step) for step in range(24))


def test_exploring_is_paid_for_out_of_the_lead_over_the_incumbent_but_never_stops(fit):
    unlimited, wide, narrow, none, behind = (
        fit(0.01, lead) for lead in (np.inf, 0.05, 0.002, 0, -0.02)
    )
    assert wide[1] == unlimited[1]
    assert behind[1] == none[1]
    losses = [evidence["measured_loss"] for _, evidence in (none, narrow, wide)]
    assert losses[0] <= losses[1] <= 0.002
    assert 0 < none[0].exploration.zone < wide[0].exploration.zone


def test_the_live_cost_of_exploring_is_within_the_allowance_that_a_wild_zone_breaks(fit):
    market, (model, _) = small_market(), fit(0.01)
    wild = replace(model, exploration=replace(model.exploration, zone=0.8, sigma=0.5))
    days = [FIRST_DAY + timedelta(100 + offset) for offset in range(15)]

    def value(model, explore):
        policy = Policy(model, {"policy_id": "p"})
        return np.array([market.run_day(day, policy, explore, log=False).score for day in days])

    calm = value(model, False)
    assert 1 - (value(model, True) / calm).mean() < 0.01 < 1 - (value(wild, True) / calm).mean()
