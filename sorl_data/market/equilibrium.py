"""The multipliers at which campaigns that share their auctions all meet their limits at once."""

from typing import NamedTuple

import numpy as np

from sorl_data.market.auction import Floats
from sorl_data.market.slot_auction import Outcomes, SharedLots, clear
from sorl_data.support.arrays import TINY

# Each round moves a log multiplier by this share of its log miss. The shares shrink so that the
# rounds end in a point, since spend moves in jumps.
GAINS = np.geomspace(0.4, 0.01, 100)
# Cost per value answers a multiplier about a third as strongly as spend does.
_TARGET_WEIGHT = 3.0


class Limits(NamedTuple):
    """By campaign. Infinity stands for no target or cap."""

    budget: Floats
    max_cost_per_value: Floats
    max_bid: Floats


class Held(NamedTuple):
    """What each campaign got for holding its multiplier."""

    wins: Floats
    value: Floats
    spend: Floats


def hold(
    lots: SharedLots, multipliers: Floats, limits: Limits, reserve_price: float | None = None
) -> Held:
    """Plays all auctions. Budgets stop a campaign only if there is a `reserve_price` to stop at."""
    count, out = len(multipliers), Outcomes.empty(len(lots.value))
    np.minimum(multipliers[lots.campaign] * lots.value, limits.max_bid[lots.campaign], out=out.bid)
    money = np.full(count, np.inf) if reserve_price is None else limits.budget.copy()
    clear(lots, 0, len(lots.first_price), reserve_price or 0.0, money, out)
    won = np.flatnonzero(out.slot > 0)
    sums = (None, out.value_won[won], out.cost[won])
    return Held._make(np.bincount(lots.campaign[won], each, count) * 1.0 for each in sums)


def room(held: Held, limits: Limits) -> Floats:
    """How far each campaign is under the tighter of its budget and target, in logs, up to 1."""
    spend = held.spend + TINY
    under_budget = np.log((limits.budget + TINY) / spend)
    under_target = np.log(limits.max_cost_per_value * (held.value + TINY) / spend)
    under_target = np.where(held.spend > 0, _TARGET_WEIGHT * under_target, np.inf)
    return np.asarray(np.minimum(under_budget, under_target).clip(-1, 1))


def equilibrium(lots: SharedLots, limits: Limits, start: Floats) -> Floats:
    """A campaign that cannot reach either limit ends thousands of times above `start`."""
    multipliers = start
    for gain in GAINS:
        multipliers = multipliers * np.exp(gain * room(hold(lots, multipliers, limits), limits))
    return multipliers
