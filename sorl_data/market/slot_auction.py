"""Auctions among our own campaigns and outside demand, compiled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.market.auction import Floats, Integers
from sorl_data.support.compiled import compiled

_OUTSIDE = -1


class SharedLots(NamedTuple):
    """A day's auctions in order of time. An entry is one campaign's part in one auction."""

    starts: Integers  # where each auction's entries begin, and where the last one's end
    campaign: Integers  # by entry
    value: Floats  # by entry
    outside_bids: Floats  # by auction: one for each slot, in falling order
    slots_shown: Integers  # by auction
    first_price: NDArray[np.bool_]  # by auction


class Outcomes(NamedTuple):
    """By entry."""

    bid: Floats
    """NaN where the campaign had no money left to take part."""
    slot: Integers
    """From 1, and 0 for a loss."""
    price: Floats
    """The next bid down for a winner, and the lowest winning bid for a loser."""
    cost: Floats
    value_won: Floats

    @classmethod
    def empty(cls, entries: int) -> "Outcomes":
        return cls(np.full(entries, np.nan), np.zeros(entries, np.int64), *np.zeros((3, entries)))


@compiled
def clear(
    lots: SharedLots, first: int, end: int, reserve_price: float, money_left: Floats, out: Outcomes
) -> None:
    """Sells the auctions from `first` to `end` for the bids in `out`, and fills in the rest of it.

    A bid is cut to the money left. A slot is paid for only if it is shown.
    """
    slots = lots.outside_bids.shape[1]
    top, holder = np.empty(slots + 1), np.empty(slots + 1, np.int64)
    for lot in range(first, end):
        for place in range(slots + 1):
            top[place] = lots.outside_bids[lot, place] if place < slots else 0.0
            holder[place] = _OUTSIDE
        entries = range(lots.starts[lot], lots.starts[lot + 1])
        for entry in entries:
            money = money_left[lots.campaign[entry]]
            bid = min(out.bid[entry], money) if money >= reserve_price else np.nan
            out.bid[entry] = bid
            place = slots + 1
            while place > 0 and bid > top[place - 1]:
                place -= 1
                if place < slots:
                    top[place + 1], holder[place + 1] = top[place], holder[place]
                top[place], holder[place] = bid, entry
        for entry in entries:
            out.slot[entry], out.price[entry] = 0, top[slots - 1]
            out.cost[entry] = out.value_won[entry] = 0.0
        for place in range(slots):
            entry = holder[place]
            if entry == _OUTSIDE:
                continue
            out.slot[entry], out.price[entry] = place + 1, top[place + 1]
            if place < lots.slots_shown[lot]:
                out.cost[entry] = top[place] if lots.first_price[lot] else top[place + 1]
                out.value_won[entry] = lots.value[entry]
                money_left[lots.campaign[entry]] -= out.cost[entry]
