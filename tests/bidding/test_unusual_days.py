"""What a policy keeps on days unlike its logs. Only `decide_many` is asked, and only outcomes
are judged, so these hold whatever rules or estimates lie behind a decision."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from sorl_data.bidding.actor import Planner
from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, Market
from sorl_data.replay.window import Window
from sorl_data.serving import Policy, StepStats
from tests.conftest import FIRST_DAY, small_market, workspace_with_logs
from tests.logs import catalog_of
from tests.serving.models import random_model

STEPS, NOON = 48, 24
SIZE = {"campaigns": 4, "steps_per_day": STEPS, "impressions_per_step": 150}
SECOND_PRICE = {"first_price_share": 0.0, "reported_prices": 1.0, "downstream_loss": 0.0}
OPEN, STAGED = "open exchange", "behind a first stage"
DAYS = [FIRST_DAY + timedelta(offset) for offset in (9, 10, 11)]


@dataclass(frozen=True)
class Trouble:
    value_scale: float = 1.0
    """What the bidder's values are multiplied by, from the step `since`."""
    since: int = 0
    outage: range = range(0)
    """Steps without auctions. Those that they held back all come in the step after."""
    restart: int | None = None
    """At this step the bidder loses its token and its last step, and knows only what it spent."""
    budget_raised: int = 0
    """Until this step, the bidder is given a quarter of the budget."""
    reports_offered_value: bool = True
    new_campaign: bool = False


class Outcome(NamedTuple):
    """Means over campaign-days."""

    share: float
    """Of the best single multiplier's score on the undisturbed day."""
    spent: float
    """Of the budget."""


@cache
def market_called(name):
    if name == OPEN:
        return Market(replace(PRESETS["exchange"], **SIZE, **SECOND_PRICE))
    return small_market(**SIZE | {"impressions_per_step": 300})


@pytest.fixture(scope="module")
def planner_in(tmp_path_factory):
    """The planner with no network's correction, and profiles from a week of a pacer's logs."""

    @cache
    def fitted(name):
        folder = tmp_path_factory.mktemp("unusual") / "ws"
        workspace = workspace_with_logs(folder, market_called(name), 7, f"steps_per_day = {STEPS}")
        ingest_inbox(workspace)
        campaigns, profiles = Window.of(catalog_of(workspace), STEPS).latest_profiles()
        parts = {"actor": Planner(), "campaigns": campaigns, "profiles": profiles}
        return Policy(replace(random_model(), **parts), {"policy_id": "planner"})

    return fitted


def play(policy, name, trouble):
    market = market_called(name)
    days = [play_day(policy, market.start_day(day), trouble) for day in DAYS]
    best = [market.best_single_multiplier(day).score for day in DAYS]
    return Outcome(
        share=np.mean(np.divide([day.score for day in days], best)),
        spent=np.mean([day.spend / day.budget for day in days]),
    )


def play_day(policy, live, trouble):
    """As a bidder does that sends its token back, and stops at each decision's `max_spend`."""
    count = len(live.campaign_ids)
    tokens = last_steps = [None] * count
    for step in range(STEPS):
        if step == trouble.restart:
            tokens = last_steps = [None] * count
        budgets = live.budget / (4 if step < trouble.budget_raised else 1)
        decisions = policy.decide_many(
            [f"new {name}" if trouble.new_campaign else name for name in live.campaign_ids],
            live.day,
            budgets,
            explore=False,
            step=step,
            spent=live.budget - live.money_left,
            last_step=last_steps,
            token=tokens,
        )
        tokens = [decision.token for decision in decisions]
        last_steps = bid_through(step, live, decisions, trouble)
    return live.result()


