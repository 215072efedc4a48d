"""Clears the auctions that our campaigns share, for any bids, compiled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.replay.shaded_bids import Bidding
from sorl_data.support.arrays import TINY, Flags, Floats, Ints
from sorl_data.support.compiled import compiled

WINS, SPEND, VALUE, CONVERSIONS, BARS = range(5)
"""The totals of a campaign. An entry's bar is the least bid with which it would have won."""
_OUTSIDE = -1


class Lots(NamedTuple):
    """A day's auctions in order of time, and their entries: one for each campaign that bid."""

    starts: Ints
    """Where each auction's entries begin, and where the last one's end."""
    slots: Ints
    outside: Floats
    """(auctions, slots): the outside bids, highest first."""
    slot_shown: Floats
    rivals_set_price: bool
    """False at a DSP, whose internal auction only chooses the bid that goes out."""
    increment: float
    """What the exchange adds to one of our bids when that sets a price."""
    member: NDArray[np.int32]
    """By entry, as are the rest: its campaign."""
    value: Floats
    logged_bid: Floats
    first_price: Flags
    floor: Floats
    shown: Floats
    charged: Floats
    """What a win costs for each unit of its second price: `shown`, and any fee."""
    conversions: Floats
    is_open: Flags
    """Whether it lies within its campaign's hours."""


@compiled
def fill_bids(
    lots: Lots, bidding: Bidding, first: int, end: int, multipliers: Floats, bids: Floats
) -> None:
    """For the auctions from `first` to `end`. A campaign whose multiplier is NaN bids as logged.

    What `bidding` has by step for a replay of one campaign, it has here by campaign.
    """
    moved, last = np.log(multipliers + TINY) * bidding.points_per_log, bidding.bids.shape[1] - 1.0
    for entry in range(lots.starts[first], lots.starts[end]):
        member = lots.member[entry]
        bid = min(multipliers[member] * lots.value[entry], bidding.max_bid[member])
        if np.isnan(multipliers[member]):
            bid = lots.logged_bid[entry]
        elif not lots.is_open[entry]:
            bid = 0.0
        elif lots.first_price[entry] and bidding.points_per_log[member] > 0:
            point = int(min(max(bidding.position[entry] + moved[member], 0.0), last))
            bid = min(max(bidding.bids[bidding.curve[entry], point], lots.floor[entry]), bid)
        bids[entry] = bid


@compiled
def clear(lots: Lots, first: int, end: int, bids: Floats, money: Floats, ladders: Floats) -> Floats:
    """The (campaigns, totals) of those auctions. No bid is above what is left of its `money`.

    Unless it is empty, `ladders` gets (entries, slots): the bids that each entry had to beat.
    """
    totals = np.zeros((len(money), BARS + 1))
    top, holder = np.empty(lots.outside.shape[1] + 1), np.empty(lots.outside.shape[1] + 1, np.int64)
    for lot in range(first, end):
        slots, entries = lots.slots[lot], range(lots.starts[lot], lots.starts[lot + 1])
        for place in range(slots + 1):
            top[place], holder[place] = lots.outside[lot, place] if place < slots else 0.0, _OUTSIDE
        for entry in entries:
            if bids[entry] < top[slots] or bids[entry] < lots.floor[entry]:
                continue
            member, place = lots.member[entry], slots + 1
            bid = min(bids[entry], money[member] - totals[member, SPEND])
            while place > 0 and bid > 0 and _beats(bid, top[place - 1], holder[place - 1]):
                place -= 1
                if place < slots:
                    top[place + 1], holder[place + 1] = top[place], holder[place]
                top[place], holder[place] = bid, entry
        # Where no bid can win, there is no price to see.
        bar = top[slots - 1] if top[slots - 1] < np.inf else 0.0
        for entry in entries:
            totals[lots.member[entry], BARS] += bar
        for place in range(slots):
            entry = holder[place]
            if entry == _OUTSIDE:
                continue
            member, shown = lots.member[entry], lots.slot_shown[lot, place]
            price = top[place + 1] if lots.rivals_set_price else lots.outside[lot, place]
            if lots.rivals_set_price and holder[place + 1] != _OUTSIDE:
                price = min(price + lots.increment, top[place])
            cost = max(price, lots.floor[entry]) * lots.charged[entry]
            if lots.first_price[entry]:
                cost = top[place] * lots.shown[entry]
            totals[member, WINS] += 1
            totals[member, SPEND] += cost * shown
            totals[member, VALUE] += lots.value[entry] * lots.shown[entry] * shown
            totals[member, CONVERSIONS] += lots.conversions[entry]
            totals[member, BARS] += top[slots] - bar
        if len(ladders):
            for entry in entries:
                own = 0
                for place in range(ladders.shape[1]):
                    own += place < slots and holder[place] == entry
                    ladders[entry, place] = top[place + own] if place < slots else np.inf
    return totals


@compiled
def _beats(bid: float, other: float, holder: int) -> bool:
    """A price is the least bid that wins. Of our own equal bids, the logged winner comes first."""
    return bid > other or (bid == other and holder == _OUTSIDE)
