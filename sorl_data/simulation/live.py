"""Plays many campaign-days of the live market at once, to measure a policy's true value.

`Market.run_day` gives the same results through `decide`, one call at a time.
"""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from sorl_data.core.arrays import TINY, Floats, Ints
from sorl_data.core.network import Network
from sorl_data.core.profiles import Profiles
from sorl_data.core.state import advance, empty_memory, observe
from sorl_data.market import Bidder, Market, auction
from sorl_data.market.auction import Conditions, Rules
from sorl_data.market.result import score
from sorl_data.market.two_stage import TwoStageWorld
from sorl_data.replay import playing
from sorl_data.serving.model import Model
from sorl_data.simulation.scenario import Scenario

_NO_LOG = np.empty((0, len(auction.LOG_COLUMNS)))


class LiveEpisodes(NamedTuple):
    """Campaign-days before anyone bids. Arrays have a row for each."""

    rules: Rules
    conditions: Conditions
    cpa_target: Floats
    """0 for none."""
    sees_prices: bool

    @classmethod
    def of(cls, market: Market, episodes: Iterable[tuple[date, str]]) -> "LiveEpisodes":
        world = TwoStageWorld(market.config, market.seed)
        places = [(day, world.campaign_ids.index(campaign)) for day, campaign in episodes]
        days = {day: world.conditions(day) for day in {day for day, _ in places}}
        rows = ([part[row] for part in days[day]] for day, row in places)
        conditions = Conditions(*map(np.stack, zip(*rows, strict=True)))
        targets = np.nan_to_num(world.cpa_target[[row for _, row in places]])
        return cls(world.rules, conditions, targets, market.config.log_losing_prices)

    def take(self, rows: Ints) -> "LiveEpisodes":
        conditions = Conditions._make(part[rows] for part in self.conditions)
        return self._replace(conditions=conditions, cpa_target=self.cpa_target[rows])

    def step(self, step: int, multiplier: Floats, money_left: Floats, rivals: Floats) -> Floats:
        """The auction's sums for this step. What the rivals spend is added to `rivals`."""
        sums = np.empty((len(multiplier), auction.SUMS))
        left = money_left.copy()
        auction.run_step(self.rules, self.conditions, step, multiplier, left, rivals, sums, _NO_LOG)
        return sums

    def stats(self, multiplier: Floats, sums: Floats) -> Floats:
        """A step as the bidder sees it: a `StepStats` in each row."""
        auctions = sums[:, auction.AUCTIONS]
        priced = (auctions > 0) & self.sees_prices
        price = np.where(priced, sums[:, auction.PRICES] / np.maximum(auctions, 1), np.nan)
        return np.column_stack([multiplier, sums[:, : auction.PRICES], price])

    def play(self, bidder: playing.Bidder, profiles: Profiles) -> Floats:
        """Each whole day's sums."""
        budget = self.conditions.budget
        memory, rivals = empty_memory(len(budget)), np.zeros_like(self.conditions.rival_budget)
        totals = np.zeros((len(budget), auction.SUMS))
        for step in range(profiles.steps):
            state = observe(memory, step, budget, self.cpa_target, profiles)
            multiplier = np.exp(bidder(state, profiles, step))
            sums = self.step(step, multiplier, state.money_left, rivals)
            memory = advance(memory, self.stats(multiplier, sums), profiles, step)
            totals += sums
        return totals

    def score(self, totals: Floats) -> Floats:
        target = np.where(self.cpa_target > 0, self.cpa_target, np.nan)
        return score(totals[:, auction.VALUE_WON], totals[:, auction.SPEND], target)


class Outcome(NamedTuple):
    """What a policy did on the fresh days."""

    share: float
    """Its score over the best single multiplier's, as a mean over campaign-days."""
    conversions: float
    revenue: float
    spend: float


class FreshDays:
    """Days that no log holds. Every policy meets the same impressions on them."""

    def __init__(self, scenario: Scenario) -> None:
        self.market = market = Market(scenario.market, scenario.seed)
        self._days = scenario.unlogged_days()
        episodes = [(day, campaign) for day in self._days for campaign in market.campaign_ids]
        self._live = LiveEpisodes.of(market, episodes)
        self._campaigns = [campaign for _, campaign in episodes]

    def play(self, model: Model, bidder: playing.Bidder | None = None) -> Outcome:
        """`bidder`, by default the model's actor, with the model's campaign profiles."""
        profiles = model.profiles.take(model.rows_of(self._campaigns))
        totals = self._live.play(bidder or playing.actor_bidder(model.actor), profiles)
        sums = totals[:, [auction.CONVERSIONS, auction.REVENUE, auction.SPEND]].T
        return self._outcome(self._live.score(totals), list(sums))

    def share(self, model: Model, actor: Network) -> float:
        """Of another actor, with the model's campaign profiles."""
        return self.play(model, playing.actor_bidder(actor)).share

    def serve(self, bidder: Bidder) -> Outcome:
        """Through `decide`, for a bidder that is not a network."""
        days = [self.market.run_day(day, bidder, log=False) for day in self._days]
        scores, *sums = (
            np.concatenate([getattr(day, name) for day in days])
            for name in ("score", "conversions", "revenue", "spend")
        )
        return self._outcome(scores, sums)

    def _outcome(self, scores: Floats, sums: Sequence[Floats]) -> Outcome:
        best = np.concatenate([self.market.best_single_multiplier(day).score for day in self._days])
        share = (scores + TINY) / (best + TINY)
        return Outcome(float(share.mean()), *(float(column.sum()) for column in sums))
