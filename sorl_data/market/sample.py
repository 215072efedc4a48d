"""Writes the bundled sample: `python -m sorl_data.market.sample data/sample`."""

import argparse
import gzip
import math
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from sorl_data.market.config import MarketConfig
from sorl_data.market.market import Market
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


def write_sample(folder: Path) -> None:
    market = Market(_CONFIG, _SEED)
    name = pl.col("campaign_id").replace_strict(dict(zip(market.campaign_ids, _NAMES, strict=True)))
    results = [market.run_day(day, market.even_pacer()) for day in _DAYS]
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
        packed = gzip.compress(text.encode(), mtime=0)
        # The header's tenth byte names the operating system in some versions of Python.
        packed = packed[:9] + b"\xff" + packed[10:]
        write_atomically(folder / f"impressions-{result.day}.csv.gz", packed)
    campaigns = pl.concat(result.campaigns for result in results).with_columns(name)
    write_atomically(folder / "campaigns.csv", campaigns.drop("cpa_target").write_csv())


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
