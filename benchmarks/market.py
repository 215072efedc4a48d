"""The market's speed, and what plain bidders and replays get in it: python benchmarks/market.py"""

import os

os.environ.setdefault("POLARS_MAX_THREADS", "1")

import time
from datetime import date, timedelta

import numpy as np
import polars as pl

from sorl_data.market import PRESETS, FixedMultiplier, Market
from sorl_data.market.hindsight import hold

SEEDS = range(3)
PAST, FRESH = ([date(2026, month, 1) + timedelta(n) for n in range(10)] for month in (2, 3))


def cpu_seconds(work, days):
    work(date(2026, 1, 1))
    started = time.process_time()
    for day in days:
        work(day)
    return (time.process_time() - started) / len(days)


def plain_numpy_rate(advertisers, shortlist):
    """The peer: the same two stages in vectorised numpy, with no budgets, pacing or logs."""
    random = np.random.default_rng(0)

    def day(_):
        for _ in range(96):
            bids = random.lognormal(0, 0.5, (300, advertisers))
            rough = bids * random.lognormal(0, 0.4, bids.shape)
            finalists = np.argpartition(-rough, shortlist, axis=1)[:, :shortlist]
            np.sort(np.take_along_axis(bids, finalists, axis=1), axis=1)

    return 96 * 300 / cpu_seconds(day, FRESH[:3])


def speed(preset):
    market = Market(preset)
    config, pacer = market.config, market.even_pacer()
    impressions = np.mean([market._world.conditions(day).impressions.sum() for day in FRESH])
    logged = cpu_seconds(lambda day: market.run_day(day, pacer), FRESH)
    peer = plain_numpy_rate(round(config.advertisers / config.campaigns), config.shortlist)
    return {
        "preset": preset,
        "day, ms": 1e3 * logged,
        "without logs": 1e3 * cpu_seconds(lambda day: market.run_day(day, pacer, log=False), FRESH),
        "best multiplier": 1e3 * cpu_seconds(market.best_single_multiplier, FRESH),
        "million impressions/s": impressions / logged / 1e6,
        "over plain numpy": impressions / logged / peer,
    }


def scores_by_multiplier(market, day, multipliers):
    """(campaigns, multipliers): the live score of holding each of a campaign's multipliers."""
    world = market._world
    auctions = world.auctions(day, range(len(multipliers)))
    return np.array(
        [hold(world, auctions, row, held)[:, 1] for row, held in enumerate(multipliers)]
    )


def shares(preset, seed):
    """Mean shares of the best single multiplier's score, over campaigns and fresh days."""
    market = Market(preset, seed)
    best = [market.best_single_multiplier(day) for day in FRESH]
    usual = np.array(list(market.usual_multipliers.values()))
    grid = np.outer(usual, np.exp(np.linspace(-0.8, 0.6, 29)))
    past = [scores_by_multiplier(market, day, grid) for day in PAST]
    merit = sum(scores / scores.max(axis=1, keepdims=True) for scores in past)
    tuned = grid[np.arange(len(grid)), merit.argmax(axis=1)]

    def share(bidder):
        scores = [market.run_day(day, bidder, log=False).score for day in FRESH]
        return np.mean(np.array(scores) / [found.score for found in best])

    dense = np.outer(best[0].multiplier, np.exp(np.linspace(-0.15, 0.15, 301)))
    dense_best = scores_by_multiplier(market, FRESH[0], dense).max(axis=1)
    return {
        "preset": preset,
        "even pacer": share(market.even_pacer()),
        "tuned on past days": share(
            FixedMultiplier(dict(zip(market.campaign_ids, tuned, strict=True)))
        ),
        "a grid of 301 finds, % more": 100 * np.mean(dense_best / best[0].score - 1),
    }


def replay_error(times):
    """The value that a log predicts for `times` its bids, over the value really won.

    The logged multiplier is low enough that no budget binds, so the gap is not the budget's.
    """
    market, ratios = Market(), []
    logged, tried = (
        FixedMultiplier({name: 0.6 * k * m for name, m in market.usual_multipliers.items()})
        for k in (1, times)
    )
    for day in FRESH[:4]:
        log, live = market.run_day(day, logged).impressions, market.run_day(day, tried, log=False)
        won = pl.col("value").filter(pl.col("bid") * times >= pl.col("market_price")).sum()
        replayed = log.group_by("campaign_id").agg(won).sort("campaign_id")["value"].to_numpy()
        ratios.extend((replayed / live.value)[live.spend < 0.99 * live.budget])
    return {"bids times": times, "replayed over live value": np.mean(ratios)}


if __name__ == "__main__":
    pl.Config(float_precision=3, tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True)
    print(pl.DataFrame([speed(preset) for preset in ("default", "paper")]))
    rows = pl.DataFrame([shares(preset, seed) for preset in PRESETS for seed in SEEDS])
    print(rows.group_by("preset", maintain_order=True).mean())
    print(pl.DataFrame([replay_error(times) for times in (0.7, 0.9, 1.0, 1.1, 1.3)]))
