"""A platform that runs its own auction, so that our campaigns are each other's rivals."""

from collections.abc import Sequence
from datetime import date

import numpy as np
from scipy.special import logit

from sorl_data.market import auction, equilibrium
from sorl_data.market.auction import Floats, Integers
from sorl_data.market.equilibrium import Limits
from sorl_data.market.hindsight import BestSingleMultiplier
from sorl_data.market.platform_day import SLOT_EXPOSURE, PlatformAuctions, PlatformDraws
from sorl_data.market.result import score
from sorl_data.market.slot_auction import SharedLots
from sorl_data.market.world import DAY, World, lognormal
from sorl_data.support.arrays import TINY

_CALM_AUCTIONS = 32_768


class PlatformWorld(World):
    """Each campaign's audience keeps its own waves and shocks, within one stream of auctions.

    Outside demand follows the price wave and shocks that the first campaign would have met.
    """

    def auctions(
        self, day: date, rows: Sequence[int], log: bool = False, budget: Floats | None = None
    ) -> PlatformAuctions:
        random = self._random(DAY, day.toordinal())
        levels = self.levels(day, random)
        traffic = (levels.volume / self._audience_size[:, None]).mean(axis=0)
        counts = np.minimum(traffic.round(), auction.MAX_IMPRESSIONS).astype(np.int64)
        outside_price = self._outside_price * levels.price[0] / self._price[0]
        reach = levels.volume / (traffic + TINY)
        lots = self._draw(counts, reach, levels.value, outside_price, random)
        draws = PlatformDraws(counts, lots, *random.random((3, len(lots.value))))
        if budget is not None:
            levels.budget[list(rows)] = budget
        limits = Limits(
            levels.budget,
            np.fmin(self.max_cpa / self.value_bias, np.inf),
            np.fmin(self.max_bid, self.config.max_bid),
        )
        return PlatformAuctions(self, day, rows, draws, limits, self._reserve_price)

    def equilibrium(self, day: date, budget: Floats | None = None) -> BestSingleMultiplier:
        auctions = self.auctions(day, range(self.config.campaigns), budget=budget)
        _, value, spend = auctions.hold_all(auctions.equilibrium)
        scores = score(value / self.value_bias, spend, self.max_cpa)
        return BestSingleMultiplier(self.campaign_ids, auctions.equilibrium, scores, value, spend)

    def _draw(
        self,
        counts: Integers,
        reach: Floats,
        value: Floats,
        outside_price: Floats,
        random: np.random.Generator,
    ) -> SharedLots:
        """`counts` auctions in each step. `reach` and `value` are by campaign and step."""
        config, step = self.config, np.repeat(np.arange(len(counts)), counts)
        size = len(step)
        lot, campaign = np.nonzero(random.random((size, config.campaigns)) < reach.T[step])
        quality = lognormal(random.standard_normal(size), config.quality_noise)
        taste = lognormal(random.standard_normal(len(lot)), config.taste_noise)
        demand = lognormal(random.standard_normal((size, config.slots)), config.price_noise)
        outside = (outside_price[step] * quality)[:, None] * -np.sort(-demand, axis=1)
        return SharedLots(
            starts=np.searchsorted(lot, np.arange(size + 1)),
            campaign=np.ascontiguousarray(campaign),
            value=np.minimum(value[campaign, step[lot]] * quality[lot] * taste, config.max_value),
            outside_bids=np.minimum(outside, config.max_bid),
            slots_shown=(random.random((size, 1)) < SLOT_EXPOSURE[: config.slots]).sum(axis=1),
            first_price=random.random(size) < config.first_price_share,
        )

    def _usual_bidding(
        self, own_share: Floats, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Also finds the level at which outside demand wins its share."""
        config, size = self.config, self._audience_size
        # The largest budget on the smallest audience could not be spent at any bid.
        self.usual_budget = np.sort(self.usual_budget)[size.argsort().argsort()]
        traffic = (self._volume / size[:, None]).mean(axis=0).sum()
        reach = self._volume.sum(axis=1, keepdims=True) / traffic
        counts, price = np.array([_CALM_AUCTIONS]), self.usual_budget.sum() / traffic / config.slots
        calm = self._draw(counts, reach, self._value[:, None], np.ones(1), random)
        slots = config.slots * np.count_nonzero(np.diff(calm.starts))
        none = np.full(config.campaigns, np.inf)
        limits = Limits(self.usual_budget * _CALM_AUCTIONS / traffic, none, none)
        multipliers, outside_price = price / self._value, price
        for gain in equilibrium.GAINS:
            lots = calm._replace(outside_bids=calm.outside_bids * outside_price)
            held = equilibrium.hold(lots, multipliers, limits)
            multipliers = multipliers * np.exp(gain * equilibrium.room(held, limits))
            ours = held.wins.sum() / slots
            shortfall = logit(config.outside_share) - logit(1 - ours)
            outside_price *= np.exp(gain * np.clip(shortfall, -1, 1))
        self._outside_price = outside_price
        self._reserve_price = config.reserve_price * held.spend.sum() / held.wins.sum()
        return multipliers, limits.budget / np.maximum(held.value, self._value)
