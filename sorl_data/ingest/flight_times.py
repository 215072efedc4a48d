"""Reads the times of day that DSPs write into a flight's start and end."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timezone

import polars as pl

from sorl_data.bidding.flight_times import flight_days
from sorl_data.bidding.hours import MINUTES, minute_of
from sorl_data.ingest import times
from sorl_data.ingest.cells import as_text
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.support.zones import zone_names

_READ = pl.Schema(
    {"start_day": pl.Date, "start_time": pl.String, "end_day": pl.Date, "end_time": pl.String}
)


def with_times_of_day(
    rows: pl.DataFrame, cells: Mapping[str, pl.Series], plan: ReadingPlan
) -> pl.DataFrame:
    """`rows` of `flights`, whose days are those written in `cells`, on their campaigns' clocks."""
    starts, ends = (_moments(rows[name], cells, plan) for name in ("start_day", "end_day"))
    read: list[tuple[object, ...]] = []
    for start, end, own in zip(starts, ends, rows["timezone"], strict=True):
        zone = own or plan.workspace_zone
        if not (start and end and zone in zone_names()):  # The row is at fault for that already.
            read.append((None,) * len(_READ))
            continue
        first, from_minute, last, until_minute = flight_days(start, end, zone)
        read.append((first, _clock(from_minute), last, _clock(until_minute)))
    found = pl.DataFrame(read, _READ, orient="row")
    given = _tidied(rows["start_time"], False), _tidied(rows["end_time"], True)
    return rows.with_columns(given).with_columns(pl.coalesce(each, each.name) for each in found)


def _tidied(clocks: pl.Series, is_end: bool) -> pl.Series:
    """Times from a column of their own, as they are read from within a day's cell."""
    tidy = {}
    for text in clocks.drop_nulls().unique():
        with suppress(ValueError):  # The contract names the fault.
            if (minute := minute_of(text, is_end)) < MINUTES or is_end:
                tidy[text] = _clock(minute)
    return clocks.replace(tidy)


def _moments(
    days: pl.Series, cells: Mapping[str, pl.Series], plan: ReadingPlan
) -> list[date | None]:
    """Each is as it is written, and has an offset if the cell or `log_timezone` gives one."""
    if days.name not in cells:
        return days.to_list()
    text, style = as_text(cells[days.name]).str.strip_chars(), plan.style
    how = plan.rules[days.name].format, style.date_order
    parts = times.clock_times(text, *how)
    instants, _ = times.instants(parts, style.zone)
    written = times.as_written(text, *how)
    is_timed = (written.dt.time() != time()).fill_null(False)
    is_placed = parts["offset"].is_not_null() | (is_timed & bool(plan.format.mapping.log_timezone))
    if "zone" in parts:
        is_placed |= parts["zone"].is_not_null()

    def moment(day: date, clock: datetime | None, utc: datetime | None, placed: bool) -> date:
        if clock and utc and placed:
            return clock.replace(tzinfo=timezone(clock - utc))
        return clock or day

    in_utc = instants.dt.replace_time_zone(None)
    return list(map(moment, days, written, in_utc, is_placed))


def _clock(minute: int) -> str | None:
    return f"{minute // 60:02}:{minute % 60:02}" if minute % MINUTES else None
