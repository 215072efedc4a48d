"""Reads a flight's start and end, which may have times of day, as the days that they mean."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from sorl_data.bidding.hours import MINUTES, share_of_day
from sorl_data.support.zones import zone_rules

_EPOCH = date(1970, 1, 1).toordinal()


class FlightDays(NamedTuple):
    """On the campaign's own clock."""

    start_day: date
    start_minute: int
    end_day: date
    end_minute: int

    @property
    def is_empty(self) -> bool:
        return self[2:] <= self[:2]

    def span(self, timezone: str) -> tuple[float, float]:
        """`Remaining.start` and `Remaining.end`."""

        def moment(day: date, minute: int) -> float:
            if minute % MINUTES == 0:
                return day.toordinal() - _EPOCH + minute / MINUTES
            return day.toordinal() - _EPOCH + share_of_day(day, minute, zone_rules(timezone))

        return moment(*self[:2]), moment(*self[2:])


def flight_days(start: date, end: date, timezone: str) -> FlightDays:
    """Each may be a datetime, which without a zone is on the clock of `timezone`.

    00:00, and an end at 23:59, are how exports write plain days, whatever zone they name. But an
    end at 00:00 with a zone is an instant, which leaves its day out. A spreadsheet's date has none.
    Where either has a real time, both zones count: 00:00 in UTC may be 17:00 in Los Angeles.
    """
    if _is_plain(start, False) and _is_plain(end, True):
        if isinstance(end, datetime) and end.tzinfo and end.time() == time() and end != start:
            end = end.date() - timedelta(1)
        return FlightDays(*_whole_day(start, False), *_whole_day(end, True))
    days = FlightDays(*_on_clock(start, timezone, False), *_on_clock(end, timezone, True))
    if days.start_minute and days.end_minute < MINUTES:
        # They may be local days that were exported in UTC without saying so.
        first, last = _on_clock(_utc(start), timezone, False), _on_clock(_utc(end), timezone, True)
        if (first[1], last[1]) == (0, MINUTES):
            return FlightDays(*first, *last)
    return days


def _utc(moment: date) -> date:
    return moment.replace(tzinfo=moment.tzinfo or UTC) if isinstance(moment, datetime) else moment


def _is_plain(moment: date, is_end: bool) -> bool:
    return not isinstance(moment, datetime) or _minute(moment, is_end) in (0, MINUTES)


def _whole_day(moment: date, is_end: bool) -> tuple[date, int]:
    return date(moment.year, moment.month, moment.day), MINUTES * is_end


def _on_clock(moment: date, timezone: str, is_end: bool) -> tuple[date, int]:
    if not isinstance(moment, datetime) or (not moment.tzinfo and _is_plain(moment, is_end)):
        return _whole_day(moment, is_end)
    local = moment.astimezone(zone_rules(timezone)) if moment.tzinfo else moment
    if (minute := _minute(local, is_end)) or not is_end:
        return local.date(), minute
    return local.date() - timedelta(1), MINUTES


def _minute(moment: datetime, is_end: bool) -> int:
    return 60 * moment.hour + moment.minute + (is_end and moment.minute % 15 == 14)
