"""Logs of a busy platform, written quickly: impressions, budgets and explored decisions."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

FIRST_DAY = date(2026, 3, 2)
STEPS = 96
USUAL_MULTIPLIER = 40.0

_DAY_MS = 86_400_000
_ROWS_AT_ONCE = 250_000


def write_day(folder: Path, number: int, rows: int, campaigns: int, bidders: int = 1) -> None:
    """CSV files for the day that is `number` days after the first.

    Each auction has so many `bidders`, which must divide `rows`. Decisions are left out where they
    would be ten for every auction.
    """
    day = FIRST_DAY + timedelta(number)
    random = np.random.default_rng([1, number])
    names = pl.Series([f"c{campaign}" for campaign in range(campaigns)])
    planned = USUAL_MULTIPLIER * random.lognormal(0, 0.1, (campaigns, 1)).repeat(STEPS, axis=1)
    draws = random.normal(0, 0.05, planned.shape)
    multipliers = planned * np.exp(draws)
    # A few campaigns are much larger than the rest, the same ones every day.
    sizes = np.random.default_rng(0).lognormal(0, 1, campaigns)
    owners = random.choice(campaigns, 2**20, p=sizes / sizes.sum())
    midnight_ms = (day - date(1970, 1, 1)).days * _DAY_MS

    spend = np.zeros(campaigns)
    with (folder / f"impressions-{day}.csv").open("wb") as file:
        for start in range(0, rows, _ROWS_AT_ONCE):
            row = np.arange(start, min(start + _ROWS_AT_ONCE, rows))
            auction = row // bidders
            campaign, ms = random.choice(owners, row.size), auction * bidders * _DAY_MS // rows
            value = random.lognormal(-4.8, 0.6, row.size).round(8)
            price = random.lognormal(-1, 0.7, row.size).round(4)
            bid = (multipliers[campaign, ms * STEPS // _DAY_MS] * value).round(6)
            if bidders > 1:
                bids = bid.reshape(-1, bidders)
                *_, second, best = np.sort(bids).T[..., None]
                rivals = np.where(bids == best, second, best)
                price = np.maximum(price[::bidders, None], rivals).ravel()
            won = bid >= price
            spend += np.bincount(campaign, price * won, campaigns)
            impressions = {
                "ts": pl.Series(midnight_ms + ms).cast(pl.Datetime("ms")),
                "campaign_id": names[campaign],
                "impression_id": auction,
                "value": value,
                "bid": bid,
                "market_price": price,
                "won": won,
                "cost": price * won,
                "conversions": (won & (random.random(row.size) < value)).astype(int),
                "policy_id": "pid-v1",
            }
            pl.DataFrame(impressions).write_csv(file, include_header=start == 0)

    budgets = {"day": day, "campaign_id": names, "budget": 1.03 * spend + 0.01}
    pl.DataFrame(budgets).write_csv(folder / f"campaigns-{day}.csv")
    if rows < campaigns * STEPS // 10:
        return
    decisions = {
        "day": day,
        "campaign_id": names[np.arange(campaigns).repeat(STEPS)],
        "step": np.tile(np.arange(STEPS), campaigns),
        "policy_id": "pid-v1",
        "multiplier": multipliers.ravel(),
        "planned_multiplier": planned.ravel(),
        "density": (np.exp(-((draws / 0.05) ** 2) / 2) / (0.05 * np.sqrt(2 * np.pi))).ravel(),
    }
    pl.DataFrame(decisions).write_csv(folder / f"decisions-{day}.csv")
