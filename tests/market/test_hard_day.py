from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from sorl_data.bidding.history import SPEND, VALUE_OFFERED, WINS
from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, FixedMultiplier, Market
from sorl_data.market.bidders import MinPacer
from sorl_data.market.by_auction import play_by_auction
from sorl_data.market.by_step import Habits, play_by_step
from sorl_data.market.hard_day import THIN_EXCHANGE, HardDay, Trouble
from sorl_data.market.lateness import Lateness, write_streams
from sorl_data.query import query
from sorl_data.serving import Bidder, Policy
from tests.serving.models import DAY, STEPS, random_model, random_policy

SMALL = {"campaigns": 2, "impressions_per_step": 30, "steps_per_day": STEPS}
EXCHANGE = Market(replace(PRESETS["exchange"], **SMALL), seed=1)
TWO_STAGE = Market(replace(PRESETS["default"], **SMALL), seed=1)
BOTH = pytest.mark.parametrize("market", [EXCHANGE, TWO_STAGE], ids=["exchange", "two-stage"])


class Holding(Policy):
    """Holds a share of the market's usual multipliers, and keeps what it is told."""

    def __init__(self, market, share=0.8):
        super().__init__(random_model(), {"policy_id": "holding"})
        self.multipliers = {name: share * own for name, own in market.usual_multipliers.items()}

    def decide_many(self, ids, *request, **named):
        self.told = {name: np.copy(named[name]) for name in ("histories", "spent") if name in named}
        held = np.array([self.multipliers[name] for name in ids])
        return replace(super().decide_many(ids, *request, **named), multiplier=held)

    def decide(self, name, *request, **named):
        decision = super().decide(name, *request, **named)
        return replace(decision, multiplier=self.multipliers[name], max_spend=np.inf)


def told(trouble, filing="under its own step", market=EXCHANGE, share=0.8):
    """What the last decision of the day was given."""
    policy = Holding(market, share)
    play_by_step(policy, [HardDay(market, DAY, trouble)], Habits(filing))
    return policy.told


@BOTH
@pytest.mark.parametrize("sends", ["history", "token"])
def test_a_day_without_trouble_is_the_markets_own(market, sends):
    policy = random_policy()
    outcome = play_by_step(policy, [HardDay(market, DAY, Trouble())], Habits(sends=sends))
    assert outcome.spend.min() > 0
    np.testing.assert_allclose(outcome.score, market.run_day(DAY, policy, log=False).score, 1e-4)


@BOTH
def test_each_filing_puts_a_late_win_in_its_place(market):
    wins, late = told(Trouble(), market=market)["histories"][..., WINS], Trouble(Lateness(120))
    spend = told(Trouble(), market=market)["histories"][..., SPEND]
    assert wins[:, -2:].sum() > 0
    own = told(late, market=market)["histories"][..., WINS]
    assert (own[:, :-2] == wins[:, :-2]).all() and not own[:, -2:].any()
    heard = told(late, "under the step that heard it", market)["histories"][..., WINS]
    assert (heard[:, 2:] == wins[:, :-2]).all() and not heard[:, :2].any()
    total = told(late, "only in spent", market)
    assert not total["histories"][..., WINS].any()
    np.testing.assert_allclose(total["spent"], spend[:, :-2].sum(axis=1))


def test_delays_follow_their_law():
    seconds, random = np.linspace(0, 86_399, 20_000), np.random.default_rng(0)
    delays = Lateness(10, random=True, from_hour=12, lost=0.1).delays(seconds, random)
    heard = np.isfinite(delays)
    assert heard.mean() == pytest.approx(0.9, abs=0.01)
    assert not delays[heard & (seconds < 43_200)].any()
    afternoon = delays[heard & (seconds >= 43_200)]
    assert (afternoon.mean(), afternoon.std()) == pytest.approx((600, 600), rel=0.05)
    with pytest.raises(SorlError, match="share from 0 to 1"):
        Lateness(lost=2)


def test_other_units_and_an_outage_reach_the_bidder():
    usual = told(Trouble())["histories"]
    scaled = told(Trouble(value_scale=4, price_scale=2, budget_scale=2), share=0.4)["histories"]
    np.testing.assert_allclose(scaled, usual * [0.5, 1, 4, 1, 4, 2, 2])
    offered = told(Trouble(outage=(3, 6)))["histories"][..., VALUE_OFFERED]
    assert not offered[:, 3:6].any()
    np.testing.assert_allclose(offered[:, 6], usual[:, 3:7, VALUE_OFFERED].sum(axis=1))


@BOTH
@pytest.mark.parametrize("replicas", [1, 2])
def test_bidders_win_what_the_market_gives_their_multiplier(market, replicas):
    policy, rich = Holding(market), Trouble(Lateness(30, random=True), budget_scale=100)
    bidders = [Bidder(policy, replicas=replicas) for _ in range(replicas)]
    outcome = play_by_auction(bidders, [HardDay(market, DAY, rich)])
    budgets = dict(zip(market.campaign_ids, outcome.budget, strict=True))
    held = market.run_day(DAY, FixedMultiplier(policy.multipliers), budgets=budgets)
    np.testing.assert_allclose([outcome.spend, outcome.value], [held.spend, held.value])


def test_spend_that_is_never_heard_of_shows_as_overspend():
    def overspend(lost):
        day = HardDay(EXCHANGE, DAY, Trouble(Lateness(lost=lost)))
        outcome = play_by_auction([Bidder(Holding(EXCHANGE, 2))], [day])
        assert (outcome.spend <= outcome.budget * 1.000001).all()
        return (outcome.overspend / outcome.budget).mean()

    assert overspend(0) == pytest.approx(0, abs=1e-9)
    assert overspend(0.5) > 0.3


def test_the_min_pacer_ends_on_a_binding_target():
    class Pacer(MinPacer, Holding):
        pass

    config = replace(EXCHANGE.config, cpa_campaigns=1.0, impressions_per_step=200)
    market = Market(config, seed=1)
    outcome = play_by_step(Pacer(market, 3), [HardDay(market, DAY, Trouble(budget_scale=9))])
    assert outcome.spend / outcome.value == pytest.approx(outcome.max_cpa, rel=0.02)


def test_a_thin_campaign_wins_a_few_auctions_a_day():
    market = Market(THIN_EXCHANGE, seed=1)
    assert 2 <= np.median(market.run_day(DAY, market.even_pacer(), log=False).wins) <= 15


@BOTH
def test_the_lake_joins_the_streams_into_the_same_day(market, workspace):
    workspace = workspace.with_settings(ingest={"settle_seconds": 0})
    result = market.run_day(DAY, market.even_pacer())
    write_streams(result, workspace.inbox, Lateness(45))
    ingest_inbox(workspace)
    sums = "count(*), count(market_price), sum(cost), sum(conversions)::double"
    expected = result.impressions.select(
        pl.len(), pl.col("market_price").count(), pl.sum("cost", "conversions")
    )
    joined = pl.DataFrame(query(workspace, f"SELECT {sums} FROM impressions"))
    assert joined.row(0) == pytest.approx(expected.row(0))
    delays = query(workspace, "SELECT DISTINCT epoch(ts - auction_ts) FROM wins")
    assert delays.column(0).to_pylist() == [2700]
