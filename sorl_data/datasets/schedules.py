"""When each campaign's day begins, and in which of its steps the campaign may bid."""

from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

from sorl_data import lake
from sorl_data.bidding.arithmetic import NUMBERS
from sorl_data.bidding.flight_times import FlightDays
from sorl_data.bidding.flights import Remaining
from sorl_data.bidding.hours import MINUTES, minute_of, open_on, weekly_spans
from sorl_data.datasets.amendments import flights_on
from sorl_data.datasets.own_days import OwnDays, Snapshots, midnights
from sorl_data.support.arrays import Floats
from sorl_data.support.zones import known_zone
from sorl_data.workspace import Workspace

_TIMES = ("start_time", "end_time")
_EPOCH = date(1970, 1, 1)


def schedules_of(own: OwnDays, flights: lake.Snapshot, day: date) -> pl.DataFrame:
    """`OwnDays.bounds`, with the day's `length_us`, `partly_logged`, `hours` and a flight's times.

    Those come with a row for each campaign that has any, and `start_us` is when its steps begin.
    """
    bounds = own.bounds(day).with_columns(partly_logged=own.partly_logged(day))
    limits = own.stated(day).select("campaign_id", "hours").drop_nulls()
    if len(running := flights_on(flights, day)):
        times = running.select(
            "campaign_id",
            start_time=pl.when(start_day=day).then("start_time"),
            end_time=pl.when(end_day=day).then("end_time"),
        ).filter(pl.any_horizontal(pl.col(_TIMES).is_not_null()))
        limits = limits.join(times, on="campaign_id", how="full", coalesce=True)
    else:
        limits = limits.with_columns(pl.lit(None, pl.String).alias(name) for name in _TIMES)
    rows = bounds.join(limits, on="campaign_id", how="full", coalesce=True).sort("campaign_id")
    rows = rows.with_columns(pl.col(name).fill_null(bounds[name][0]) for name in bounds.columns[1:])
    return rows.with_columns(
        length_us=midnights(rows["timezone"], day + timedelta(1)) - pl.col("start_us")
    )


def by_episode(episodes: pl.DataFrame, schedules: pl.DataFrame, steps: int) -> pl.DataFrame:
    """Each episode's row of `schedules_of`, with two more columns.

    `open_share` is by step, and null if all are open. `closed_weekdays` count from 1 for Monday.
    """
    kind = ["day", "timezone", "hours", *_TIMES]
    kinds = schedules.select(kind).unique()
    shares = [_open_share(steps, *row) for row in kinds.iter_rows()]
    weeks = (enumerate(weekly_spans(hours or ""), 1) for hours in kinds["hours"])
    closed = [[weekday for weekday, spans in week if not spans] for week in weeks]
    kinds = kinds.with_columns(
        open_share=pl.Series(shares, dtype=pl.List(pl.Float64)),
        closed_weekdays=pl.Series(closed, dtype=pl.List(pl.Int8)),
    )
    schedules = schedules.join(kinds, on=kind, nulls_equal=True)
    own = episodes.join(schedules, on=["day", "campaign_id"])
    others = episodes.join(schedules, on=["day", "campaign_id"], how="anti").join(
        schedules.filter(pl.col("campaign_id").is_null()).drop("campaign_id"), on="day"
    )
    return pl.concat([own, others.select(own.columns)]).sort("episode")


def is_due(
    workspace: Workspace, snapshots: Snapshots, day: date, campaigns: pl.Series
) -> pl.Series:
    """Whether each campaign may bid on `day`, and the logs should have all of its day."""
    schedules = schedules_of(OwnDays.at(workspace, snapshots), snapshots["flights"], day)
    days = campaigns.to_frame("campaign_id").with_row_index("episode").with_columns(day=day)
    is_open = pl.col("open_share").list.max().fill_null(1) > 0
    return by_episode(days, schedules, 1).select(is_open & ~pl.col("partly_logged")).to_series()


def open_shares(episodes: pl.DataFrame, steps: int) -> Floats:
    """(episodes, steps): their `open_share`."""
    shares, column = np.ones((len(episodes), steps)), episodes["open_share"]
    if len(rows := column.is_not_null().arg_true()):
        shares[rows.to_numpy()] = column.gather(rows).list.to_array(steps).to_numpy()
    return shares


def flight_span(row: tuple[Any, ...], timezone: str) -> tuple[float, float]:
    """`Remaining.start` and `end`, from a `start_day`, `start_time`, `end_day` and `end_time`."""
    start_day, start, end_day, end = row
    minutes = minute_of(start) if start else 0, minute_of(end, is_end=True) if end else MINUTES
    return FlightDays(start_day, minutes[0], end_day, minutes[1]).span(timezone)


def _open_share(
    steps: int, day: date, zone: str, hours: str | None, start: str | None, end: str | None
) -> list[float] | None:
    if not (hours or start or end):
        return None
    flight = Remaining(*flight_span((day, start, day, end), zone), 0.0, 0.0)
    share = flight.share_of_steps(NUMBERS, (day - _EPOCH).days, steps).clip(0.0)
    share = share * open_on(hours or "", day, known_zone(zone), steps)
    return None if share.min() == 1 else list(share.tolist())
