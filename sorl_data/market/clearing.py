"""Clears one day's auctions on an open exchange, and logs what a bidder would learn of them."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.errors import SorlError
from sorl_data.market import auction
from sorl_data.market.auction import Floats, Integers, Lots
from sorl_data.market.step_auctions import StepAuctions
from sorl_data.market.world import BidRule, World

_TYPES = np.array(["second_price", "first_price"])
_MILLISECONDS_A_DAY = 86_400_000
# An impression's id is its day, its campaign and its place in the day, in these digits.
_DAY_DIGITS, _CAMPAIGN_DIGITS = 10**12, 10**8


class Exchanges(NamedTuple):
    """Arrays have a row per exchange."""

    first_price: NDArray[np.bool_]
    loss_chance: Floats
    """That a bid which meets the price still loses downstream."""
    report_chance: Floats
    """That the price is reported: after a loss, and after a win."""

    @property
    def names(self) -> NDArray[np.str_]:
        return np.array([f"exchange-{number + 1}" for number in range(len(self.first_price))])


class Draws(NamedTuple):
    """One campaign's auctions of a day, in order of time."""

    counts: Integers
    """By step."""
    value: Floats
    price: Floats
    """The least winning bid: the best rival's, or the floor."""
    floor: Floats
    exchange: Integers
    luck: Floats
    """Uniform draws, in rows: downstream loss, report, conversion, revenue, conversion's delay."""


