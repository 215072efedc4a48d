"""What every kind of market has: campaigns with lasting traits, and days that differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from sorl_data.market.auction import Floats
from sorl_data.market.config import MarketConfig, Range

# Independent streams of random numbers under one seed.
TRAITS, TAPES, SHOCKS, DAY, EXTRA_TRAITS, EXCHANGES = range(6)
# The market's constants are chosen by hand, to look like display traffic. A day's shock keeps
# half of yesterday's, and a part of it is common to all campaigns.
_SHOCK_MEMORY = 0.5 ** np.arange(6)
_COMMON_SHOCK_VARIANCE = 0.3
_DRIFT_KNOTS = 9
_RETURN_ON_SPEND = (2.0, 6.0)

BidRule = Callable[..., ArrayLike]
"""Takes a step's `values`, with `auction_type`, `floor` and `context`, and gives their bids."""


class Auctions(Protocol):
    """One day's auctions for some campaigns. Arrays have a row for each of those."""

    budget: Floats
    reserve_price: Floats
    """A campaign with less money left than this stops bidding."""

    def run_step(
        self, step: int, multipliers: Floats, money_left: Floats, rules: Mapping[int, BidRule]
    ) -> tuple[Floats, Floats]:
        """Plays a step and takes its spend off `money_left`.

        Returns the step's sums, and the mean of the prices that the bidder learns (NaN for none).
        """

    def hold(self, row: int, multipliers: Floats) -> Floats:
        """The sums of a campaign's whole day, for each multiplier held through it."""

    def logs(self, policy_ids: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """The `impressions` so far, and the `conversions` where those are a table of their own.

        `policy_ids` is by step, then campaign.
        """


class Levels(NamedTuple):
    """A day's expected auctions, mean price and mean value by campaign and step, and budgets."""

    volume: Floats
    price: Floats
    value: Floats
    budget: Floats


class World(ABC):
    """Everything that follows from a config and a seed. Arrays have a row per campaign."""

    def __init__(self, config: MarketConfig, seed: int) -> None:
        self.config, self._seed = config, seed
        self.campaign_ids = tuple(f"c{number + 1:02d}" for number in range(config.campaigns))
        # A seed must keep giving the same market, so TRAITS is always drawn from in this order.
        random, extra = self._random(TRAITS), self._random(EXTRA_TRAITS)

        def trait(limits: Range, stream: np.random.Generator = random) -> Floats:
            return spread(limits, config.campaigns, stream)

        def wave(ratios: Range, peak_hours: Range) -> Floats:
            return _wave(trait(ratios), peak_hours, config.steps_per_day, random)

        def chosen(share: float, stream: np.random.Generator) -> Floats:
            """1 for that share of the campaigns, and NaN for the rest."""
            places = stream.permutation(config.campaigns)
            return np.where(places < share * config.campaigns, 1.0, np.nan)

        self.usual_budget = trait(config.budget)
        self._value = trait(config.value)
        self._volume = config.impressions_per_step * wave(config.volume_wave, (12, 21))
        self._audience_size = trait(config.audience_size, extra)
        self._volume *= self._audience_size[:, None]
        self._price_wave = self._per_impression(wave(config.price_wave, (0, 24)))
        self._value_wave = self._per_impression(wave(config.value_wave, (0, 24)))
        self._weekend_volume = trait(config.weekend_volume)
        self._weekend_price = trait(config.weekend_price, extra)
        self._rough_bias = trait(config.rough_bias)
        self.value_bias = trait(config.value_bias, extra)

        own_share = trait(config.budget_share)
        self._price = self.usual_budget / own_share / self._volume.sum(axis=1)
        self.usual_multiplier, self.usual_cpa = self._usual_bidding(own_share, random)
        true_cpa = self.usual_cpa * self.value_bias
        self.order_value = true_cpa * trait(_RETURN_ON_SPEND)

        has_target = chosen(config.cpa_campaigns, random)
        self.cpa_target = has_target * rounded(true_cpa * trait(config.cpa_tightness))
        roas = self.order_value / true_cpa / trait(config.cpa_tightness, extra)
        self.roas_target = chosen(config.roas_campaigns, extra) * rounded(roas)
        cap = self.usual_multiplier * self._value * trait(config.cap_tightness, extra)
        self.max_bid = chosen(config.capped_campaigns, extra) * rounded(cap)

    @abstractmethod
    def auctions(
        self, day: date, rows: Sequence[int], log: bool = False, budget: Floats | None = None
    ) -> Auctions:
        """The day of the campaigns in `rows`, with the market's own budgets unless given others."""

    @abstractmethod
    def _usual_bidding(
        self, own_share: Floats, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The multiplier that spends the usual budget on a calm day, and its spend over value."""

    @property
    def max_cpa(self) -> Floats:
        """The most that a true conversion may cost under both targets; NaN without either."""
        return np.asarray(np.fmin(self.cpa_target, self.order_value / self.roas_target))

    def levels(self, day: date, random: np.random.Generator) -> Levels:
        config, shocks = self.config, self._shocks(day)
        volume, price, value = self._volume, self._price_wave, self._value_wave
        if weekend := day.weekday() >= 5:
            late = round(config.weekend_delay * config.steps_per_day / 24)
            volume, price, value = (np.roll(wave, late, axis=1) for wave in (volume, price, value))
        volume = volume * lognormal(shocks[0], config.volume_shock)[:, None]
        price = price * lognormal(shocks[1], config.price_shock)[:, None]
        value = value * lognormal(shocks[2], config.value_shock)[:, None]
        volume, price, value = (level * self._drift(random) for level in (volume, price, value))
        if weekend:
            volume *= self._weekend_volume[:, None]
            price *= self._weekend_price[:, None]
        volume *= 1 + config.step_jitter * random.uniform(-1, 1, volume.shape)
        budget = rounded(self.usual_budget * lognormal(shocks[3], config.budget_shock))
        return Levels(volume, price * self._price[:, None], value * self._value[:, None], budget)

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=stream))

    def _per_impression(self, wave: Floats) -> Floats:
        """The wave, scaled so that its mean over a usual day's impressions is 1."""
        mean: Floats = np.average(wave, weights=self._volume, axis=1, keepdims=True)
        return wave / mean

    def _shocks(self, day: date) -> Floats:
        """Standard normal shocks to volume, price, value and budget, by campaign."""
        total = np.zeros((4, self.config.campaigns + 1))
        for age, weight in enumerate(_SHOCK_MEMORY):
            random = self._random(SHOCKS, day.toordinal() + len(_SHOCK_MEMORY) - age)
            total += weight * random.standard_normal(total.shape)
        common, own = total[:, :1], total[:, 1:]
        mixed = common * _COMMON_SHOCK_VARIANCE**0.5 + own * (1 - _COMMON_SHOCK_VARIANCE) ** 0.5
        return np.asarray(mixed / np.linalg.norm(_SHOCK_MEMORY))

    def _drift(self, random: np.random.Generator) -> Floats:
        knots = random.standard_normal((self.config.campaigns, _DRIFT_KNOTS))
        place = np.linspace(0, _DRIFT_KNOTS - 1, self.config.steps_per_day, endpoint=False)
        before, part = place.astype(int), place % 1
        path = knots[:, before] * (1 - part) + knots[:, before + 1] * part
        return np.ascontiguousarray(lognormal(path, self.config.drift))


def lognormal(normal: Floats, noise: float) -> Floats:
    """A log-normal factor with mean 1."""
    return np.exp(noise * normal - noise**2 / 2)


def spread(limits: Range, count: int, random: np.random.Generator) -> Floats:
    low, high = limits
    places = random.permutation(np.linspace(0, 1, count)) if count > 1 else random.random(1)
    return np.asarray(low * (high / low) ** places)


def _wave(ratios: Floats, peak_hours: Range, steps: int, random: np.random.Generator) -> Floats:
    """A daily cycle with a lesser half-day cycle on it, per campaign, centred on 1 in logs."""
    size = (len(ratios), 1)
    hour = (np.arange(steps) + 0.5) * 24 / steps
    shape = np.cos((hour - random.uniform(*peak_hours, size)) * np.pi / 12)
    lesser = np.cos((hour - random.uniform(0, 12, size)) * np.pi / 6)
    shape += random.uniform(0.1, 0.5, size) * lesser
    shape -= shape.min(axis=1, keepdims=True)
    shape /= np.maximum(shape.max(axis=1, keepdims=True), 1e-9)
    return np.asarray(ratios[:, None] ** (shape - 0.5))


def rounded(amounts: Floats) -> Floats:
    """To three significant digits, as a person would set a budget or a target."""
    return np.array([float(f"{amount:.3g}") for amount in amounts])
