"""What a simulated day leaves behind: its true outcome, and the logs a real system would keep."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sorl_data.errors import SorlError
from sorl_data.market.auction import LOG_COLUMNS, Floats
from sorl_data.market.config import MarketConfig
from sorl_data.storage.files import write_atomically
from sorl_data.storage.locations import local_path

_DECISION_TYPES: dict[str, Any] = {
    "day": pl.String,
    "campaign_id": pl.String,
    "step": pl.Int64,
    "policy_id": pl.String,
    "budget": pl.Float64,
    "money_left": pl.Float64,
    "planned_multiplier": pl.Float64,
    "multiplier": pl.Float64,
    "density": pl.Float64,
    "state": pl.String,
}


def score(value: Floats, spend: Floats, cpa_target: Floats) -> Floats:
    """value × min(1, (target / CPA)²), with CPA = spend / value. A target of NaN means none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(value * np.fmin(1.0, (cpa_target * value / spend) ** 2))


@dataclass(frozen=True, eq=False)
class DayResult:
    """Each array has an entry per campaign, in the order of `campaign_ids`."""

    day: date
    campaign_ids: tuple[str, ...]
    budget: Floats
    cpa_target: Floats
    """NaN where a campaign has none."""
    wins: Floats
    spend: Floats
    value: Floats
    conversions: Floats
    revenue: Floats
    _impressions: pl.DataFrame | None
    _decisions: pl.DataFrame | None

    @property
    def score(self) -> Floats:
        """The value, cut by the square of any overshoot of the CPA target."""
        return score(self.value, self.spend, self.cpa_target)

    @property
    def campaigns(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "day": [self.day] * len(self.campaign_ids),
                "campaign_id": self.campaign_ids,
                "budget": self.budget,
                "cpa_target": pl.Series(self.cpa_target, nan_to_null=True),
            }
        )

    @property
    def totals(self) -> pl.DataFrame:
        """The arrays as a frame, with a row per campaign."""
        names = ("wins", "spend", "value", "conversions", "revenue", "score")
        return self.campaigns.with_columns(pl.Series(name, getattr(self, name)) for name in names)

    @property
    def impressions(self) -> pl.DataFrame:
        return self._logged(self._impressions)

    @property
    def decisions(self) -> pl.DataFrame:
        return self._logged(self._decisions)

    def write(self, folder: Path | str) -> dict[str, Path]:
        """Writes `<table>-<day>.parquet` for each table with rows; returns the paths by table."""
        paths = {}
        for table in ("impressions", "campaigns", "decisions"):
            frame: pl.DataFrame = getattr(self, table)
            if not frame.is_empty():
                content = io.BytesIO()
                frame.write_parquet(content, compression="lz4")
                paths[table] = (
                    local_path(folder, "The logs' folder") / f"{table}-{self.day}.parquet"
                )
                write_atomically(paths[table], content.getvalue())
        return paths

    def _logged(self, frame: pl.DataFrame | None) -> pl.DataFrame:
        if frame is None:
            raise SorlError(f"{self.day} was run without logs. Run it with log=True.")
        return frame


def impressions_frame(
    log: Floats,
    day: date,
    campaign_ids: Sequence[str],
    policy_ids: Sequence[str],
    config: MarketConfig,
) -> pl.DataFrame:
    """The auction's raw log as the `impressions` table. `policy_ids` is by step, then campaign."""
    raw = pl.DataFrame(dict(zip(LOG_COLUMNS, log.T, strict=True)))
    campaign = raw["campaign"].cast(pl.UInt32)
    decision = raw["position"].cast(pl.UInt32) * len(campaign_ids) + campaign
    milliseconds = (pl.col("position") * (86_400_000 / config.steps_per_day)).cast(pl.Int64)
    price = pl.col("market_price")
    won = pl.col("bid") >= price
    return raw.select(
        (datetime.combine(day, time()) + pl.duration(milliseconds=milliseconds)).alias("ts"),
        pl.Series("campaign_id", campaign_ids).gather(campaign),
        pl.col("impression").cast(pl.Int64).cast(pl.String).alias("impression_id"),
        "value",
        "bid",
        price if config.log_losing_prices else pl.when(won).then(price),
        won.alias("won"),
        (price * won).alias("cost"),
        pl.col("conversions").cast(pl.Int64),
        "revenue",
        pl.Series("policy_id", policy_ids, pl.String).gather(decision),
        *(["prerank_value", "prerank_price"] if config.log_prerank else []),
    )


def decisions_frame(records: Sequence[dict[str, Any]]) -> pl.DataFrame:
    frame = pl.DataFrame(records, schema=_DECISION_TYPES)
    return frame.with_columns(pl.col("day").str.to_date("%Y-%m-%d"))
