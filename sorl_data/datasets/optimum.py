"""The most that an episode could have won, in hindsight."""

from typing import NamedTuple

import numpy as np
import polars as pl

from sorl_data.bidding.goal import objective
from sorl_data.datasets.auctions import Auctions, parts_of
from sorl_data.support.arrays import Floats, Ints

_BANDS = 512


class Optimum(NamedTuple):
    optimal_value: float = 0.0
    """R*: the score of the fractional knapsack, which pays each auction's price and no more."""
    optimal_spend: float = 0.0
    optimal_multiplier: float | None = None
    attainable_value: float = 0.0
    """The score of the best single multiplier, which spends `optimal_spend`. At first price it
    pays the dearest auction's rate for all of them, and so falls well short of R*."""


def optima_of(table: pl.DataFrame, auctions: Auctions) -> pl.DataFrame:
    """The columns of `Optimum`, with a row for each of these rows of a catalog."""
    terms = table.select("budget", pl.col("max_cost_per_value", "max_bid").fill_null(0)).iter_rows()
    parts = zip(parts_of(table), terms, strict=True)
    found = [_optimum(auctions.take(part), *own) for part, own in parts]
    return pl.DataFrame(found, dict.fromkeys(Optimum._fields, pl.Float64), orient="row")


def _optimum(auctions: Auctions, budget: float, max_cost: float, max_bid: float) -> Optimum:
    gain = auctions.value * auctions.shown
    rows = np.flatnonzero(np.isfinite(auctions.multiplier_to_win) & (gain > 0))
    if not len(rows):
        return Optimum()
    cheapest = rows[_cheapest_first(auctions.cost[rows], gain[rows], budget)]
    knapsack = _knapsack(auctions.cost[cheapest], gain[cheapest], budget, max_cost)
    if not auctions.first_price.any():
        return knapsack
    rows = rows[np.argsort(auctions.multiplier_to_win[rows], kind="stable")]
    held = _best_held(auctions.take(rows), budget, max_cost, max_bid)
    return held._replace(optimal_value=knapsack.optimal_value)


def _cheapest_first(cost: Floats, gain: Floats, budget: float) -> Ints:
    """Sorts by cost for the gain, as far as the budget reaches and a little further."""
    ratio = cost / gain
    # The leading bits of a positive float rise with it. These make 16 bands for each doubling.
    band = np.abs(ratio).view(np.int64) >> 48
    band = np.maximum(band - (band.max() - _BANDS), 0)
    last = np.bincount(band, cost).cumsum().searchsorted(budget * (1 + 1e-6), "right")
    reached = np.flatnonzero(band <= last)
    return np.asarray(reached[np.argsort(ratio[reached])])


def _knapsack(cost: Floats, gain: Floats, budget: float, max_cost: float) -> Optimum:
    """Along the cheapest-first frontier, the objective peaks at a whole auction, at the budget, or
    where the CPA crosses the target."""
    spent, won = cost.cumsum() - cost, gain.cumsum() - gain
    buys_a_whole_auction = cost[0] <= budget
    if not max_cost:
        end = np.flatnonzero((spent < budget) | (cost == 0)).max(initial=0)
        part = min((budget - spent[end]) / cost[end], 1.0) if cost[end] else 1.0
        score, spend = won[end] + part * gain[end], spent[end] + part * cost[end]
        return Optimum(score, spend, cost[end] / gain[end], score * buys_a_whole_auction)
    cost, gain, spent, won = (column[spent <= budget] for column in (cost, gain, spent, won))
    with np.errstate(divide="ignore", invalid="ignore"):
        affordable = np.fmin((budget - spent) / cost, 1.0)
        crossing = (max_cost * won - spent) / (cost - max_cost * gain)
    share = np.stack(
        [affordable, np.where((crossing > 0) & (crossing < affordable), crossing, affordable)]
    )
    scores = objective(won + share * gain, spent + share * cost, max_cost)
    kind, last = np.unravel_index(scores.argmax(), scores.shape)
    score, spend = scores[kind, last], spent[last] + share[kind, last] * cost[last]
    return Optimum(score, spend, cost[last] / gain[last], score * buys_a_whole_auction)


def _best_held(auctions: Auctions, budget: float, max_cost: float, max_bid: float) -> Optimum:
    """The highest multiplier that keeps to the terms, from auctions in the order it wins them."""
    multiplier, gain = auctions.multiplier_to_win, auctions.value * auctions.shown
    first_price = auctions.first_price
    spend = (auctions.cost * ~first_price).cumsum() + multiplier * (gain * first_price).cumsum()
    if max_bid:
        # A bid is capped only at a multiplier that has already won its auction.
        capped = auctions.take(
            np.flatnonzero(first_price)[np.argsort(-auctions.value[first_price])]
        )
        count = (max_bid / capped.value).searchsorted(multiplier)
        values, shown = (
            np.cumsum([0, *part]) for part in (capped.value * capped.shown, capped.shown)
        )
        spend -= multiplier * values[count] - max_bid * shown[count]
    value = gain.cumsum()
    fits = np.flatnonzero((spend <= budget) & ((spend <= max_cost * value) | (max_cost == 0)))
    if not len(fits):
        return Optimum()
    return Optimum(0.0, spend[fits[-1]], multiplier[fits[-1]], value[fits[-1]])
