"""The market that pacing makes: the single multipliers with which all meet their limits at once.

It depends on the auctions, the budgets and the targets, and not on how they were bid. So a night
that learns from it finds the same market whichever policy made its logs, and cannot chase its tail.
"""

from functools import partial

import numpy as np
import polars as pl

from sorl_data.bidding.goal import Goal
from sorl_data.bidding.profiles import LOG_RANGE
from sorl_data.bidding.shading import Shading
from sorl_data.datasets.catalog import over_batches
from sorl_data.datasets.schedules import open_shares
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.summaries import LOG_TARGET, SummaryStore, price_knowledge
from sorl_data.replay.clearing import SPEND, VALUE
from sorl_data.replay.shared_day import SharedDay
from sorl_data.support.arrays import TINY, Floats, Ints

_ROUNDS = 50
# Each round moves a log multiplier by a share of its log miss. That share grows while the miss
# keeps its sign, and shrinks when it turns, which needs no knowledge of anyone's elasticity.
_FIRST_GAIN, _GAIN_RANGE, _FASTER, _SLOWER = 0.2, (0.01, 1.0), 1.3, 0.5
_SETTLED = 0.002
_EPISODE = ["day", "campaign_id"]


def settle(
    day: SharedDay, start: Floats, seats: Ints, goal: Goal, rounds: int = _ROUNDS
) -> tuple[Floats, Floats]:
    """Every member's multiplier and totals, after those in `seats` have moved from `start`."""
    multipliers, shift = start.copy(), np.zeros(len(seats))
    gain, last_room = np.full(len(seats), _FIRST_GAIN), np.zeros(len(seats))
    for _ in range(rounds):
        totals = day.play(multipliers)[seats]
        spend, value = totals[:, SPEND] + TINY, totals[:, VALUE]
        by_target = np.where(
            goal.max_cost_per_value * value > 0, goal.max_cost_per_value * value, np.inf
        )
        room = np.clip(np.log((np.minimum(goal.budget, by_target) + TINY) / spend), -1, 1)
        gain *= np.where(room * last_room < 0, _SLOWER, _FASTER)
        gain, last_room = np.clip(gain, *_GAIN_RANGE), room
        moved = np.clip(shift + gain * room, -LOG_RANGE, LOG_RANGE) - shift
        if np.abs(moved).max(initial=0) < _SETTLED * _FIRST_GAIN:
            break
        shift += moved
        multipliers[seats] = start[seats] * np.exp(shift)
    return multipliers, day.play(multipliers)


def goal_in_log(episodes: pl.DataFrame, steps: int) -> tuple[Goal, Floats]:
    """The goal for the part of each day that its log shows, and the share of the day that is."""
    last = episodes.select(pl.when(end_reason="budget_spent").then("last_step").otherwise(steps))
    is_open = open_shares(episodes, steps) + TINY
    share = (is_open * (np.arange(steps) <= last.to_numpy())).sum(axis=1) / is_open.sum(axis=1)
    budget, limit = episodes.select(Goal._fields).fill_null(0).to_numpy().T
    return Goal(budget * share, limit), share


def equilibria(
    catalog: pl.DataFrame,
    steps: int,
    prices: PriceModel | None,
    shading: Shading | None = None,
    store: SummaryStore = SummaryStore(),  # noqa: B008
) -> pl.DataFrame:
    """For each shared episode, its `multiplier`, `score` and `spend`. Others bid as logged."""
    shared = catalog.filter("shared")
    work = partial(_of_day, steps=steps, prices=prices, shading=shading)

    def find(episodes: pl.DataFrame) -> pl.DataFrame:
        days = shared.join(episodes, on="day", how="semi", maintain_order="left").partition_by(
            "day"
        )
        found = pl.concat(over_batches(work, days, "Settling the market"))
        return (
            episodes.select(_EPISODE).join(found, on=_EPISODE, maintain_order="left").drop(_EPISODE)
        )

    conditions: dict[str, pl.Expr | float] = {
        "log_target": LOG_TARGET,
        "prices": price_knowledge(prices),
        "shaded": float(bool(shading)),
    }
    return shared.select(_EPISODE).hstack(
        store.summarise("equilibrium", shared, find, **conditions)
    )


def with_equilibria(catalog: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
    """The catalog, in which the optimum of a shared episode is its part in the equilibrium."""
    optima = found.filter(pl.col("score") > 0, pl.col("spend") > 0).select(
        *_EPISODE,
        optimal_value="score",
        attainable_value="score",
        optimal_spend="spend",
        optimal_multiplier="multiplier",
    )
    return catalog.update(optima, on=_EPISODE)


def _of_day(
    episodes: pl.DataFrame, steps: int, prices: PriceModel | None, shading: Shading | None
) -> pl.DataFrame:
    day = SharedDay.load(episodes, steps, prices, shading)
    seats, start, lots = day.seats_of(episodes), day.as_logged(), day.lots
    bids, values = (np.bincount(lots.member, each) + TINY for each in (lots.logged_bid, lots.value))
    best = episodes["optimal_multiplier"].fill_null(0).to_numpy()
    start[seats] = np.where(best > 0, best, (bids / values)[seats])
    goal, seen = goal_in_log(episodes, steps)
    multipliers, totals = settle(day, start, seats, goal)
    spend, value = totals[seats, SPEND], totals[seats, VALUE]
    # One dear auction may keep a thin campaign from landing on its budget.
    affordable = np.minimum(goal.budget / (spend + TINY), 1) / seen
    return episodes.select(_EPISODE).with_columns(
        multiplier=multipliers[seats],
        score=goal.score(value, spend) * affordable,
        spend=spend * affordable,
    )
