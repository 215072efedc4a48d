"""Predicted and real conversions by campaign and day, as they were known on one day."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from sorl_data.support.arrays import Flags, Floats, Ints

MAX_DELAY_DAYS = 60
"""A later conversion counts as coming after this long. Twice the usual attribution window."""


@dataclass(frozen=True)
class Counts:
    """The tables have a row for each of `campaigns` and a column for each of `days`."""

    campaigns: pl.Series
    days: pl.Series
    """Of the auctions, the latest first."""
    age: Ints
    """For each day, how many days later conversions were last reported."""
    before_the_feed: Flags
    """For each day, whether it is before the first conversion came. The next three are 0 there."""
    predicted: Floats
    conversions: Floats
    revenue: Floats
    all_predicted: Floats
    all_spend: Floats
    timed: pl.DataFrame
    """The conversions whose time is known, by `row`, `column` and `delay_days`. Empty where
    most have none."""

    @classmethod
    def of(cls, rows: pl.DataFrame, through: date | None = None) -> "Counts":
        """Arranges rows of sql/build/conversion_counts.sql.

        Conversions that came after the day `through` are left out.
        """
        came = pl.col("day") + pl.duration(days="delay_days")
        is_known = (came <= (through or date.max)).fill_null(True)
        campaigns = rows["campaign_id"].unique().sort()
        days = rows["day"].unique().sort(descending=True)
        rows = rows.with_columns(
            pl.col("value", "spend").fill_null(0),
            pl.col("conversions", "revenue").fill_null(0) * is_known,
            row=pl.col("campaign_id").rank("dense").cast(pl.Int64) - 1,
            column=pl.col("day").rank("dense", descending=True).cast(pl.Int64) - 1,
            came=came,
        ).sort("row", "column", "delay_days")
        timed = rows.filter(pl.col("delay_days") >= 0, pl.col("conversions") > 0)
        if 2 * timed["conversions"].sum() < rows["conversions"].sum():
            timed = timed.clear()
        # A feed of conversions may run ahead of the auctions' or behind it, and may start later.
        reported = timed["came"] if len(timed) else days
        age = (reported.sort().tail(1) - days).dt.total_days().to_numpy()
        before_the_feed = (days < reported.min()).to_numpy()

        def table(name: str) -> Floats:
            sums = np.zeros((len(campaigns), len(days)))
            row, column, values = (series.to_numpy() for series in rows["row", "column", name])
            np.add.at(sums, (row, column), values)
            return sums

        timed = timed.filter(pl.col("day") >= reported.min())
        delay = pl.col("delay_days").clip(upper_bound=MAX_DELAY_DAYS)
        predicted = table("value")
        return cls(
            campaigns,
            days,
            age,
            before_the_feed,
            predicted * ~before_the_feed,
            table("conversions") * ~before_the_feed,
            table("revenue") * ~before_the_feed,
            predicted,
            table("spend"),
            timed.select("row", "column", delay, "conversions"),
        )
