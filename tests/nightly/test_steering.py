"""A flight's steering, from a night's refresh to each way of serving and showing it."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from sorl_data.explain import PARTS, explain
from sorl_data.ingest import ingest_inbox
from sorl_data.query import query
from sorl_data.registry import Registry, export
from sorl_data.registry.onnx.vectors import inputs_of
from sorl_data.serving import Policy, load
from tests.conftest import small_market
from tests.nightly.faults import quick_night
from tests.nightly.logs import copy_of, day, deliver, only_refreshing
from tests.registry.test_onnx import runner

MARKET = small_market()
CAMPAIGN = MARKET.campaign_ids[0]
# Far below what the pacer has been paying.
TARGET = MARKET.usual_budgets[CAMPAIGN] / MARKET.usual_values[CAMPAIGN] / 2


@pytest.fixture(scope="module")
def refreshed(undisturbed, tmp_path_factory):
    """A night that keeps the champion, after three days of a flight that has paid too much."""
    workspace = only_refreshing(copy_of(undisturbed, tmp_path_factory.mktemp("steered") / "ws"))
    flight = {"campaign_id": CAMPAIGN, "start_day": day(4), "end_day": day(20), "budget": 1e9}
    pl.DataFrame([flight | {"cpa_target": TARGET}]).write_parquet(
        workspace.inbox / "flights.parquet"
    )
    assert "refresh" in quick_night(deliver(workspace, [day(6)])).details
    export(workspace, workspace.root / "exported")
    return workspace


def test_it_is_served_only_on_its_days_and_for_the_flights_own_target(refreshed):
    policy = load(refreshed.root / "exported")
    plain = Policy(
        replace(policy.model, profiles=policy.model.profiles.unsteered()), policy.manifest
    )
    run = runner(str(refreshed.root / "exported" / "policy.onnx"))
    cases = [(6, 1, 1), (7, 1, 0.8), (9, 1, 0.8), (10, 1, 1), (7, 0.9, 0.9)]
    for number, asked, held in cases:
        request = CAMPAIGN, day(number), 1e6, []
        expected = pytest.approx(plain.decide(*request, False, held * TARGET).multiplier)
        assert policy.decide(*request, False, asked * TARGET).multiplier == expected
        many = policy.decide_many([CAMPAIGN], day(number), [1e6], None, False, asked * TARGET)
        assert many.multiplier[0] == expected
        inputs = inputs_of(policy, *request, cpa_target=asked * TARGET, explore=False)
        assert run([inputs])["multiplier"] == expected

    vectors = json.loads((refreshed.root / "exported" / "test_vectors.json").read_bytes())
    for case in vectors["cases"]:
        found = run([case["inputs"]])["multiplier"]
        np.testing.assert_allclose(found, case["outputs"]["multiplier"], rtol=1e-8)


def test_sql_and_explain_show_it(refreshed):
    policy = Registry(refreshed).policy("champion")
    (row,) = query(refreshed, "FROM steering").to_pylist()
    assert row == {
        "policy_id": policy.policy_id,
        "campaign_id": CAMPAIGN,
        "first_day": day(7),
        "last_day": day(9),
        "factor": pytest.approx(0.8),
        "max_cost_per_value": pytest.approx(
            0.8 * TARGET * policy.model.profiles.conversion_ratio[0]
        ),
    }

    class WithTarget:
        def decide(self, **request):
            return policy.decide(**request | {"cpa_target": TARGET})

    MARKET.run_day(day(7), {CAMPAIGN: WithTarget()}).write(refreshed.inbox)
    ingest_inbox(refreshed)
    step = explain(refreshed, CAMPAIGN, day(7)).steps[0]
    assert step["recorded"]
    assert step["other"] == pytest.approx(0, abs=1e-9)
    assert step["steering"] == pytest.approx(-0.2 * sum(step[part] for part in PARTS[:4]))
    assert explain(refreshed, CAMPAIGN, day(6)).steps[0]["steering"] == 0
