"""What a simulated day leaves behind: its true outcome, and the logs a real system would keep."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sorl_data.bidding.goal import objective
from sorl_data.errors import SorlError
from sorl_data.market.auction import Floats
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
    """The day's `objective`, where a target of NaN means none."""
    return np.asarray(objective(value, spend, np.nan_to_num(cpa_target)))


class Truth(NamedTuple):
    """What a day is scored by, for each campaign. NaN stands for no target or cap."""

    value_bias: Floats
    max_cpa: Floats
    """The tighter of the CPA target and the CPA that the ROAS target allows."""
    roas_target: Floats
    max_bid: Floats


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
    _conversion_events: pl.DataFrame | None = None
    _truth: Truth | None = None

    @property
    def expected_conversions(self) -> Floats:
        """What the wins truly convert on average. It is `value`, unless predictions are biased."""
        return self.value / self._truth.value_bias if self._truth else self.value

    @property
    def score(self) -> Floats:
        """The expected conversions, cut by the square of any overshoot of a CPA or ROAS target."""
        return score(self.expected_conversions, self.spend, self.max_cpa)

    @property
    def max_cpa(self) -> Floats:
        """The most that a true conversion may cost under both targets; NaN without either."""
        return self._truth.max_cpa if self._truth else self.cpa_target

    @property
    def campaigns(self) -> pl.DataFrame:
        """The `campaigns` table. It has `roas_target` and `max_bid` where a campaign has one."""
        terms = {"cpa_target": self.cpa_target}
        if truth := self._truth:
            optional = {"roas_target": truth.roas_target, "max_bid": truth.max_bid}
            terms |= {name: term for name, term in optional.items() if not np.isnan(term).all()}
        days = [self.day] * len(self.campaign_ids)
        rows = {"day": days, "campaign_id": self.campaign_ids, "budget": self.budget}
        return pl.DataFrame(rows | terms, nan_to_null=True)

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

    @property
    def conversion_events(self) -> pl.DataFrame:
        """The `conversions` table of a market with a `conversion_delay`, however late they come."""
        if self._conversion_events is None:
            raise SorlError("Conversion events need log=True and a market with a conversion_delay.")
        return self._conversion_events

    def write(self, folder: Path | str, known_on: date | None = None) -> dict[str, Path]:
        """Writes `<table>-<day>.parquet` for each table with rows; returns the paths by table.

        With `known_on`, delayed conversions that happen after that day are left out.
        """
        tables = {"impressions": self.impressions, "campaigns": self.campaigns}
        if (events := self._conversion_events) is not None:
            tables["conversions"] = events.filter(pl.col("ts").dt.date() <= (known_on or date.max))
        paths = {}
        for table, frame in (tables | {"decisions": self.decisions}).items():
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


def decisions_frame(records: Sequence[dict[str, Any]]) -> pl.DataFrame:
    frame = pl.DataFrame(records, schema=_DECISION_TYPES)
    return frame.with_columns(pl.col("day").str.to_date("%Y-%m-%d"))
