"""Gives the logged days of a flight their terms, from what the flight had spent before each."""

from collections.abc import Collection
from datetime import date, timedelta

import numpy as np
import polars as pl

from sorl_data import lake
from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.flights import Outlook, Remaining
from sorl_data.bidding.hours import weekly_spans
from sorl_data.bidding.terms import OPTIONAL
from sorl_data.datasets.amendments import flights_begun, flights_on
from sorl_data.datasets.own_days import OwnDays, Snapshots
from sorl_data.datasets.schedules import flight_span
from sorl_data.support.arrays import Floats
from sorl_data.workspace import Workspace

__all__ = ["flights_begun", "flights_on", "money_left", "plan_day"]

PLANNED = {
    "campaign_id": pl.String(),
    **dict.fromkeys(("budget", *OPTIONAL), pl.Float64()),
    **dict.fromkeys(("flight_overlaps", "flight_has_gaps"), pl.Boolean()),
}
_SPEND = {"day": pl.Date(), "campaign_id": pl.String()} | dict.fromkeys(
    ("spend", "multiplier"), pl.Float64()
)
_PATTERN_DAYS = 28
# A logged day is planned before its replay exists, so spend is taken to grow with the square of
# the multiplier, as it is for a new campaign.
_ELASTICITY = 2.0
# The order of a parallel sum changes its last digits, and a build is named after its budgets.
_DIGITS = 11


def plan_day(
    workspace: Workspace,
    snapshots: Snapshots,
    day: date,
    replayed: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """The terms of each campaign that is in a flight on `day`, with the columns of `PLANNED`.

    `replayed` has a `spend` by `day` and `campaign_id` that counts in place of the logged one.
    A day without any logs is taken to have spent an even share of the flight's budget.
    """
    if (running := flights_on(snapshots["flights"], day)).is_empty():
        return pl.DataFrame(schema=PLANNED)
    first = min(day - timedelta(_PATTERN_DAYS), *running["start_day"])
    logged, past = _spend_by_day(OwnDays.at(workspace, snapshots), first, day)
    recent = past.filter(pl.col("day") >= day - timedelta(_PATTERN_DAYS))
    if replayed is not None:
        past = past.update(replayed, on=["day", "campaign_id"], how="full")
    running = _with_money_left(running, past, logged, day)
    weekly = _weekly_spend(recent, running["campaign_id"])
    budget = _outlook(running, day, weekly, workspace.settings.timezone).budget(ARRAYS)
    planned = running.with_columns(budget=pl.Series(budget).round_sig_figs(_DIGITS))
    return planned.select(list(PLANNED)).sort("campaign_id")


def money_left(
    workspace: Workspace, impressions: lake.Snapshot, running: pl.DataFrame, day: date
) -> pl.Series:
    """What each of the `running` flights has left on the morning of `day`, as `plan_day` has it."""
    logged, past = _spend_by_day(OwnDays.of(workspace, impressions), min(running["start_day"]), day)
    return _with_money_left(running, past, logged, day)["money_left"]


def _outlook(running: pl.DataFrame, day: date, weekly: Floats, timezone: str) -> Outlook:
    """`weekly` already shows what shorter hours do to a weekday, but not that it is closed."""
    days = (pl.col(name).to_physical().cast(pl.Float64) for name in ("start_day", "end_day"))
    start, end = running.select(days).to_numpy(writable=True).T + np.array([[0], [1]])
    times = ("start_day", "start_time", "end_day", "end_time")
    timed = running.with_row_index().filter(pl.coalesce("start_time", "end_time").is_not_null())
    for row, zone, *own in timed.select("index", "timezone", *times).iter_rows():
        start[row], end[row] = flight_span(tuple(own), zone or timezone)
    is_open = [list(map(bool, weekly_spans(hours or ""))) for hours in running["hours"]]
    cap, weekly = running["daily_cap"].fill_null(np.inf).to_numpy(), (weekly * is_open).T
    flights = Remaining(start, end, running["money_left"].to_numpy(), cap)
    today = np.full(len(running), (day - date(1970, 1, 1)).days)
    return Outlook.by_time(ARRAYS, flights, today, weekly)


def _spend_by_day(own: OwnDays, first: date, end: date) -> tuple[list[date], pl.DataFrame]:
    """The logged days from `first` until before `end`, and each campaign's spend on them."""
    logged = [each for each in own.logged() if first <= each < end]
    spends = (own.summary(each, "day_spend") for each in logged)
    return logged, pl.concat([pl.DataFrame(schema=_SPEND), *spends])


def _with_money_left(
    running: pl.DataFrame, past: pl.DataFrame, logged: Collection[date], day: date
) -> pl.DataFrame:
    spent = (
        past.join(running.select("campaign_id", "start_day"), on="campaign_id")
        .filter(pl.col("day") >= pl.col("start_day"))
        .group_by("campaign_id")
        .agg(spent=pl.col("spend").sum())
    )
    start = pl.col("start_day")
    seen = len(logged) - pl.Series(logged, dtype=pl.Date).search_sorted(running["start_day"])
    # What is said to have been spent before the logs stands for all the days before them.
    first_logged = pl.Series([*logged, day], dtype=pl.Date).gather(len(logged) - seen)
    told = pl.col("spent_before")
    unseen = (
        day - pl.when(told.is_null()).then(start).otherwise(first_logged)
    ).dt.total_days() - seen
    even_share = pl.col("budget") / ((pl.col("end_day") - start).dt.total_days() + 1)
    assumed = unseen * pl.min_horizontal(even_share, "daily_cap")
    return running.join(spent, on="campaign_id", how="left", maintain_order="left").with_columns(
        money_left=pl.col("budget") - pl.col("spent").fill_null(0) - told.fill_null(0) - assumed,
        flight_has_gaps=unseen > 0,
    )


def _weekly_spend(recent: pl.DataFrame, campaigns: pl.Series) -> Floats:
    """(campaigns, 7): each weekday's spend at one multiplier, shrunk toward the pool's by a day."""
    level = pl.col("spend").log() - _ELASTICITY * pl.col("multiplier").log()
    days = recent.filter(pl.col("multiplier") > 0).select(
        "campaign_id",
        weekday=pl.col("day").dt.weekday() - 1,
        gap=level - level.median().over("campaign_id"),
    )
    gap = pl.col("gap")
    pooled = np.zeros(7)
    by_weekday = days.group_by("weekday").agg(gap.sum() / (pl.len() + 1))
    pooled[by_weekday["weekday"].to_numpy()] = by_weekday["gap"].to_numpy()
    own = days.join(campaigns.to_frame().with_row_index("row"), on="campaign_id")
    place = own["row"].to_numpy(), own["weekday"].to_numpy()
    sums, counts = np.tile(pooled, (len(campaigns), 1)), np.ones((len(campaigns), 7))
    np.add.at(sums, place, own["gap"].to_numpy())
    np.add.at(counts, place, 1)
    return np.exp(sums / counts)
