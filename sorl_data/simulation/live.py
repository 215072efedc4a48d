"""Plays many campaign-days of a two-stage market at once, for studies that try many policies.

`Market.run_day` gives the same results through `decide`, one call at a time.
"""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

import numpy as np

from sorl_data.bidding.goal import Goal
from sorl_data.bidding.profiles import Profiles
from sorl_data.errors import SorlError
from sorl_data.market import Market, auction
from sorl_data.market.auction import Conditions, Rules
from sorl_data.market.two_stage import TwoStageWorld
from sorl_data.replay import playing
from sorl_data.replay.walk import Walk
from sorl_data.support.arrays import Floats, Ints

_NO_LOG = np.empty((0, len(auction.LOG_COLUMNS)))


class LiveEpisodes(NamedTuple):
    """Campaign-days before anyone bids. Arrays have a row for each."""

    rules: Rules
    conditions: Conditions
    goal: Goal
    sees_prices: bool
    weekday: Ints

    @classmethod
    def of(cls, market: Market, episodes: Iterable[tuple[date, str]]) -> "LiveEpisodes":
        if not market.config.two_stage:
            raise SorlError(
                "This study needs a market with a first stage, not an open exchange or a platform."
            )
        world = TwoStageWorld(market.config, market.seed)
        places = [(day, world.campaign_ids.index(campaign)) for day, campaign in episodes]
        days = {day: world.conditions(day) for day in {day for day, _ in places}}
        rows = ([part[row] for part in days[day]] for day, row in places)
        conditions = Conditions(*map(np.stack, zip(*rows, strict=True)))
        targets = np.nan_to_num(world.cpa_target[[row for _, row in places]])
        goal = Goal(conditions.budget, targets)
        weekday = np.array([day.weekday() for day, _ in places])
        return cls(world.rules, conditions, goal, market.config.log_losing_prices, weekday)

    def take(self, rows: Ints) -> "LiveEpisodes":
        conditions = Conditions._make(part[rows] for part in self.conditions)
        return self._replace(
            conditions=conditions, goal=self.goal.take(rows), weekday=self.weekday[rows]
        )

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
        # As in serving, a target on real conversions is bid for by the campaign's learned ratio.
        terms = profiles.logged_terms()._replace(cpa_target=self.goal.max_cost_per_value)
        target = terms.max_cost_per_value(profiles)
        walk = Walk.start(self.goal._replace(max_cost_per_value=target), profiles.on(self.weekday))
        rivals = np.zeros_like(self.conditions.rival_budget)
        totals = np.zeros((len(rivals), auction.SUMS))
        for step in range(profiles.steps):
            multiplier = np.exp(bidder(walk.state, walk.profiles, step))
            sums = self.step(step, multiplier, walk.money_left, rivals)
            walk = walk.after(self.stats(multiplier, sums))
            totals += sums
        return totals

    def score(self, totals: Floats) -> Floats:
        return self.goal.score(totals[:, auction.VALUE_WON], totals[:, auction.SPEND])
