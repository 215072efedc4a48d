"""The compiled auction against the rules written out plainly, one impression at a time."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from sorl_data.market import PRESETS, MarketConfig, auction
from sorl_data.market.live import LiveDay
from sorl_data.market.two_stage import TwoStageWorld

DAY = date(2026, 3, 2)
SMALL = MarketConfig(campaigns=2, steps_per_day=8, impressions_per_step=45, log_prerank=True)


def plain_day(world, campaign, multipliers):
    """Our rows of (value, bid, price, rough value, rough price), and what each rival spent."""
    rules, day = world.rules, world.conditions(DAY)
    budgets, reserve = day.rival_budget[campaign], day.reserve_price[campaign]
    us = len(budgets)
    left, spend, rows = day.budget[campaign], np.zeros(us), []
    for step, multiplier in enumerate(multipliers):
        starts = day.tape_starts[campaign, step]
        plan_left = day.rival_plan_left[campaign, step]
        pace = auction._pace_rivals(budgets, spend, plan_left, rules.rival_reaction)
        levels = pace * day.rival_level[campaign] * day.price_level[campaign, step]
        for i in range(day.impressions[campaign, step]):
            quality = float(rules.quality[starts[auction.QUALITY] + i])
            theirs, ours = starts[auction.FIRST_RIVAL :] + i, starts[auction.OWN_TASTE] + i
            worth = day.value_level[campaign, step] * quality
            value = min(worth * rules.taste[ours], rules.max_value)
            rough_value = worth * day.rough_bias[campaign] * rules.rough_taste[ours]
            rough_value = min(rough_value, rules.max_value)
            bid = min(multiplier * value, left, rules.max_bid)

            rough = levels * quality * rules.rough_taste[theirs]
            ranked = list(np.argsort(-rough)[: rules.shortlist])
            cut = rough[ranked[-1]] if len(ranked) == rules.shortlist else 0
            rough_price = max(min(cut, rules.max_bid), reserve)
            passed = min(multiplier * rough_value, left) >= rough_price
            finalists = ranked[: rules.shortlist - passed]

            bids = {r: levels[r] * quality * rules.taste[theirs[r]] for r in finalists}
            price = max(min(max(bids.values()), rules.max_bid), reserve)
            if passed:
                rows.append((value, bid, price, rough_value, rough_price))
                if bid >= price:
                    left -= price
                    continue
            winner = max(bids, key=bids.get)
            if bids.pop(winner) >= reserve:
                second = max([*bids.values(), bid * passed])
                spend[winner] += max(min(second, rules.max_bid), reserve)
    return np.array(rows), spend


@pytest.mark.parametrize(
    "config",
    [
        SMALL,
        replace(SMALL, shortlist=3, reserve_price=0.6),
        replace(SMALL, shortlist=5, rivals_per_campaign=2.5),
        replace(SMALL, max_bid=2.0, budget=(50, 50), max_value=0.2, value=(0.1, 0.1)),
        replace(PRESETS["paper"], steps_per_day=8, max_bid=9_000.0, log_prerank=True),
    ],
)
def test_the_compiled_auction_follows_the_plain_rules(config):
    world = TwoStageWorld(config, seed=3)
    swings = np.exp(np.random.default_rng(0).normal(0.2, 0.3, (8, config.campaigns)))
    multipliers = world.usual_multiplier * swings
    live = LiveDay(world, DAY, range(config.campaigns), log=True)
    for step_multipliers in multipliers:
        live.step(step_multipliers)
    log = live.result().impressions

    for campaign, campaign_id in enumerate(world.campaign_ids):
        expected, rival_spend = plain_day(world, campaign, multipliers[:, campaign])
        rows = log.filter(campaign_id=campaign_id)
        assert rows["won"].any() and not rows["won"].all()
        columns = ["value", "bid", "market_price", "prerank_value", "prerank_price"]
        np.testing.assert_allclose(rows[columns].to_numpy(), expected, rtol=1e-4)
        np.testing.assert_allclose(live._auctions.rival_spend[campaign], rival_spend, rtol=1e-4)


def test_a_rival_bids_more_when_behind_plan_less_when_ahead_and_nothing_once_spent():
    budgets, spend = np.array([100.0, 100, 100, 100, 0]), np.array([50.0, 45, 55, 100, 0])
    on_plan, behind, ahead, spent, absent = auction._pace_rivals(budgets, spend, 0.5, 3.0)
    assert behind > on_plan == 1 > ahead > 0
    assert spent == absent == 0
