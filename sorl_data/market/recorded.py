"""An exchange whose values and prices are real ones, cut into days."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
from numpy.typing import ArrayLike

from sorl_data.errors import SorlError
from sorl_data.market.auction import Floats
from sorl_data.market.clearing import Draws
from sorl_data.market.config import MarketConfig
from sorl_data.market.exchange import ExchangeWorld
from sorl_data.market.world import DAY


class RecordedWorld(ExchangeWorld):
    """Each campaign's auctions keep their order, and each day has an equal part of them.

    The config still gives the exchanges' rules, the budgets' shocks and the times of day.
    """

    def __init__(
        self,
        auctions: Mapping[str, tuple[ArrayLike, ArrayLike]],
        first_day: date,
        days: int,
        config: MarketConfig,
        seed: int,
    ) -> None:
        if not config.exchanges:
            raise SorlError("Recorded auctions need the rules of an exchange: set `exchanges`.")
        if not auctions:
            raise SorlError("Give the auctions of at least one campaign.")
        self._first_day, self._days = first_day, days
        self._recorded = [_checked(name, *pair, days) for name, pair in auctions.items()]
        super().__init__(replace(config, campaigns=len(auctions)), seed)
        self.campaign_ids = tuple(auctions)

    def _usual_bidding(
        self, own_share: Floats, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        self._value, self._price = np.array([rows.mean(axis=1) for rows in self._recorded]).T
        daily = np.array([rows.shape[1] / self._days for rows in self._recorded])
        self._volume *= (daily / self._volume.sum(axis=1))[:, None]
        self.usual_budget = own_share * daily * self._price
        return super()._usual_bidding(own_share, random)

    def _calm_day(self, row: int, random: np.random.Generator) -> Draws:
        # The first day alone, so that the even pacer knows nothing of later ones.
        return self._part(row, 0, np.ones(1), random)

    def _day_of(self, day: date, row: int, volume: Floats, price: Floats, value: Floats) -> Draws:
        number = (day - self._first_day).days
        if not 0 <= number < self._days:
            last = self._first_day + timedelta(self._days - 1)
            raise SorlError(
                f"This market's auctions run from {self._first_day} to {last}, not {day}."
            )
        return self._part(row, number, volume, self._random(DAY, day.toordinal(), row))

    def _part(self, row: int, number: int, volume: Floats, random: np.random.Generator) -> Draws:
        value, price = np.array_split(self._recorded[row], self._days, axis=1)[number]
        size = len(value)
        ends = np.round(size * volume.cumsum() / volume.sum()).astype(np.int64)
        exchange = random.integers(self.config.exchanges, size=size)
        counts = np.diff(ends, prepend=0)
        return Draws(counts, value, price, np.zeros(size), exchange, random.random((5, size)))


def _checked(name: str, values: ArrayLike, prices: ArrayLike, days: int) -> Floats:
    value, price = np.asarray(values, np.float64), np.asarray(prices, np.float64)
    if value.ndim != 1 or value.shape != price.shape or not 1 <= days <= len(value):
        raise SorlError(
            f"Campaign {name} needs as many values as prices, and at least one for each of "
            f"{days} days."
        )
    both = np.stack([value, price])
    if not (np.isfinite(both).all() and (both >= 0).all() and both.any(axis=1).all()):
        raise SorlError(
            f"Campaign {name}'s values and prices must be finite, not negative and not all zero."
        )
    return both
