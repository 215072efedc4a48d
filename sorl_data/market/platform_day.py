"""Plays one day of a platform's shared auctions, and logs every campaign's part in them."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.errors import SorlError
from sorl_data.market import auction, equilibrium
from sorl_data.market.auction import Floats, Integers
from sorl_data.market.equilibrium import Held, Limits
from sorl_data.market.slot_auction import Outcomes, SharedLots, clear
from sorl_data.market.world import BidRule, World

SLOT_EXPOSURE = np.array([1.0, 0.8, 0.48])
"""AuctionNet's chances that a slot is shown. One is shown only if all above it are."""
_TYPES = np.array(["second_price", "first_price"])
_MILLISECONDS_A_DAY = 86_400_000
# An auction's id is its day and then its place in the day.
_DAY_DIGITS = 10**12


class PlatformDraws(NamedTuple):
    """All that is random in a day. Each luck is a uniform draw for every entry of `lots`."""

    counts: Integers
    """Auctions by step."""
    lots: SharedLots
    report_luck: Floats
    conversion_luck: Floats
    revenue_luck: Floats


class PlatformAuctions:
    """See `Auctions`. Campaigns that are not in `rows` hold their equilibrium multipliers."""

    def __init__(
        self,
        world: World,
        day: date,
        rows: Sequence[int],
        draws: PlatformDraws,
        limits: Limits,
        reserve_price: float,
    ) -> None:
        self._world, self._day, self._rows = world, day, np.array(rows)
        self._draws, self._lots, self._limits = draws, draws.lots, limits
        self.budget = limits.budget[self._rows]
        self.reserve_price = np.full(len(rows), reserve_price)
        self._step_starts = np.concatenate([[0], draws.counts.cumsum()])
        self._lot = np.repeat(np.arange(draws.counts.sum()), np.diff(draws.lots.starts))
        self._money_left = limits.budget.copy()
        self._out = Outcomes.empty(len(self._lot))

    @cached_property
    def equilibrium(self) -> Floats:
        """A multiplier for every campaign of the market."""
        return equilibrium.equilibrium(self._lots, self._limits, self._world.usual_multiplier)

    def hold_all(self, multipliers: Floats) -> Held:
        return equilibrium.hold(self._lots, multipliers, self._limits, self.reserve_price[0])

    def hold(self, row: int, multipliers: Floats) -> Floats:
        totals, own = np.zeros((len(multipliers), auction.SUMS)), self._rows[row]
        everyone = self.equilibrium.copy()
        for total, multiplier in zip(totals, multipliers, strict=True):
            everyone[own] = multiplier
            held = self.hold_all(everyone)
            total[[auction.VALUE_WON, auction.SPEND]] = held.value[own], held.spend[own]
        return totals

    def run_step(
        self, step: int, multipliers: Floats, money_left: Floats, rules: Mapping[int, BidRule]
    ) -> tuple[Floats, Floats]:
        lots, rows = self._lots, self._rows
        first, end = self._step_starts[step : step + 2].tolist()
        at = np.arange(lots.starts[first], lots.starts[end])
        campaign = lots.campaign[at]
        all_play = len(rows) == len(self._money_left)
        everyone = np.empty(len(rows)) if all_play else self.equilibrium.copy()
        everyone[rows], self._money_left[rows] = multipliers, money_left
        bids = everyone[campaign] * lots.value[at]
        self._out.bid[at] = np.minimum(bids, self._limits.max_bid[campaign])
        for row, rule in rules.items():
            self._ask(rule, rows[row], step, at[campaign == rows[row]])
        clear(lots, first, end, self.reserve_price[0], self._money_left, self._out)
        money_left[:] = self._money_left[rows]
        return self._sums(at[~np.isnan(self._out.bid[at])])

    def logs(self, policy_ids: Sequence[str]) -> tuple[pl.DataFrame, None]:
        lots, out, config = self._lots, self._out, self._world.config
        at = np.flatnonzero(~np.isnan(out.bid) & np.isin(lots.campaign, self._rows))
        lot, slot, campaign = self._lot[at], out.slot[at], lots.campaign[at]
        step = np.repeat(np.arange(config.steps_per_day), self._draws.counts)[lot]
        position = step + (lot - self._step_starts[step] + 0.5) / self._draws.counts[step]
        milliseconds = (position * (_MILLISECONDS_A_DAY / config.steps_per_day)).astype(np.int64)
        midnight = np.datetime64(datetime.combine(self._day, time()), "us")
        conversions, revenue = self._conversions(at)
        tag = step * len(self._rows) + np.searchsorted(self._rows, campaign)
        columns = {
            "ts": midnight + milliseconds.astype("timedelta64[ms]"),
            "campaign_id": pl.Series(self._world.campaign_ids).gather(campaign),
            "impression_id": pl.Series(lot + self._day.toordinal() * _DAY_DIGITS).cast(str),
            "value": lots.value[at],
            "bid": out.bid[at],
            "market_price": np.where(self._reported(at), out.price[at], np.nan),
            "won": slot > 0,
            "slot": pl.Series(slot).replace(0, None),
            "cost": out.cost[at],
            "conversions": conversions.astype(np.int64),
            "revenue": revenue,
            "policy_id": pl.Series(policy_ids, dtype=pl.String).gather(tag),
        }
        if config.slots > 1:
            # The least bid that would have made a loser win gets the last slot.
            last_slot = SLOT_EXPOSURE[config.slots - 1]
            columns["exposure"] = np.where(slot > 0, slot <= lots.slots_shown[lot], last_slot)
        if config.log_auction_type:
            columns["auction_type"] = pl.Series(_TYPES).gather(lots.first_price[lot].astype(int))
        return pl.DataFrame(columns, nan_to_null=True), None

    def _ask(self, rule: BidRule, campaign: int, step: int, at: Integers) -> None:
        if not len(at):
            return
        types = _TYPES[self._lots.first_price[self._lot[at]].astype(np.intp)]
        bids = rule(self._lots.value[at], auction_type=types, floor=np.zeros(len(at)), context={})
        bids = np.asarray(bids, np.float64)
        if bids.shape != at.shape or not (np.isfinite(bids) & (bids >= 0)).all():
            raise SorlError(
                f"Campaign {self._world.campaign_ids[campaign]} must give one finite bid, not "
                f"negative, for each auction. It did not at step {step} of {self._day}."
            )
        self._out.bid[at] = np.minimum(bids, self._world.config.max_bid)

    def _sums(self, at: Integers) -> tuple[Floats, Floats]:
        """The sums of these entries and their mean reported price, for each campaign in play."""
        out, campaign, reported = self._out, self._lots.campaign[at], self._reported(at)
        conversions, revenue = self._conversions(at)
        parts = {
            auction.AUCTIONS: np.ones(len(at)),
            auction.VALUE_OFFERED: self._lots.value[at],
            auction.WINS: out.slot[at] > 0,
            auction.VALUE_WON: out.value_won[at],
            auction.SPEND: out.cost[at],
            auction.PRICES: out.price[at] * reported,
            auction.CONVERSIONS: conversions,
            auction.REVENUE: revenue,
        }
        count, sums = len(self._money_left), np.zeros((len(self._rows), auction.SUMS))
        for column, part in parts.items():
            sums[:, column] = np.bincount(campaign, part, count)[self._rows]
        reports = np.bincount(campaign, reported, count)[self._rows]
        return sums, sums[:, auction.PRICES] / np.where(reports > 0, reports, np.nan)

    def _reported(self, at: Integers) -> NDArray[np.bool_]:
        config = self._world.config
        may_be = (self._out.slot[at] > 0) | config.log_losing_prices
        return np.asarray(may_be & (self._draws.report_luck[at] < config.reported_prices))

    def _conversions(self, at: Integers) -> tuple[Floats, Floats]:
        """The conversions of these entries, and their revenue."""
        world, campaign = self._world, self._lots.campaign[at]
        rate = self._out.value_won[at] / world.value_bias[campaign]
        conversions = np.floor(rate + self._draws.conversion_luck[at])
        order = world.order_value[campaign] * (0.5 + self._draws.revenue_luck[at])
        return conversions, conversions * order
