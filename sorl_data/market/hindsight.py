"""The best constant multiplier of a day, found by playing the live day again and again."""

from datetime import date
from typing import NamedTuple

import numpy as np

from sorl_data.market import auction
from sorl_data.market.auction import Floats
from sorl_data.market.result import score
from sorl_data.market.world import Auctions, World

# All in logarithms of the multiplier over the campaign's usual one.
_COARSE_SPACING, _COARSE_REACH, _FURTHEST = 0.25, 1.0, 8.0
_HALVINGS = 5
# Near its peak the score is jagged, as single auctions come and go; a last grid covers that.
_FINE_GRID = np.linspace(-0.017, 0.017, 18)


class BestSingleMultiplier(NamedTuple):
    """Each array has an entry per campaign, in the order of `campaign_ids`."""

    campaign_ids: tuple[str, ...]
    multiplier: Floats
    score: Floats
    value: Floats
    spend: Floats


def best_single_multiplier(
    world: World, day: date, budget: Floats | None = None
) -> BestSingleMultiplier:
    rows = range(world.config.campaigns)
    auctions = world.auctions(day, rows, budget=budget)
    found = [_search(world, auctions, row) for row in rows]
    return BestSingleMultiplier(world.campaign_ids, *np.array(found).T)


def hold(world: World, auctions: Auctions, campaign: int, multipliers: Floats) -> Floats:
    """A row of (multiplier, score, value, spend) for each multiplier, held all day."""
    totals = auctions.hold(campaign, multipliers)
    value, spend = totals[:, auction.VALUE_WON], totals[:, auction.SPEND]
    scores = score(value / world.value_bias[campaign], spend, world.max_cpa[campaign])
    return np.column_stack([multipliers, scores, value, spend])


def _search(world: World, auctions: Auctions, campaign: int) -> Floats:
    tried: dict[float, Floats] = {}

    def best_after(*places: float) -> float:
        multipliers = world.usual_multiplier[campaign] * np.exp(places)
        tried.update(zip(places, hold(world, auctions, campaign, multipliers), strict=True))
        return max(tried, key=lambda place: tried[place][1])

    reach, spacing = _COARSE_REACH, _COARSE_SPACING
    best = best_after(*np.arange(-reach, reach + spacing / 2, spacing))
    while abs(best) > reach - spacing / 2 and reach < _FURTHEST:
        reach += spacing
        best = best_after(-reach, reach)
    for _ in range(_HALVINGS):
        spacing /= 2
        best = best_after(best - spacing, best + spacing)
    return tried[best_after(*(best + _FINE_GRID))]
