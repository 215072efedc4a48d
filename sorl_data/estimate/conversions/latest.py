"""The conversion rates that the latest logged days show."""

from datetime import date

import polars as pl

from sorl_data import lake
from sorl_data.datasets.flights import summary_of_day
from sorl_data.estimate.conversions.rates import Rates, learn_rates
from sorl_data.workspace import Workspace


def latest_rates(workspace: Workspace, through: date | None = None) -> Rates:
    impressions = lake.snapshot(workspace, "impressions")
    logged = sorted(day for day in impressions.files_by_day if day and day <= (through or day))
    days = logged[-workspace.settings.learn.history_days :]
    counts = [summary_of_day(workspace, impressions, day, "conversion_counts") for day in days]
    return learn_rates(pl.concat(counts)) if counts else Rates()
