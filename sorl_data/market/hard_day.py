"""A live day that is unlike the logged ones, or whose notices come late, as a bidder meets it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sorl_data.market.auction import Floats
from sorl_data.market.config import PRESETS
from sorl_data.market.lateness import Lateness
from sorl_data.market.market import Market
from sorl_data.market.step_auctions import StepAuctions
from sorl_data.market.world import BidRule

DAY_SECONDS = 86_400
THIN_EXCHANGE = replace(
    PRESETS["exchange"], impressions_per_step=1, audience_size=(1.0, 2.5), budget_share=(0.01, 0.03)
)
"""An exchange whose campaigns each meet 100 to 300 auctions a day, and win a few."""


@dataclass(frozen=True)
class Trouble:
    """What is unusual about a day. Times are hours since midnight."""

    lateness: Lateness = field(default_factory=Lateness)
    value_scale: float = 1.0
    """The bidder's values are so many times the market's, from `rescaled_from` on."""
    rescaled_from: float = 0.0
    price_scale: float = 1.0
    budget_scale: float = 1.0
    outage: tuple[float, float] = (0.0, 0.0)
    """No auctions come from the first time to the second. Then they all come in one step."""
    raise_at_noon: float = 0.0
    """The share by which the budget grows."""


class Outcome(NamedTuple):
    """Each array has an entry for each campaign-day, in the market's own units."""

    budget: Floats
    spend: Floats
    value: Floats
    score: Floats
    """Like `spend` and `value`, it is what a platform that stops at the budget would leave."""
    max_cpa: Floats
    overspend: Floats
    """What the bidder would have spent beyond the budget without that stop, where that is known."""


class Met(NamedTuple):
    """A step's auctions in the bidder's units, with times in seconds since midnight."""

    auctions: StepAuctions
    time: Floats
    heard: Floats
    """When the notice of a win would come. Infinite if it would be lost."""


class HardDay:
    """Other prices or values are played as the market's own, in other units."""

    def __init__(self, market: Market, day: date, trouble: Trouble) -> None:
        self.day, self.trouble, self.steps = day, trouble, market.config.steps_per_day
        self.is_exchange, self.campaign_ids = bool(market.config.exchanges), market.campaign_ids
        budgets = budgets_of(market, day, trouble)
        self.live = market.start_day(day, log=not self.is_exchange, budgets=budgets)
        self.step = 0
        self._budget = self.live.budget
        self._random = np.random.default_rng([market.seed, day.toordinal()])

    @property
    def hour(self) -> float:
        """When the next step begins."""
        return 24 * self.step / self.steps

    @property
    def value_scale(self) -> float:
        return self.trouble.value_scale if self.hour >= self.trouble.rescaled_from else 1.0

    @property
    def budget(self) -> Floats:
        """In the market's units, as it stands now."""
        return self.live.budget * (1 + self.trouble.raise_at_noon * (self.hour >= 12))

    def terms(self) -> dict[str, Floats]:
        """The campaigns' terms for the next step, in the bidder's units."""
        live, money = self.live, self.trouble.price_scale
        per_value = money / self.value_scale
        return {
            "budget": self.budget * money,
            "cpa_target": np.nan_to_num(live.cpa_target) * per_value,
            "roas_target": np.nan_to_num(live.roas_target) / per_value,
            "max_bid": np.fmin(live.max_bid, np.inf) * money,
        }

    def play(
        self,
        multipliers: Floats,
        max_spend: Floats | None = None,
        rules: Mapping[str, BidRule] | None = None,
    ) -> Met | None:
        """Plays the next step, stopping at `max_spend` in true money. None during an outage."""
        live, money, scale, step = self.live, self.trouble.price_scale, self.value_scale, self.step
        is_out = self.trouble.outage[0] <= self.hour < self.trouble.outage[1]
        live.money_left += self.budget - self._budget
        self._budget, self.step = self.budget, step + 1
        if is_out:
            return None

        held = 0.0 if max_spend is None else np.maximum(live.money_left - max_spend / money, 0.0)
        rules = {
            name: partial(_rescaled, rule, scale, money) for name, rule in (rules or {}).items()
        }
        live.money_left -= held
        parts = []
        while live.steps_done <= step:
            live.step(multipliers * scale / money, bids=rules)
            parts.append(live.last_auctions())
        live.money_left += held

        auctions = parts[0]
        if len(parts) > 1:
            columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
            order = np.argsort(columns[0], kind="stable")
            auctions = StepAuctions._make(column[order] for column in columns)
        counts, row = np.bincount(auctions.row), auctions.row
        place = np.arange(len(row)) - (counts.cumsum() - counts)[row]
        time = (step + (place + 0.5) / counts[row]) * DAY_SECONDS / self.steps
        in_money = {name: getattr(auctions, name) * money for name in ("price", "floor", "cost")}
        auctions = auctions._replace(value=auctions.value * scale, **in_money)
        return Met(auctions, time, time + self.trouble.lateness.delays(time, self._random))

    def outcome(self, spend: Floats, value: Floats, overspend: Floats) -> Outcome:
        score = self.live.score_of(value, spend)
        return Outcome(self.budget, spend, value, score, self.live.max_cpa, overspend)


def budgets_of(market: Market, day: date, trouble: Trouble) -> dict[str, float] | None:
    """In the market's units, or None if they are its own."""
    if trouble.budget_scale == trouble.price_scale:
        return None
    budget = market.start_day(day).budget * trouble.budget_scale / trouble.price_scale
    return dict(zip(market.campaign_ids, budget.tolist(), strict=True))


def joined(outcomes: list[Outcome]) -> Outcome:
    return Outcome._make(map(np.concatenate, zip(*outcomes, strict=True)))


def _rescaled(
    rule: BidRule, scale: float, money: float, values: Floats, floor: Floats, **others: Any
) -> Floats:
    return np.asarray(rule(values * scale, floor=floor * money, **others), np.float64) / money
