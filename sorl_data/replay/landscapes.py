"""The exact outcome of a step at any multiplier and any money left.

Whatever the auction's type, and with or without shading, a bid never falls as the multiplier
rises. So each auction has a least multiplier that wins it, and in that order a step's wins and
value are one binary search. So is its spend, unless first-price bids are capped or shaded.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.datasets.auctions import Auctions
from sorl_data.replay.shaded_bids import Bidding
from sorl_data.support.arrays import TINY, Floats, Ints
from sorl_data.support.compiled import compiled

WINS, SPEND, VALUE, CONVERSIONS = range(4)
_SECOND_PRICE_COST, _FIRST_PRICE_VALUE, _VALUE, _CONVERSIONS = range(4)
# A bid must be affordable, though it may cost less, as for an ad that is not always shown.
_MAX_UNPAID_PRICE, _MAX_UNPAID_VALUE = 4, 5
# Up to this many auctions, comparing every pair is faster than sorting, since it never branches.
_FEW_AUCTIONS = 256

Scales = NDArray[np.floating]


class Landscapes(NamedTuple):
    """The auctions of many steps, end to end. Step i has the rows `starts[i]:starts[i + 1]`."""

    starts: Ints
    auctions: Auctions
    bidding: Bidding
    order: Ints
    """The rows of those two, by rising `multiplier_to_win` within a step."""
    needed: Floats
    """`multiplier_to_win` in that order."""
    running: Floats
    """(auctions, 6), in that order: the sums and maxima within a step, in the columns above."""

    @classmethod
    def of(cls, starts: Ints, auctions: Auctions, bidding: Bidding) -> "Landscapes":
        needed = auctions.multiplier_to_win
        # The bit patterns of positive floats rise with them, and put a NaN last.
        order = _order_within_steps(starts, np.abs(needed).view(np.int64))
        running = _running_sums(starts, auctions, order)
        return cls(starts, auctions, bidding, order, needed[order], running)


@compiled
def outcomes(land: Landscapes, steps: Ints, multipliers: Floats, money_left: Floats) -> Floats:
    """(requests, [WINS, SPEND, VALUE, CONVERSIONS]). The money left may be infinite."""
    result = np.zeros((len(steps), 4))
    starts, needed, running = land.starts, land.needed, land.running
    max_bid, per_log = land.bidding.max_bid, land.bidding.points_per_log
    for request, step in enumerate(steps):
        multiplier, left, start = multipliers[request], money_left[request], starts[step]
        end = start + np.searchsorted(needed[start : starts[step + 1]], multiplier, side="right")
        if end == start:
            continue
        sums = running[end - 1]
        # Passing `land` to `_spend` costs far more than its plain case, so that is done here.
        if sums[_FIRST_PRICE_VALUE] == 0 or (max_bid[step] == np.inf and per_log[step] == 0):
            spend = sums[_SECOND_PRICE_COST] + multiplier * sums[_FIRST_PRICE_VALUE]
        else:
            spend = _spend(land, step, start, end, multiplier)
        headroom = max(sums[_MAX_UNPAID_PRICE], multiplier * sums[_MAX_UNPAID_VALUE])
        # The margin sends a tie with the budget, which rounding could tip, down the slow path.
        if left == np.inf or (spend + headroom) * (1 + 1e-9) <= left:
            result[request, WINS] = end - start
            result[request, SPEND] = spend
            result[request, VALUE] = sums[_VALUE]
            result[request, CONVERSIONS] = sums[_CONVERSIONS]
        else:
            _in_time_order(land, step, start, end, multiplier, left, result[request])
    return result


@compiled
def fill_curves(
    land: Landscapes,
    steps: Ints,
    multipliers: Floats,
    spend_scale: Scales,
    value_scale: Scales,
    curves: Scales,
) -> None:
    """Fills (episodes, steps, knots, [WINS, SPEND, VALUE]) with endless money's outcomes, scaled.

    `steps` is (episodes, steps), and the (episodes, knots) `multipliers` rise.
    """
    needed, running = land.needed, land.running
    max_bid, per_log = land.bidding.max_bid, land.bidding.points_per_log
    for row in range(steps.shape[0]):
        for request in range(steps.shape[1]):
            step = int(steps[row, request])
            start = end = int(land.starts[step])
            stop, value, at_first_price, cost = land.starts[step + 1], 0.0, 0.0, 0.0
            for knot in range(multipliers.shape[1]):
                multiplier, at = multipliers[row, knot], (row, request, knot)
                while end < stop and needed[end] <= multiplier:
                    value, at_first_price = running[end, _VALUE], running[end, _FIRST_PRICE_VALUE]
                    cost, end = running[end, _SECOND_PRICE_COST], end + 1
                curves[row, request, knot, WINS] = (end - start) * np.float64(value_scale[at])
                spend = cost + multiplier * at_first_price
                curves[row, request, knot, SPEND] = spend * spend_scale[at]
                curves[row, request, knot, VALUE] = value * value_scale[at]
            # In a loop of its own, since a call to `_spend` would slow the one above severalfold.
            if at_first_price > 0 and (max_bid[step] < np.inf or per_log[step] > 0):
                for knot, multiplier in enumerate(multipliers[row]):
                    end = start + int(np.searchsorted(needed[start:stop], multiplier, side="right"))
                    if end > start:
                        spend = _spend(land, step, start, end, multiplier)
                        curves[row, request, knot, SPEND] = spend * spend_scale[row, request, knot]


@compiled
def _spend(land: Landscapes, step: int, start: int, end: int, multiplier: float) -> float:
    """Of a step whose first-price bids are capped or shaded."""
    spend, bidding = land.running[end - 1, _SECOND_PRICE_COST], land.bidding
    max_bid, per_log = bidding.max_bid[step], bidding.points_per_log[step]
    first_price, value, shown = land.auctions.first_price, land.auctions.value, land.auctions.shown
    floor, position, curve, bids = (
        land.auctions.floor,
        bidding.position,
        bidding.curve,
        bidding.bids,
    )
    moved, last = np.log(multiplier + TINY) * per_log, bids.shape[1] - 1.0
    for row in land.order[start:end]:
        if first_price[row]:
            shaded = bids[curve[row], int(min(max(position[row] + moved, 0.0), last))]
            spend += shown[row] * min(max(shaded, floor[row]), multiplier * value[row], max_bid)
    return float(spend)


@compiled
def _in_time_order(
    land: Landscapes, step: int, start: int, end: int, multiplier: float, money: float, won: Floats
) -> None:
    auctions, bidding = land.auctions, land.bidding
    moved, last = (
        np.log(multiplier + TINY) * bidding.points_per_log[step],
        bidding.bids.shape[1] - 1.0,
    )
    beaten = land.order[start:end]
    affordable = beaten[auctions.price[beaten] <= money]
    for row in affordable[np.argsort(auctions.arrival[affordable])]:
        left, cost = money - won[SPEND], auctions.cost[row]
        if auctions.first_price[row]:
            point = int(min(max(bidding.position[row] + moved, 0.0), last))
            bid = max(bidding.bids[bidding.curve[row], point], auctions.floor[row])
            bid = min(bid, multiplier * auctions.value[row], bidding.max_bid[step], left)
            cost = bid * auctions.shown[row]
        if max(auctions.price[row], cost) <= left:
            won[WINS] += 1
            won[SPEND] = min(won[SPEND] + cost, money)
            won[VALUE] += auctions.value[row] * auctions.shown[row]
            won[CONVERSIONS] += auctions.conversions[row]


@compiled
def _order_within_steps(starts: Ints, keys: Ints) -> Ints:
    order = np.empty(len(keys), np.int64)
    for step in range(len(starts) - 1):
        start, end = starts[step], starts[step + 1]
        own = keys[start:end]
        if len(own) > _FEW_AUCTIONS:
            order[start:end] = start + np.argsort(own)
            continue
        for row, key in enumerate(own):
            rank = 0
            for other in range(len(own)):
                rank += own[other] < key + (other < row)
            order[start + rank] = start + row
    return order


@compiled
def _running_sums(starts: Ints, auctions: Auctions, order: Ints) -> Floats:
    running = np.empty((len(order), 6))
    for step in range(len(starts) - 1):
        cost = first_price_value = value = conversions = unpaid_price = unpaid_value = 0.0
        for rank in range(starts[step], starts[step + 1]):
            row = order[rank]
            gain = auctions.value[row] * auctions.shown[row]
            if auctions.first_price[row]:
                first_price_value += gain
                unpaid_value = max(unpaid_value, auctions.value[row] - gain)
            else:
                cost += auctions.cost[row]
                unpaid_price = max(unpaid_price, auctions.price[row] - auctions.cost[row])
            value, conversions = value + gain, conversions + auctions.conversions[row]
            running[rank, _SECOND_PRICE_COST], running[rank, _VALUE] = cost, value
            running[rank, _FIRST_PRICE_VALUE] = first_price_value
            running[rank, _CONVERSIONS] = conversions
            running[rank, _MAX_UNPAID_PRICE] = unpaid_price
            running[rank, _MAX_UNPAID_VALUE] = unpaid_value
    return running
