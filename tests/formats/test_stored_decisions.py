"""A stored policy decides exactly as it did in the release that made it."""

import json
from datetime import date

import numpy as np
import pytest

from sorl_data.registry import Registry
from sorl_data.serving import StepStats, load
from tests.formats import samples

pytestmark = pytest.mark.slow


def answers_of_export(policy, version):
    history = [StepStats(41.0, 310, 4.2, 28, 0.61, 17.9, 0.83)] * 3
    decisions = [
        policy.decide(campaign, date(2026, 4, 1), 1500.0, history[:step], explore)
        for campaign in ("c01", "c02", "c03", "unknown")
        for step in (0, 3)
        for explore in (False, True)
    ]
    bids = []
    if version == 2:
        saturday = policy.decide("c01", date(2026, 4, 4), 1500.0, step=12, spent=600.0)
        values = np.geomspace(1e-4, 1, 9)
        bids = policy.bids(saturday, values, context={"x_exchange": "exchange-1"}).tolist()
        # Days that are far cheaper and far dearer than usual.
        for spend in (0.2, 170.0):
            steps = [history[0]._replace(spend=spend)] * 6
            decisions.append(policy.decide("c01", date(2026, 4, 1), 1500.0, steps, False))
    return [decision.multiplier for decision in decisions] + bids


@pytest.mark.slow
@pytest.mark.parametrize("name", samples.NAMES)
def test_a_stored_policy_makes_the_very_same_decisions(name, folder, workspace):
    if name in samples.WITH_A_CANARY:
        mornings, registry = samples.mornings(folder), Registry(workspace)
        stored = [morning["multiplier"] for morning in mornings]
        found = [
            registry.policy(morning["policy_id"]).decide(**morning["request"]).multiplier
            for morning in mornings
        ]
    else:
        *stored, _impact_bid = json.loads((folder / "contents.json").read_text())["numbers"]
        found = answers_of_export(load(folder / "policy"), int(name.removeprefix("format-")))
    assert found == pytest.approx(stored, rel=1e-9)
