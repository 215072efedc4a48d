"""Win notices that come late or never, and the event streams that they leave in the logs."""

import io
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.errors import SorlError
from sorl_data.market.auction import Floats
from sorl_data.market.result import DayResult
from sorl_data.storage.files import write_atomically
from sorl_data.storage.locations import local_path

_OUTCOMES = ("won", "cost", "market_price", "conversions", "revenue")


@dataclass(frozen=True)
class Lateness:
    """When win notices come."""

    minutes: float = 0.0
    random: bool = False
    """Whether `minutes` is the mean of an exponential delay. Otherwise every notice is so late."""
    from_hour: float = 0.0
    """The notices of earlier auctions come at once."""
    lost: float = 0.0
    """The share that never come."""

    def __post_init__(self) -> None:
        if not (0 <= self.minutes < math.inf and 0 <= self.from_hour <= 24 and 0 <= self.lost <= 1):
            raise SorlError(
                f"Expected minutes from 0, an hour from 0 to 24 and a share from 0 to 1: {self}."
            )

    def delays(self, seconds: Floats, random: np.random.Generator) -> Floats:
        """In seconds, for auctions at these times of day. A lost notice's is infinite."""
        spread = random.exponential(size=len(seconds)) if self.random else 1.0
        delay = 60.0 * self.minutes * spread * (seconds >= 3600 * self.from_hour)
        return np.where(random.random(len(seconds)) < self.lost, np.inf, delay)


def write_streams(result: DayResult, folder: Path | str, lateness: Lateness) -> None:
    """As `DayResult.write`, with `bids`, `wins`, `losses` and `conversions` for `impressions`."""
    rows = result.impressions
    delayed = "conversions" not in rows.columns
    if not delayed:  # Behind a first stage, the same ids come again in each campaign's day.
        rows = rows.with_columns(
            impression_id=pl.format(f"{result.day}-{{}}-{{}}", "campaign_id", "impression_id")
        )
    wins, event = rows.filter("won"), ("impression_id", "ts", "campaign_id")
    seconds = wins["ts"].dt.time().cast(pl.Int64).to_numpy() / 1e9
    delay = pl.Series(lateness.delays(seconds, np.random.default_rng(result.day.toordinal())))
    heard = wins.with_columns(delay=delay * 1000).filter(delay.is_finite())
    late = pl.col("ts") + pl.duration(milliseconds=pl.col("delay").cast(pl.Int64))
    tables = {
        "bids": rows.drop(_OUTCOMES, strict=False),
        "wins": heard.with_columns(late).select(*event, "cost", "market_price"),
        "losses": rows.filter(~pl.col("won")).select(*event, "market_price").drop_nulls(),
        "conversions": result.conversion_events if delayed else _conversions(wins),
        "campaigns": result.campaigns,
        "decisions": result.decisions,
    }
    root = local_path(folder, "The logs' folder")
    for table, frame in tables.items():
        if not frame.is_empty():
            content = io.BytesIO()
            frame.write_parquet(content, compression="lz4")
            write_atomically(root / table / f"{table}-{result.day}.parquet", content.getvalue())


def _conversions(wins: pl.DataFrame) -> pl.DataFrame:
    count = pl.col("conversions")
    each = wins[np.repeat(np.arange(len(wins)), wins["conversions"].to_numpy())]
    return each.select(
        "impression_id",
        "ts",
        "campaign_id",
        conversion_id=count.cum_count().over("impression_id").cast(pl.String),
        revenue=pl.col("revenue") / count,
    )
