"""The exact outcome of a step at any multiplier and any money left."""

from typing import NamedTuple

import numpy as np

from sorl_data.compiled import compiled
from sorl_data.core.arrays import Flags, Floats, Ints

WINS, SPEND, VALUE, CONVERSIONS = range(4)


class Landscapes(NamedTuple):
    """The winnable auctions of many steps, end to end. A step's rows are `starts[i:i + 2]`."""

    starts: Ints
    first_price: Flags
    """By step."""
    multiplier_to_win: Floats
    """Rising within a step, the order of the running sums too."""
    running_cost: Floats
    running_value: Floats
    running_conversions: Floats


class Arrivals(NamedTuple):
    """What else a replay needs to know of those auctions if money can run out."""

    min_price: Floats
    """By step, as is the next."""
    headroom: Floats
    """The most by which a price exceeds its cost, as it does for an ad that may not be shown."""
    in_time: Floats
    """(auctions, ARRIVAL_COLUMNS), in order of arrival within a step."""


ARRIVAL_COLUMNS = ("market_price", "value", "cost_if_won", "value_if_won", "conversions")


@compiled
def unlimited_outcomes(land: Landscapes, steps: Ints, multipliers: Floats) -> Floats:
    """(requests, [WINS, SPEND, VALUE, CONVERSIONS]) for each step and multiplier."""
    result = np.zeros((len(steps), 4))
    for request, step in enumerate(steps):
        multiplier, start = multipliers[request], land.starts[step]
        needed = land.multiplier_to_win[start : land.starts[step + 1]]
        wins = np.searchsorted(needed, multiplier, side="right")
        if wins:
            last = start + wins - 1
            value = land.running_value[last]
            spend = multiplier * value if land.first_price[step] else land.running_cost[last]
            result[request, WINS] = wins
            result[request, SPEND] = spend
            result[request, VALUE] = value
            result[request, CONVERSIONS] = land.running_conversions[last]
    return result


@compiled
def unlimited_curves(land: Landscapes, steps: Ints, multipliers: Floats) -> Floats:
    """(steps, rising multipliers, [WINS, SPEND, VALUE]), in one walk along each landscape."""
    result = np.zeros((len(steps), len(multipliers), 3))
    needed, costs, values = land.multiplier_to_win, land.running_cost, land.running_value
    for request, step in enumerate(steps):
        start, end, first_price = land.starts[step], land.starts[step + 1], land.first_price[step]
        lost = start
        for knot, multiplier in enumerate(multipliers):
            while lost < end and needed[lost] <= multiplier:
                lost += 1
            if lost > start:
                spend = multiplier * values[lost - 1] if first_price else costs[lost - 1]
                result[request, knot, WINS] = lost - start
                result[request, knot, SPEND] = spend
                result[request, knot, VALUE] = values[lost - 1]
    return result


@compiled
def limit_to_money(
    result: Floats,
    land: Landscapes,
    arrivals: Arrivals,
    steps: Ints,
    multipliers: Floats,
    money_left: Floats,
) -> None:
    """Replaces those of the unlimited outcomes in `result` that the money left does not cover."""
    for request, step in enumerate(steps):
        multiplier, left = multipliers[request], money_left[request]
        first_price = land.first_price[step]
        headroom = arrivals.headroom[step] * (multiplier if first_price else 1.0)
        # The margin sends a tie with the budget, which rounding could tip, down the slow path.
        fits = (result[request, SPEND] + headroom) * (1 + 1e-9) <= left
        if left < arrivals.min_price[step]:
            result[request] = 0
        elif result[request, WINS] and not fits:
            auctions = arrivals.in_time[land.starts[step] : land.starts[step + 1]]
            won = _in_time_order(auctions, multiplier, left, first_price)
            for column in range(4):
                result[request, column] = won[column]


@compiled
def _in_time_order(
    auctions: Floats, multiplier: float, money: float, first_price: bool
) -> tuple[float, float, float, float]:
    wins = spend = value_won = conversions = 0.0
    for row in range(len(auctions)):
        value, gain = auctions[row, 1], auctions[row, 3]
        bid = min(multiplier * value, money - spend)
        if bid < auctions[row, 0]:
            continue
        cost = auctions[row, 2]
        if first_price and value > 0:
            cost = bid * (gain / value)
        if cost <= money - spend:
            wins += 1
            spend = min(spend + cost, money)
            value_won += gain
            conversions += auctions[row, 4]
    return wins, spend, value_won, conversions


def arrange(land: Landscapes, arrival: Ints, columns: Floats) -> Arrivals:
    """From ARRIVAL_COLUMNS in the landscapes' order."""
    starts, first_price = land.starts, land.first_price
    sizes = np.diff(starts)
    step = np.repeat(np.arange(len(sizes)), sizes)
    price, value, cost, gain, _ = columns.T
    # At first price the bid stands in for the price, so headroom is per unit of multiplier.
    unpaid = np.maximum(np.where(first_price[step], value - gain, price - cost), 0)
    min_price, headroom, busy = np.full(len(sizes), np.inf), np.zeros(len(sizes)), sizes > 0
    min_price[busy] = np.minimum.reduceat(price, starts[:-1][busy])
    headroom[busy] = np.maximum.reduceat(unpaid, starts[:-1][busy])
    order = np.argsort(step * (arrival.max(initial=0) + 1) + arrival)
    return Arrivals(min_price, headroom, columns.take(order, axis=0))
