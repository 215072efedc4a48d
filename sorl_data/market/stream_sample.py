"""Writes the sample of event streams: `python -m sorl_data.market.stream_sample data/streams`."""

import argparse
import io
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.market.config import MarketConfig
from sorl_data.market.market import Market
from sorl_data.storage.files import write_atomically

# Chosen by hand: about as few auctions as a night with the default settings can learn from.
_CONFIG = MarketConfig(
    campaigns=6,
    impressions_per_step=20,
    budget=(20.0, 200.0),
    value=(0.01, 0.1),
    max_value=1.0,
    budget_share=(0.15, 0.25),
)
_SEED = 0
_DAYS = [date(2026, 3, 2) + timedelta(number) for number in range(10)]
_NOTICE_DELAY_SECONDS = 20
_CONVERSION_DELAY_SECONDS = 86_400
_SHARE_SENT_TWICE = 0.02


def sample_log() -> tuple[pl.DataFrame, pl.DataFrame]:
    """The joined impressions, with money per thousand, and the campaigns' daily budgets."""
    market = Market(_CONFIG, _SEED)
    results = [market.run_day(day, market.even_pacer()) for day in _DAYS]
    rows = pl.concat(result.impressions for result in results).sort("campaign_id", "ts")
    # Bids and paid prices go down and the prices of losses go up, so every outcome stays right.
    price = pl.col("market_price") * 1000
    price = pl.when("won").then(_three_digits(price)).otherwise(_three_digits(price, up=True))
    rows = rows.with_columns(
        ts=pl.col("ts").dt.truncate("1s"),
        impression_id=pl.int_range(pl.len()).cast(pl.String),
        value=pl.col("value").round_sig_figs(3),
        bid=_three_digits(pl.col("bid") * 1000),
        market_price=price,
        cost=price * pl.col("won"),
        revenue=pl.col("revenue").round(2),
    )
    return rows, pl.concat(result.campaigns for result in results)


def write_stream_sample(folder: Path) -> None:
    """Writes each stream under a platform's own column names, in a folder for each of its days."""
    rows, campaigns = sample_log()
    random = np.random.default_rng(_SEED)

    def later(events: pl.DataFrame, mean_seconds: float) -> pl.DataFrame:
        seconds = pl.Series(random.exponential(mean_seconds, events.height).astype(np.int64))
        return events.with_columns(ts=pl.col("ts") + pl.duration(seconds=pl.lit(seconds)))

    wins = rows.filter("won")
    sent = pl.concat([wins, wins.filter(random.random(wins.height) < _SHARE_SENT_TWICE)])
    converted = wins.filter(pl.col("conversions") > 0)
    common = {"time": pl.col("ts"), "auction": pl.col("impression_id")}
    streams = {
        "bids": rows.select(
            **common, line_item="campaign_id", pcvr="value", bid_cpm="bid", bidder="policy_id"
        ),
        "wins": later(sent, _NOTICE_DELAY_SECONDS).select(**common, clearing_cpm="cost"),
        "losses": later(rows.filter(~pl.col("won")), _NOTICE_DELAY_SECONDS).select(
            **common, min_to_win_cpm="market_price"
        ),
        "conversions": later(converted, _CONVERSION_DELAY_SECONDS).select(
            **common, order="o" + pl.col("impression_id"), order_value="revenue"
        ),
    }
    for table, events in streams.items():
        logged = events.with_columns(dt=pl.col("time").dt.date())
        if table == "conversions":
            logged = logged.filter(pl.col("dt") <= _DAYS[-1])
        for (day,), part in logged.partition_by("dt", as_dict=True, include_key=False).items():
            content = io.BytesIO()
            part.write_csv(
                content, datetime_format="%s", float_scientific=False, compression="gzip"
            )
            write_atomically(folder / table / f"dt={day}" / "part-0.csv.gz", content.getvalue())
    budgets = campaigns.select(date="day", line_item="campaign_id", daily_budget="budget")
    write_atomically(folder / "campaigns" / "budgets.csv", budgets.write_csv())


def _three_digits(amount: pl.Expr, up: bool = False) -> pl.Expr:
    tick = 10.0 ** (amount.log10().floor() - 2)
    ticks = (amount / tick).ceil() if up else (amount / tick).floor()
    return pl.when(amount > 0).then((ticks * tick).round_sig_figs(3)).otherwise(amount)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes the simulated sample of event streams.")
    parser.add_argument("folder", type=Path)
    write_stream_sample(parser.parse_args().folder)