class ExchangeAuctions:
    """See `Auctions`. Auctions are held in order of campaign, then time."""

    def __init__(
        self,
        world: World,
        exchanges: Exchanges,
        day: date,
        rows: Sequence[int],
        draws: Sequence[Draws],
        budget: Floats,
        reserve_price: Floats,
    ) -> None:
        self._config, self._day, self._rows = world.config, day, np.array(rows)
        self._campaign_ids = [world.campaign_ids[row] for row in rows]
        self._names, self._max_bid = exchanges.names, np.fmin(world.max_bid[self._rows], np.inf)
        self.budget, self.reserve_price = budget, reserve_price

        joined = Draws._make(np.concatenate(parts, axis=-1) for parts in zip(*draws, strict=True))
        self._counts, self._floor, self._exchange = joined.counts, joined.floor, joined.exchange
        loss, report, conversion, basket, self._delay_luck = joined.luck
        row = np.repeat(self._rows, [len(part.value) for part in draws])
        conversions = np.floor(joined.value / world.value_bias[row] + conversion)
        self._lots = Lots(
            starts=np.concatenate([[0], joined.counts.cumsum()]),
            steps=world.config.steps_per_day,
            value=joined.value,
            price=joined.price,
            first_price=exchanges.first_price[joined.exchange],
            lost_downstream=loss < exchanges.loss_chance[joined.exchange],
            reported=report[:, None] < exchanges.report_chance[joined.exchange],
            conversions=conversions,
            revenue=conversions * world.order_value[row] * (0.5 + basket),
            max_bid=float(world.config.max_bid),
        )
        # NaN until an auction is bid on.
        self._bid, self._won = np.full(len(row), np.nan), np.zeros(len(row), np.bool_)
        self._step = 0

    def run_step(
        self, step: int, multipliers: Floats, money_left: Floats, rules: Mapping[int, BidRule]
    ) -> tuple[Floats, Floats]:
        self._step = step
        for row, rule in rules.items():
            self._ask(rule, row, step)
        return auction.clear_step(
            self._lots,
            step,
            multipliers,
            self._max_bid,
            self.reserve_price,
            money_left,
            self._bid,
            self._won,
        )

    def last_step(self) -> StepAuctions:
        lots, counts = self._lots, self._counts[self._step :: self._lots.steps]
        row = np.repeat(np.arange(len(counts)), counts)
        starts = lots.starts[self._step : -1 : lots.steps]
        at = np.arange(len(row)) + (starts - (counts.cumsum() - counts))[row]
        was_bid = ~np.isnan(self._bid[at])
        row, at = row[was_bid], at[was_bid]
        price, first, won = lots.price[at], lots.first_price[at], self._won[at]
        return StepAuctions(
            row=row,
            value=lots.value[at],
            price=price,
            floor=self._floor[at],
            first_price=first,
            exchange=self._names[self._exchange[at]],
            lost_downstream=lots.lost_downstream[at],
            reported=lots.reported[at],
            won=won,
            cost=np.where(first, self._bid[at], price) * won,
        )

    def hold(self, row: int, multipliers: Floats) -> Floats:
        limits = self._max_bid[row], self.reserve_price[row], self.budget[row]
        return auction.clear_days(self._lots, row, multipliers, *limits)

    def _ask(self, rule: BidRule, row: int, step: int) -> None:
        lots, place = self._lots, row * self._lots.steps + step
        part = slice(lots.starts[place], lots.starts[place + 1])
        if part.start == part.stop:
            return
        bids = np.asarray(
            rule(
                lots.value[part].copy(),
                auction_type=_TYPES[lots.first_price[part].astype(np.intp)],
                floor=self._floor[part].copy(),
                context={"x_exchange": self._names[self._exchange[part]]},
            ),
            np.float64,
        )
        if bids.shape != (part.stop - part.start,) or not (np.isfinite(bids) & (bids >= 0)).all():
            raise SorlError(
                f"Campaign {self._campaign_ids[row]} must give one finite bid, not negative, for "
                f"each auction. It did not at step {step} of {self._day}."
            )
        self._bid[part] = bids

    def logs(self, policy_ids: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        lots, campaigns = self._lots, len(self._campaign_ids)
        at = np.flatnonzero(~np.isnan(self._bid))
        place = np.repeat(np.arange(len(self._counts)), self._counts)[at]
        campaign, step = np.divmod(place, lots.steps)
        position = step + (at - lots.starts[place] + 0.5) / self._counts[place]
        number = at - lots.starts[campaign * lots.steps] + self._rows[campaign] * _CAMPAIGN_DIGITS
        bid, won, price, first = self._bid[at], self._won[at], lots.price[at], lots.first_price[at]
        reported = lots.reported[at, won.astype(np.intp)]
        milliseconds = (position * (_MILLISECONDS_A_DAY / lots.steps)).astype(np.int64)
        midnight = np.datetime64(datetime.combine(self._day, time()), "us")
        impressions = pl.DataFrame(
            {
                "ts": midnight + milliseconds.astype("timedelta64[ms]"),
                "campaign_id": pl.Series(self._campaign_ids).gather(campaign),
                "impression_id": pl.Series(number + self._day.toordinal() * _DAY_DIGITS).cast(str),
                "value": lots.value[at],
                "bid": bid,
                "market_price": pl.Series(np.where(reported, price, np.nan), nan_to_null=True),
                "won": won,
                "cost": np.where(first, bid, price) * won,
                "conversions": (lots.conversions[at] * won).astype(np.int64),
                "revenue": lots.revenue[at] * won,
                "policy_id": pl.Series(policy_ids, dtype=pl.String).gather(
                    step * campaigns + campaign
                ),
                "auction_type": pl.Series(_TYPES).gather(first.astype(np.intp)),
                "floor": self._floor[at],
                "x_exchange": pl.Series(self._names).gather(self._exchange[at]),
            }
        )
        if not self._config.log_auction_type:
            impressions = impressions.drop("auction_type")
        if not self._config.conversion_delay:
            return impressions, None
        delay = -np.log1p(-self._delay_luck[at]) * self._config.conversion_delay
        return impressions.drop("conversions", "revenue"), _events(impressions, delay)


def _events(impressions: pl.DataFrame, delay_in_days: Floats) -> pl.DataFrame:
    """The `conversions` table: a row for each conversion, at the time when it happens."""
    count, delay = pl.col("conversions"), pl.Series(delay_in_days * _MILLISECONDS_A_DAY)
    converted = impressions.with_columns(delay=delay.cast(pl.Int64)).filter(count > 0)
    each = converted[np.repeat(np.arange(len(converted)), converted["conversions"].to_numpy())]
    return each.select(
        "impression_id",
        pl.col("ts") + pl.duration(milliseconds="delay"),
        "campaign_id",
        conversion_id=pl.format("{}-{}", "impression_id", count.cum_count().over("impression_id")),
        revenue=pl.col("revenue") / count,
    )
