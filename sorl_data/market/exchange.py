"""An open exchange: one-stage auctions of both types, with floors and partly reported prices.

A day's auctions are drawn before anyone bids, and rivals do not react to what we win.
"""

from collections.abc import Sequence
from datetime import date

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from sorl_data.market import auction
from sorl_data.market.auction import Floats, Integers
from sorl_data.market.clearing import Draws, ExchangeAuctions, Exchanges
from sorl_data.market.config import MarketConfig
from sorl_data.market.world import DAY, EXCHANGES, World, lognormal, spread

# All chosen by hand, so that prices have the shape of real ones and no lognormal fits them.
# A share of the auctions is also sought by retargeters, whose bids have a Pareto tail.
_CONTESTED_SHARE, _CONTESTED_FACTOR, _CONTESTED_TAIL = 0.12, 2.0, 3.0
# A publisher's floor, as a multiple of the exchange's usual price.
_FLOORS = np.array([0.0, 0.0, 0.2, 0.35, 0.6])
_CALM_AUCTIONS, _HALVINGS = 8_192, 24


class ExchangeWorld(World):
    def __init__(self, config: MarketConfig, seed: int) -> None:
        super().__init__(config, seed)
        self.exchanges = self._exchanges()

    def auctions(
        self, day: date, rows: Sequence[int], log: bool = False, budget: Floats | None = None
    ) -> ExchangeAuctions:
        levels = self.levels(day, self._random(DAY, day.toordinal()))
        draws = [self._day_of(day, row, *(level[row] for level in levels[:3])) for row in rows]
        budget = levels.budget[list(rows)] if budget is None else budget
        reserve_price = self.config.reserve_price * self._price[list(rows)]
        return ExchangeAuctions(self, self.exchanges, day, rows, draws, budget, reserve_price)

    def _day_of(self, day: date, row: int, volume: Floats, price: Floats, value: Floats) -> Draws:
        counts = np.minimum(volume.round(), auction.MAX_IMPRESSIONS).astype(np.int64)
        random = self._random(DAY, day.toordinal(), row)
        return self._draw(row, counts, price, value, random)

    def _draw(
        self, row: int, counts: Integers, price: Floats, value: Floats, random: np.random.Generator
    ) -> Draws:
        """One campaign's auctions: `counts` in each step, around that step's price and value."""
        config, size = self.config, int(counts.sum())
        quality, taste, demand = (
            lognormal(random.standard_normal(size), noise)
            for noise in (config.quality_noise, config.taste_noise, config.price_noise)
        )
        exchange = random.integers(config.exchanges, size=size)
        contested = random.random(size) < _CONTESTED_SHARE
        demand[contested] *= _CONTESTED_FACTOR * (
            1 + random.pareto(_CONTESTED_TAIL, contested.sum())
        )
        rival = np.repeat(price, counts) * self._exchange_price[exchange] * quality * demand
        on_round = random.random(size) < config.round_prices
        rival[on_round] = _round_number(rival[on_round])
        floors = _round_number(self._price[row] * self._exchange_price)[:, None] * _FLOORS
        floor = floors[exchange, random.integers(len(_FLOORS), size=size)]
        return Draws(
            counts=counts,
            value=np.minimum(np.repeat(value, counts) * quality * taste, config.max_value),
            price=np.maximum(np.minimum(rival, config.max_bid), floor),
            floor=floor,
            exchange=exchange,
            luck=random.random((5, size)),
        )

    def _usual_bidding(
        self, own_share: Floats, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        count, random = self.config.exchanges, self._random(EXCHANGES)
        self._exchange_price = spread(self.config.exchange_price, count, random)
        self._first_price = np.arange(count) < round(self.config.first_price_share * count)
        # From none on one exchange to twice the mean on another.
        unevenness = random.permutation(np.linspace(0, 2, count)) if count > 1 else np.ones(1)
        self._loss_chance = self.config.downstream_loss * unevenness
        self._openness = random.permutation(unevenness) - 1
        found = [self._settle(row, self._calm_day(row, random)) for row in range(len(own_share))]
        multiplier, cpa, self._win_rate = np.array(found).T
        return multiplier, cpa

    def _calm_day(self, row: int, random: np.random.Generator) -> Draws:
        levels = self._price[row : row + 1], self._value[row : row + 1]
        return self._draw(row, np.array([_CALM_AUCTIONS]), *levels, random)

    def _settle(self, row: int, calm: Draws) -> tuple[float, float, float]:
        """The multiplier that spends the usual budget, with its CPA and its share of wins."""
        first, kept = self._first_price[calm.exchange], 1 - self._loss_chance[calm.exchange]
        budget = self.usual_budget[row] * len(calm.value) / self._volume[row].sum()
        low, high = np.log(self._price[row] / self._value[row]) + np.array([-8.0, 8.0])
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            bid = np.exp(middle) * calm.value
            won = (bid >= calm.price) * kept
            spend = won @ np.where(first, bid, calm.price)
            low, high = (middle, high) if spend < budget else (low, middle)
        return np.exp(middle), budget / max(won @ calm.value, self._value[row]), won.mean()

    def _exchanges(self) -> Exchanges:
        """Sets the chances of a report so that `reported_prices` is their mean on a usual day."""
        config, wins = self.config, self._win_rate.mean()
        # In log-odds: exchanges differ, and each tells a winner more readily than a loser.
        tilt = config.report_selection * (self._openness[:, None] + np.array([0.0, 1.0]))
        chance = np.full(tilt.shape, float(config.reported_prices))
        if 0 < config.reported_prices < 1:

            def excess(level: float) -> float:
                return float(
                    np.mean(expit(level + tilt) @ [1 - wins, wins]) - config.reported_prices
                )

            chance = expit(brentq(excess, -800, 800) + tilt)
        return Exchanges(self._first_price, self._loss_chance, chance)


def _round_number(amounts: Floats) -> Floats:
    """To one significant digit."""
    unit = 10.0 ** np.floor(np.log10(amounts))
    return np.asarray(np.round(amounts / unit) * unit)
