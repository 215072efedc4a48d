"""Writes the bundled sample: `python -m sorl_data.market.sample data/sample`."""

import argparse
import gzip
import math
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from sorl_data.market.bidders import EvenPacer
from sorl_data.market.config import MarketConfig
from sorl_data.market.market import Market
from sorl_data.serving import Decision, Incumbent, StepStats
from sorl_data.storage.files import write_atomically

_CONFIG = MarketConfig(
    campaigns=6,
    impressions_per_step=100,
    value=(0.0001, 0.1),
    max_value=1.0,
    budget_share=(0.08, 0.16),
)
_SEED = 0
_DAYS = [date(2026, 3, 2) + timedelta(number) for number in range(24)]
_NAMES = ("007", "bookshop", "car-hire", "garden-tools", "meal-kits", "trail-shoes")
# The paper's warm boot: the incumbent explores around its own multiplier before any policy bids.
_EXPLORED, _ZONE = _DAYS[4:16], 0.3


class _Exploring:
    """A pacer that steers from what it had planned, so that its draws do not add up."""

    def __init__(self, pacer: EvenPacer) -> None:
        self._pacer = pacer
        self._planned: dict[str, float] = {}

    def decide(
        self, *, campaign_id: str, day: date, budget: float, history: Sequence[StepStats], **_: Any
    ) -> Decision:
        steps = [
            *history[:-1],
            *(s._replace(multiplier=self._planned[campaign_id]) for s in history[-1:]),
        ]
        own = self._pacer.decide(campaign_id=campaign_id, day=day, budget=budget, history=steps)
        self._planned[campaign_id] = own.multiplier
        return Incumbent(own.policy_id, own.multiplier, _ZONE).explore(
            campaign_id, day, budget, history
        )


def write_sample(folder: Path) -> None:
    market = Market(_CONFIG, _SEED)
    name = pl.col("campaign_id").replace_strict(dict(zip(market.campaign_ids, _NAMES, strict=True)))
    pacer = market.even_pacer()
    results = [
        market.run_day(day, _Exploring(pacer) if day in _EXPLORED else pacer) for day in _DAYS
    ]
    # Each campaign keeps the same number of decimals on every day.
    typical = (
        results[0].impressions.group_by("campaign_id").agg(pl.median("value", "market_price"))
    ).rows_by_key("campaign_id", unique=True)
    for result in results:
        parts = [
            _rounded(rows, *typical[campaign_id])
            for (campaign_id,), rows in result.impressions.group_by("campaign_id")
        ]
        rows = pl.concat(parts).with_columns(name).sort("campaign_id", "ts")
        text = rows.write_csv(datetime_format="%Y-%m-%d %H:%M:%S", float_scientific=False)
        _write_packed(folder / f"impressions-{result.day}.csv.gz", text)
    decisions = pl.concat(result.decisions for result in results if result.day in _EXPLORED)
    decisions = decisions.drop("state").with_columns(name, pl.col(pl.Float64).round_sig_figs(6))
    _write_packed(folder / "decisions.csv.gz", decisions.write_csv(float_scientific=False))
    campaigns = pl.concat(result.campaigns for result in results).with_columns(name)
    write_atomically(folder / "campaigns.csv", campaigns.drop("cpa_target").write_csv())


def _write_packed(path: Path, text: str) -> None:
    packed = gzip.compress(text.encode(), mtime=0)
    # The header's tenth byte names the operating system in some versions of Python.
    write_atomically(path, packed[:9] + b"\xff" + packed[10:])


def _rounded(rows: pl.DataFrame, typical_value: float, typical_price: float) -> pl.DataFrame:
    """One campaign's rows with about three digits to a number, and every outcome unchanged.

    Bids and paid prices go down and the prices of losses go up. So a bid still wins exactly when
    it is at least the price, and no budget is exceeded.
    """
    per_value, per_price = (
        10.0 ** (2 - math.floor(math.log10(typical))) for typical in (typical_value, typical_price)
    )
    won, ticks = pl.col("won"), pl.col("market_price") * per_price
    price = pl.when(won).then(ticks.floor()).otherwise(ticks.ceil()) / per_price
    return rows.with_columns(
        value=((pl.col("value") * per_value).round() / per_value).round_sig_figs(8),
        bid=((pl.col("bid") * per_price).floor() / per_price).round_sig_figs(8),
        market_price=price.round_sig_figs(8),
        won=won.cast(pl.Int8),
        cost=(price * won).round_sig_figs(8),
        revenue=pl.col("revenue").round(2),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes the simulated sample logs.")
    parser.add_argument("folder", type=Path)
    write_sample(parser.parse_args().folder)
