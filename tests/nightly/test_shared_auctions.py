"""Nights on a platform whose campaigns are each other's rivals."""

from dataclasses import replace

import numpy as np
import pytest

from sorl_data.market import PRESETS, Market
from sorl_data.registry import Registry
from sorl_data.report import status, write_report
from sorl_data.research.platform import change, play
from sorl_data.serving import in_canary
from tests.nightly.faults import quick_night
from tests.nightly.logs import TINY, copy_of, day, deliver, new_workspace, with_settings

pytestmark = pytest.mark.slow

MARKET = Market(
    replace(PRESETS["platform"], campaigns=8, steps_per_day=24, impressions_per_step=300), seed=1
)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    settings = TINY.replace("seeds = 2", "seeds = 1").replace("= 0.99", "= 0.9")
    workspace = new_workspace(tmp_path_factory.mktemp("platform") / "ws", settings)
    return deliver(workspace, [day(number) for number in range(2, 14)], market=MARKET)


def test_the_claim_is_true_and_a_champion_never_loses_to_its_own_logs(logs, tmp_path):
    workspace = copy_of(logs, tmp_path / "ws")
    night = quick_night(workspace)
    found, tested = night.details["incumbent"], [day(12), day(13)]
    assert night.details["days"]["test"] == list(map(str, tested))
    assert night.details["rivals"]["own_price_share"] > 0.6
    policy = Registry(workspace).policy(found["policy_id"])
    before, after = (
        [play(MARKET, each, own, explore=True) for each in tested] for own in (None, policy)
    )
    truth = change(MARKET, before, after)
    assert found["gain"]["mean"] == pytest.approx(truth.gain, abs=0.015)
    assert found["revenue"] == pytest.approx(truth.revenue, abs=0.015)
    assert "when all campaigns switch" in night.reason
    assert "8 campaigns share auctions" in write_report(workspace, night).read_text()

    Registry(workspace).promote(policy.policy_id, "whatever the night said")
    for number in (14, 15):
        play(MARKET, day(number), policy, explore=True, log=True).write(workspace.inbox)
    later = quick_night(workspace)
    assert later.details["incumbent"]["gain"] is None
    assert "our policies made the logs" in later.reason
    assert "the platform's revenue changes by" in later.reason
    assert status(workspace)["attention"] == []
    # Every campaign drew, and its rivals' draws must not pass for the market's answer to its own.
    assert later.details["response"]["volume"] == 0


class Repeater:
    """Decides as it did the first time, which is what the replay assumes of the incumbent."""

    def __init__(self, bidder):
        self.bidder, self.policy_id, self.decided = bidder, bidder.policy_id, {}

    def decide(self, **request):
        key = request["campaign_id"], len(request["history"])
        return self.decided.setdefault(key, self.bidder.decide(**request))


def test_a_canary_is_judged_with_what_it_does_to_the_others(logs, tmp_path):
    careful = '[incumbent]\ntags = ["even-pacer"]\n[rollout]\ncanary_share = 0.7'
    workspace = with_settings(copy_of(logs, tmp_path / "ws"), careful)
    night = quick_night(workspace)
    policy, found = (
        Registry(workspace).policy(night.details["incumbent"]["policy_id"]),
        night.details["canary"],
    )
    own = np.array([in_canary(name, policy.policy_id, 0.7) for name in MARKET.campaign_ids])
    before, after = [], []
    for tested in (day(12), day(13)):
        pacer = Repeater(MARKET.even_pacer())
        bidders = dict(zip(MARKET.campaign_ids, np.where(own, policy, pacer), strict=True))
        before.append(MARKET.run_day(tested, pacer, log=False))
        after.append(MARKET.run_day(tested, bidders, log=False))
    assert found["gain"]["mean"] == pytest.approx(change(MARKET, before, after).gain, abs=0.015)
    assert (found["others_gain"] != 0) == (not own.all())
