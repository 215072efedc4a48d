"""What the market asks of a bidder, and the plain bidders that policies are compared with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple, Protocol

import numpy as np

from sorl_data.bidding.history import MULTIPLIER, SPEND, VALUE_WON
from sorl_data.errors import SorlError
from sorl_data.serving import Decisions, Policy, StepStats
from sorl_data.support.arrays import TINY, Floats


class BidderDecision(Protocol):
    @property
    def multiplier(self) -> float: ...

    @property
    def policy_id(self) -> str: ...

    def to_record(self) -> dict[str, Any]: ...


class Bidder(Protocol):
    """The interface of `sorl_data.serving`: any exported policy is a bidder.

    `decide` is also given `roas_target` and `max_bid` for a campaign that has them. On an open
    exchange, a bidder that has a method `bids`, as a policy does, is asked for each auction's bid.
    """

    def decide(
        self,
        *,
        campaign_id: str,
        day: date,
        budget: float,
        history: Sequence[StepStats],
        explore: bool = False,
        cpa_target: float | None = None,
    ) -> BidderDecision: ...


class PlainDecision(NamedTuple):
    day: date
    campaign_id: str
    step: int
    policy_id: str
    budget: float
    money_left: float
    multiplier: float

    def to_record(self) -> dict[str, Any]:
        return self._asdict() | {
            "day": self.day.isoformat(),
            "planned_multiplier": self.multiplier,
            "density": None,
            "state": None,
        }


@dataclass(frozen=True)
class FixedMultiplier:
    """Bids one multiplier all day: the same for all campaigns, or one for each. Never explores."""

    multiplier: float | Mapping[str, float]
    policy_id: str = "fixed-multiplier"

    def decide(
        self,
        *,
        campaign_id: str,
        day: date,
        budget: float,
        history: Sequence[StepStats],
        explore: bool = False,
        cpa_target: float | None = None,
        roas_target: float | None = None,
        max_bid: float | None = None,
    ) -> BidderDecision:
        """The next step's multiplier. It ignores `roas_target`; the market applies `max_bid`."""
        left = max(budget - sum([step.spend for step in history]), 0.0)
        multiplier = self._next_multiplier(campaign_id, history, left, cpa_target)
        return PlainDecision(
            day, campaign_id, len(history), self.policy_id, budget, left, multiplier
        )

    def _next_multiplier(
        self, campaign_id: str, history: Sequence[StepStats], left: float, cpa_target: float | None
    ) -> float:
        if not isinstance(self.multiplier, Mapping):
            return self.multiplier
        if campaign_id not in self.multiplier:
            raise SorlError(f"{self.policy_id} has no multiplier for campaign {campaign_id!r}.")
        return self.multiplier[campaign_id]


@dataclass(frozen=True)
class EvenPacer(FixedMultiplier):
    """Starts the day at `multiplier`, then steers so that the money left is spent evenly.

    A step that spent nothing raises the multiplier's logarithm by `gain`; one that spent twice
    its part lowers it by as much. Under a CPA target it also holds the multiplier down to what
    would meet the target, going by how much of its bids it has had to pay today.
    """

    policy_id: str = "even-pacer"
    steps_per_day: int = 96
    gain: float = 0.15

    def _next_multiplier(
        self, campaign_id: str, history: Sequence[StepStats], left: float, cpa_target: float | None
    ) -> float:
        if not history:
            return super()._next_multiplier(campaign_id, history, left, cpa_target)
        if len(history) >= self.steps_per_day:
            raise SorlError(
                f"This pacer's day has {self.steps_per_day} steps, and the market's has more. "
                "Give it the market's steps_per_day."
            )
        last = history[-1]
        even_spend = left / (self.steps_per_day - len(history))
        shortfall = max(1 - last.spend / even_spend, -2.0) if even_spend > 0 else 0.0
        multiplier = last.multiplier * math.exp(self.gain * shortfall)
        if cpa_target is not None and (spend := sum([step.spend for step in history])):
            winning_bids = sum([step.multiplier * step.value_won for step in history])
            multiplier = min(multiplier, cpa_target * winning_bids / spend)
        return multiplier


class MinPacer(Policy):
    """Bids the lower of the budget's multiplier and the CPA target's (Balseiro et al., 2024).

    The budget's is that of the policy it is made from, which is told of no target. The target's is
    the target over today's cost per bid, moved by the day's slack over the spend still to come.
    Only `decide_many` does this, and it takes the histories as an array.
    """

    def decide_many(self, *request: Any, **named: Any) -> Decisions:
        target, history = np.asarray(named["cpa_targets"]), named["histories"]
        named |= {"cpa_targets": 0.0, "roas_target": 0.0}
        paced = super().decide_many(*request, **named)
        ceiling = np.where(target > 0, self._on_target(target, history, paced.money_left), np.inf)
        return replace(paced, multiplier=np.minimum(paced.multiplier, ceiling))

    def _on_target(self, target: Floats, history: Floats, money_left: Floats) -> Floats:
        spend, value = (history[..., column].sum(axis=1) for column in (SPEND, VALUE_WON))
        winning_bids = (history[..., MULTIPLIER] * history[..., VALUE_WON]).sum(axis=1)
        done = max(history.shape[1], 1)
        to_come = np.minimum(money_left, spend * (self.steps_per_day - done) / done)
        move = np.clip(1 + (target * value - spend) / (to_come + TINY), 0.5, 2.0)
        return np.asarray(target * (winning_bids + TINY) / (spend + TINY) * move)
