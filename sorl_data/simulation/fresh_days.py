"""Measures a bidder's true value, on days of the market that no log holds."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sorl_data.bidding.actor import Actor
from sorl_data.bidding.features import FEATURES
from sorl_data.learn.exploration import exploring_bidder
from sorl_data.market import Bidder, Market, auction
from sorl_data.replay.playing import actor_bidder
from sorl_data.serving import Decision, Policy
from sorl_data.serving.model import Model
from sorl_data.simulation.live import LiveEpisodes
from sorl_data.simulation.scenario import Scenario
from sorl_data.support.arrays import TINY, Floats


class Outcome(NamedTuple):
    """What a policy did on the fresh days."""

    share: float
    """Its score over the best single multiplier's, as a mean over campaign-days."""
    conversions: float
    revenue: float
    spend: float


class FreshDays:
    """Days that no log holds. Every policy meets the same impressions on them.

    The market and its days are the scenario's, unless a market of real auctions is given with its.
    """

    def __init__(
        self, scenario: Scenario, market: Market | None = None, days: Sequence[date] = ()
    ) -> None:
        self.market = market or Market(scenario.market, scenario.seed)
        self._days = days or scenario.unlogged_days()
        self._episodes = [(day, name) for day in self._days for name in self.market.campaign_ids]

    def serve(self, bidder: Bidder, explore: bool = False) -> Outcome:
        """As production would bid: through `decide` and, on an exchange, `bids`."""
        return self._outcome(self._served(bidder, explore))

    def campaign_shares(self, bidder: Bidder) -> dict[str, float]:
        """The `share` that `serve` gives, for each campaign alone."""
        shares = self._shares(self._served(bidder)[0]).reshape(len(self._days), -1)
        return dict(zip(self.market.campaign_ids, shares.mean(axis=0).tolist(), strict=True))

    def states(self, model: Model) -> Floats:
        """The features of every state in which the model decides, a row for each."""
        watched = _Watched(replace(model, features=FEATURES))
        self._served(watched)
        return np.array(watched.states)

    def play(self, model: Model, explore: bool = False) -> Outcome:
        """`serve` for a model."""
        return self._outcome(self._played(model, explore))

    def share(self, model: Model, actor: Actor) -> float:
        """Of another actor, with the model's campaign profiles."""
        return self.play(replace(model, actor=actor)).share

    def share_by_money(self, model: Model) -> float:
        """The model's share with campaign-days weighed as the gate weighs them, by their spend."""
        money = [self.market.best_single_multiplier(day).spend for day in self._days]
        shares = self._shares(self._played(model)[0])
        return float(np.average(shares, weights=np.concatenate(money)))

    def _played(self, model: Model, explore: bool = False) -> list[Floats]:
        """In a two-stage market all campaign-days are played at once."""
        if not self.market.config.two_stage:
            return self._served(_Watched(model), explore)
        bidder = actor_bidder(model.actor)
        if explore:
            bidder = exploring_bidder(model, np.random.default_rng(0))
        profiles = model.profiles.take(model.rows_of([name for _, name in self._episodes]))
        totals = self._live.play(bidder, profiles)
        sums = totals[:, [auction.CONVERSIONS, auction.REVENUE, auction.SPEND]].T
        return [self._live.score(totals), *sums]

    @cached_property
    def _live(self) -> LiveEpisodes:
        return LiveEpisodes.of(self.market, self._episodes)

    def _served(self, bidder: Bidder, explore: bool = False) -> list[Floats]:
        days = [self.market.run_day(day, bidder, explore, log=False) for day in self._days]
        names = ("score", "conversions", "revenue", "spend")
        return [np.concatenate([getattr(day, name) for day in days]) for name in names]

    def _shares(self, scores: Floats) -> Floats:
        best = np.concatenate([self.market.best_single_multiplier(day).score for day in self._days])
        return np.asarray((scores + TINY) / (best + TINY))

    def _outcome(self, columns: Sequence[Floats]) -> Outcome:
        scores, *sums = columns
        return Outcome(float(self._shares(scores).mean()), *(float(each.sum()) for each in sums))


class _Watched(Policy):
    """Serves a model, and keeps the states that it sees."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, {"policy_id": "unregistered"})
        self.states: list[tuple[float, ...]] = []

    def decide(self, *arguments: Any, **named: Any) -> Decision:
        decision = super().decide(*arguments, **named)
        self.states.append(decision.state)
        return decision
