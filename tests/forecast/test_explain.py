from datetime import timedelta

import pytest

from sorl_data.bidding.caps import Caps
from sorl_data.explain import PARTS, explain
from sorl_data.ingest import ingest_inbox
from sorl_data.registry import Registry
from sorl_data.workspace import Workspace
from tests.conftest import FIRST_DAY, small_market
from tests.logs import auction, deliver, workspace_with
from tests.registry.policies import copy_of

DAY = FIRST_DAY + timedelta(10)


class OtherTarget:
    """A bidder that sends the policy a target which the lake does not have."""

    def __init__(self, policy, target):
        self._policy, self._target = policy, target

    def decide(self, **request):
        return self._policy.decide(**request | {"cpa_target": self._target})


@pytest.fixture(scope="module")
def served(trained_workspace, tmp_path_factory):
    """A day on which the champion bid freely, under a cap, and on a request of its own."""
    workspace = copy_of(trained_workspace, Workspace.open(tmp_path_factory.mktemp("why") / "ws"))
    market, policy = small_market(), Registry(workspace).policy("champion")
    names = market.campaign_ids
    capped = policy.within(Caps(max_multiplier=0.5 * market.usual_multipliers[names[1]]))
    other = OtherTarget(policy, 0.4 * market.usual_multipliers[names[2]])
    bidders = dict(zip(names, [policy, capped, other], strict=False))
    result = market.run_day(DAY, bidders, explore=True)
    result.write(workspace.inbox)
    ingest_inbox(workspace)
    return workspace, names, result.decisions


def share(row, part):
    return row[part] / row["explained_multiplier"]


def test_the_parts_add_up_to_each_decision_and_leave_nothing_unexplained(served):
    workspace, names, decisions = served
    steps = explain(workspace, names[0]).steps
    decided = decisions.filter(campaign_id=names[0])
    assert [sum(row[part] for part in PARTS) for row in steps] == pytest.approx(
        decided["multiplier"].to_list()
    )
    draws = decided["multiplier"] - decided["planned_multiplier"]
    assert [row["draw"] for row in steps] == pytest.approx(draws.to_list())
    assert max(abs(share(row, "other")) + abs(share(row, "cap")) for row in steps[:20]) < 1e-6
    assert (steps[12]["time"], steps[0]["market_level"]) == ("12:00", pytest.approx(0))
    assert steps[12]["market_level"] != 0


def test_a_cap_is_named_and_so_is_a_request_that_the_lake_does_not_show(served):
    workspace, names, _ = served
    capped, other = (explain(workspace, name, DAY).steps[6] for name in names[1:3])
    assert share(capped, "cap") < -0.2
    assert share(capped, "other") == 0
    assert share(other, "other") < -0.3


def test_the_command_says_when_another_bidder_bid(served, sorl):
    workspace, names, _ = served
    printed = sorl(
        "explain", names[0], "--day", FIRST_DAY, "--step", 3, "-w", workspace.root
    ).stdout
    assert "Step 3, 03:00" in printed
    assert "It would plan" in printed


def test_without_a_policy_the_day_is_still_shown(tmp_path):
    workspace = workspace_with(tmp_path)
    deliver(workspace, "impressions", [auction(1, 2, 1, 4), auction(20, 2, 1, 6)])
    steps = explain(workspace, "a").steps
    assert [row["multiplier"] for row in steps] == [2, None, None, 3]
    assert {row["explained_multiplier"] for row in steps} == {None}