def bid_through(step, live, decisions, trouble):
    """Bids on the auctions that have come by the end of `step`, and reports them as one step."""
    multipliers = np.array([decision.multiplier for decision in decisions])
    if step in trouble.outage:
        return [StepStats(multiplier, 0, 0.0, 0, 0.0, 0.0) for multiplier in multipliers]
    scale = trouble.value_scale if step >= trouble.since else 1.0
    held_back = np.maximum(live.money_left - [decision.max_spend for decision in decisions], 0)
    live.money_left -= held_back
    played = [live.step(scale * multipliers) for _ in range(live.steps_done, step + 1)]
    live.money_left += held_back
    totals = np.array(played, float)[..., 1:6].sum(axis=0)
    offered_scale = scale * trouble.reports_offered_value
    return [
        StepStats(multiplier, int(auctions), offered_scale * offered, int(wins), scale * won, spend)
        for multiplier, (auctions, offered, wins, won, spend) in zip(
            multipliers, totals, strict=True
        )
    ]


class Unheeding:
    """Bids each campaign's usual multiplier, whatever it hears."""

    def __init__(self, market):
        self._usual = market.usual_multipliers

    def decide_many(self, campaign_ids, day, budgets, spent, **_):
        median = np.median(list(self._usual.values()))
        return [
            SimpleNamespace(multiplier=self._usual.get(name, median), max_spend=left, token=None)
            for name, left in zip(campaign_ids, np.maximum(budgets - spent, 0), strict=True)
        ]


# The least share of a usual day's result that must be kept, in the open and behind a first stage.
# Some of the loss is unavoidable, such as a step bid before a jump can be seen. Each floor lies a
# few points under what the planner keeps, which leaves room for the noise of twelve campaign-days.
FLOORS = {
    "values ×10": (Trouble(value_scale=10), 0.94, 0.91),
    "values ×10 from noon": (Trouble(value_scale=10, since=NOON), 0.93, 0.9),
    "values ÷10": (Trouble(value_scale=0.1), 0.96, 0.8),
    "values ÷10 from noon": (Trouble(value_scale=0.1, since=NOON), 0.96, 0.7),
    "an outage and its backlog": (Trouble(outage=range(20, 30)), 0.97, 0.95),
    "a silent start": (Trouble(outage=range(16)), 0.94, 0.92),
    "a restart": (Trouble(restart=NOON), 0.98, 0.98),
    "a budget raised at noon": (Trouble(budget_raised=NOON), 0.91, 0.91),
    "no offered value reported": (Trouble(reports_offered_value=False), 0.98, 0.98),
    "a new campaign": (Trouble(new_campaign=True), 0.93, 0.89),
    "a new campaign with values ×30": (Trouble(value_scale=30, new_campaign=True), 0.93, 0.91),
}


@pytest.fixture(scope="module")
def usual(planner_in):
    return cache(lambda name: play(planner_in(name), name, Trouble()))


@pytest.mark.parametrize(("name", "floor"), [(OPEN, 0.98), (STAGED, 0.93)])
def test_a_usual_day_spends_the_budget_and_comes_close_to_hindsight(usual, name, floor):
    assert usual(name).share > floor
    assert 0.99 < usual(name).spent <= 1


@pytest.mark.parametrize("name", [OPEN, STAGED])
@pytest.mark.parametrize("case", FLOORS)
def test_an_unusual_day_keeps_most_of_a_usual_ones_result(planner_in, usual, name, case):
    trouble, in_the_open, staged = FLOORS[case]
    kept = play(planner_in(name), name, trouble).share / usual(name).share
    assert kept > (in_the_open if name == OPEN else staged)


@pytest.mark.parametrize("case", FLOORS)
def test_a_bidder_that_heeds_nothing_falls_short(usual, case):
    trouble, floor, _ = FLOORS[case]
    assert play(Unheeding(market_called(OPEN)), OPEN, trouble).share / usual(OPEN).share < floor


def test_a_new_campaign_finds_values_a_thousand_times_smaller_than_any_known(planner_in, usual):
    found = play(planner_in(OPEN), OPEN, Trouble(value_scale=1e-3, new_campaign=True))
    assert found.share / usual(OPEN).share > 0.91
    assert found.spent > 0.97
