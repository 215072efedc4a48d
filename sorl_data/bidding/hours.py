"""When a campaign may bid: its `hours`, from the text that an advertiser gives to a day's steps."""

import re
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache

import numpy as np

from sorl_data.support.arrays import Floats

WEEK, MINUTES = 7, 1440
EXAMPLES = "08:00-18:00 or Mon-Fri 08:00-12:00,13:00-18:00; Sat 10:00-14:00"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MAX_LENGTH = 2000
_CLOCK = r"(\d\d?):([0-5]\d)(?::[0-5]\d)?"

Spans = tuple[tuple[int, int], ...]
"""The first minute and the end of each open part of a day, in order."""


@lru_cache(maxsize=4096)
def weekly_spans(hours: str) -> tuple[Spans, ...]:
    """From Monday. An empty text and `always` stand for no limit.

    Raises:
        ValueError: The text is not of the form of `EXAMPLES`.
    """
    if len(hours) > _MAX_LENGTH:
        raise ValueError("too long")
    text, is_open = hours.strip().lower().replace("–", "-"), np.zeros(WEEK * MINUTES, np.bool_)
    for part in ("mon-sun" if text in ("", "always") else text.removesuffix(";")).split(";"):
        days, times = re.findall(r"(?s)^(\D*)(.*)", part.strip())[0]
        for weekday in _weekdays(days) if days or not times else range(WEEK):
            for start, end in map(_span, times.split(",")) if times else [(0, MINUTES)]:
                is_open.put(np.arange(start, end) + weekday * MINUTES, True, mode="wrap")
    edges = np.diff(is_open.reshape(WEEK, MINUTES), prepend=False, append=False)
    minutes = (np.flatnonzero(day).tolist() for day in edges)
    return tuple(tuple(zip(each[::2], each[1::2], strict=True)) for each in minutes)


def minute_of(clock: str, is_end: bool = False) -> int:
    """Of the day. An end such as 17:59 includes its minute."""
    found = re.fullmatch(_CLOCK, clock.strip())
    if not found or (minute := 60 * int(found[1]) + int(found[2])) > MINUTES:
        raise ValueError(f"{clock!r} is not a time of day")
    return minute + (is_end and minute % 15 == 14)


def instant(day: date, minute: int, zone: tzinfo) -> float:
    """When the clocks show that minute of the day, in seconds since 1970."""
    return (datetime.combine(day, time(), zone) + timedelta(minutes=minute)).timestamp()


def share_of_day(day: date, minute: int, zone: tzinfo) -> float:
    """How much of the day has gone by then. A day on which the clocks change is not 24 hours."""
    start, then, end = (instant(day, each, zone) for each in (0, minute, MINUTES))
    return (then - start) / (end - start)


@lru_cache(maxsize=4096)
def open_on(hours: str, day: date, zone: tzinfo, steps: int) -> Floats:
    """The share of each of the day's steps that lies within `hours`."""
    spans = weekly_spans(hours)[day.weekday()]
    return _by_step([[share_of_day(day, end, zone) for end in span] for span in spans], steps)


@lru_cache(maxsize=4096)
def open_by_weekday(hours: str, steps: int) -> Floats:
    """(7, steps): `open_on`, for a week in which the clocks do not change."""
    return np.array([_by_step(np.divide(spans, MINUTES), steps) for spans in weekly_spans(hours)])


def _by_step(spans: list[list[float]] | Floats, steps: int) -> Floats:
    ends = (np.reshape(spans, (-1, 2, 1)) * steps).round(9)
    gone = np.clip(ends - np.arange(steps), 0.0, 1.0)
    return np.asarray((gone[:, 1] - gone[:, 0]).sum(axis=0).clip(0.0, 1.0))


def _weekdays(text: str) -> list[int]:
    days = []
    for run in text.split(","):
        first, dash, last = run.partition("-")
        start, end = _weekday(first), _weekday(last if dash else first)
        days += [(start + later) % WEEK for later in range((end - start) % WEEK + 1)]
    return days


def _weekday(name: str) -> int:
    for number, whole in enumerate(_WEEKDAYS):
        if len(name.strip()) >= 3 and whole.startswith(name.strip()):
            return number
    raise ValueError(f"{name!r} is not a day of the week")


def _span(text: str) -> tuple[int, int]:
    """One that ends before it starts goes on into the next day."""
    first, _, last = text.partition("-")
    start, end = minute_of(first), minute_of(last, is_end=True)
    if start in (end, MINUTES):
        raise ValueError(f"{text!r} is empty")
    return start, end + MINUTES * (end < start)
