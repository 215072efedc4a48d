"""A day of the exchange that each campaign has in its own zone, played through a `Bidder`."""

from collections.abc import Mapping
from datetime import date

import numpy as np
import polars as pl

from sorl_data.bidding.hours import MINUTES, instant
from sorl_data.market.auction import Floats
from sorl_data.market.market import Market
from sorl_data.market.step_auctions import StepAuctions
from sorl_data.market.world import BidRule
from sorl_data.serving import Bidder
from sorl_data.support.arrays import Flags
from sorl_data.support.zones import known_zone

# Only the bidder stops a campaign.
_ENDLESS = 1e12
_UTC = known_zone("UTC")


class LocalDay:
    """Arrays have an entry for each auction, by step and then campaign."""

    def __init__(self, market: Market, day: date, zones: Mapping[str, str]) -> None:
        self._market, self.day, self._zones = market, day, zones
        self._budgets = dict.fromkeys(market.campaign_ids, _ENDLESS)
        live, steps, shares = market.start_day(day, budgets=self._budgets), [], []
        while not live.done:
            live.step(np.zeros(len(zones)))
            steps.append(live.last_auctions())
            counts = np.bincount(row := steps[-1].row)
            place = (np.arange(len(row)) - (counts.cumsum() - counts)[row] + 0.5) / counts[row]
            shares.append((live.steps_done - 1 + place) / market.config.steps_per_day)
        self.auctions = StepAuctions._make(map(np.concatenate, zip(*steps, strict=True)))
        self.share_of_day = np.concatenate(shares)

    def play(self, bidder: Bidder, campaign_id: str) -> Floats:
        """The campaign's bids, with each notice heard at once. Other auctions have 0."""
        bids, own = np.zeros(len(self.share_of_day)), np.flatnonzero(self._of(campaign_id))
        start, length = self._clock(campaign_id)
        columns = (
            own,
            start + length * self.share_of_day[own],
            *(c[own] for c in self.auctions[1:-2]),
        )
        for at, now, value, price, floor, first, place, blocked, told in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            kind, name = "first_price" if first else "second_price", (self.day, at)
            bid = (
                bidder.bid(campaign_id, name, value, now, kind, floor, {"x_exchange": place}) or 0.0
            )
            if bid and bid >= price and not blocked:
                bidder.won(campaign_id, name, bid if first else price, price if told[1] else None)
            elif bid and told[0]:
                bidder.lost(campaign_id, name, price)
            bids[at] = bid
        return bids

    def outcome(self, bids: Floats, rows: Flags | slice = slice(None)) -> tuple[Floats, Floats]:
        """The spend and the value of bids on those auctions, along the last axis."""
        auctions = StepAuctions._make(column[rows] for column in self.auctions)
        won = (bids > 0) & (bids >= auctions.price) & ~auctions.lost_downstream
        cost = np.where(auctions.first_price, bids, auctions.price)
        return (won * cost).sum(axis=-1), won @ auctions.value

    def held(self, campaign_id: str, multipliers: Floats, among: Flags | bool = True) -> Floats:
        """(2, multipliers): the `outcome` of holding each through the campaign's auctions."""
        own = self._of(campaign_id) & among
        return np.array(self.outcome(multipliers[:, None] * self.auctions.value[own], own))

    def logs(self, bids: Floats) -> pl.DataFrame:
        """The `impressions` of those bids."""
        live = self._market.start_day(self.day, log=True, budgets=self._budgets)
        step = (self.share_of_day * self._market.config.steps_per_day).astype(np.int64)
        while not live.done:
            now = step == live.steps_done
            rules = {name: _bidding(bids[now & self._of(name)]) for name in live.campaign_ids}
            live.step(np.ones(len(rules)), bids=rules)
        return self.in_own_zones(live.result().impressions.filter(pl.col("bid") > 0))

    def in_own_zones(self, impressions: pl.DataFrame) -> pl.DataFrame:
        """The market's own logs, whose day is UTC's, moved to each campaign's."""
        start, length = (
            pl.col("campaign_id").replace_strict(
                {name: self._clock(name)[part] for name in self._zones}
            )
            for part in (0, 1)
        )
        share = (pl.col("ts").dt.epoch("ms") / 1e3 - instant(self.day, 0, _UTC)) / 86_400
        moved = ((start + length * share) * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
        return impressions.with_columns(ts=moved)

    def _of(self, campaign_id: str) -> Flags:
        return np.asarray(self.auctions.row == self._market.campaign_ids.index(campaign_id))

    def _clock(self, campaign_id: str) -> tuple[float, float]:
        """When its day starts, and how many seconds that has."""
        zone = known_zone(self._zones[campaign_id])
        start, end = (instant(self.day, minute, zone) for minute in (0, MINUTES))
        return start, end - start


def _bidding(bids: Floats) -> BidRule:
    return lambda *_, **__: bids
