"""Times and dates as people and programs write them."""

import re
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from sorl_data.ingest.readers.base import any_match
from sorl_data.ingest.results import RefusedError
from sorl_data.support.zones import known_zone, periods, zone_names

_MICROSECONDS = pl.Datetime("us")
# Seconds since 1970 from 1985 to 2099. In no two units do these spans overlap.
_EPOCH_SECONDS = (473_385_600, 4_102_444_800)
_ZONE = r"[A-Za-z]+(?:/[A-Za-z][\w+-]*)+|[A-Za-z]+|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?"
_ZONE_PARTS = (
    r"(?<utc>(?:Z|UTC|GMT)\b)?"
    r"(?:(?<sign>[+-])(?<offset_hour>\d{1,2}):?(?<offset_minute>\d\d)?)?"
    r"\s*\[?(?<zone>[A-Za-z][\w/+-]*)?\]?"
)
_PARTS = (
    r"(?i)^(?<date>.+?)"
    r"(?:[T\s,_]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d)(?<fraction>[.,]\d+)?)?"
    rf"\s*(?<half>[AP]M\b)?\s*{_ZONE_PARTS})?$"
)
_MONTH_DAY_HOUR = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])"
# As counts since 1970, these would be in 2033 or later.
_STAMPS = {
    "%Y%m%d%H": re.compile(rf"20\d\d{_MONTH_DAY_HOUR}"),
    "%y%m%d%H%M": re.compile(rf"[2-4]\d{_MONTH_DAY_HOUR}[0-5]\d"),
}
_CELLS_CHECKED_FOR_STAMPS = 200
_YEAR_MAY_LEAD = r"^\d\d[/-](0?[1-9]|1[0-2])[/-]([0-2]\d|3[01])$"
_COMPACT = r"^(\d{8})T?(\d\d)(\d\d)(\d\d)\.?(\d*)"
_YEAR_LAST = r"^(\d{1,2})[/-](\d{1,2})[/-](\d{4}|\d\d)\b"
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y")
_ORDERED_FORMATS = {
    "dmy": ("%d/%m/%y", "%d/%m/%Y"),
    "mdy": ("%m/%d/%y", "%m/%d/%Y"),
    "ymd": ("%y/%m/%d",),
}
_NAMED_MONTH_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


def clock_times(text: pl.Series, format: str | None, date_order: str | None) -> pl.DataFrame:
    """Reads times as they are written.

    `clock` is the time, and `offset` its minutes from UTC, or null if none is written. Where some
    name a zone, such as America/New_York or EST, there is also a column `zone`.
    """
    if format is not None:
        return _formatted(text, format)
    first = text.drop_nulls().head(1)
    is_bigquery = first.str.ends_with(" UTC").any()
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):  # The quick way, for a column all in ISO 8601.
            for cells in (first, text):
                cells = cells.str.replace(" UTC", "Z", literal=True) if is_bigquery else cells
                parsed = pl.Series(cells.to_arrow().cast(pa.timestamp("us", zone)))
            return from_datetimes(parsed)
    times = _from_epoch(text)
    rest = (times["clock"].is_null() & text.is_not_null()).arg_true()
    if rest.len():
        written = _from_parts(text.gather(rest), date_order)
        times = times.with_columns(zone=pl.lit(None, pl.String))
        times = pl.DataFrame([times[name].scatter(rest, written[name]) for name in times.columns])
    return times


def from_datetimes(times: pl.Series) -> pl.DataFrame:
    aware = getattr(times.dtype, "time_zone", None) is not None
    clock = times.dt.cast_time_unit("us").to_physical().cast(_MICROSECONDS)
    return clock.to_frame("clock").with_columns(offset=pl.lit(0 if aware else None, pl.Int32))


def instants(times: pl.DataFrame, zone: str) -> tuple[pl.Series, int]:
    """Converts `clock_times` to UTC. Those with no offset and no zone of their own are in `zone`.

    A time that the clocks skip becomes null. One that they repeat is read as the first of the two,
    and the second result counts those.
    """
    clock, offset = times["clock"], times["offset"]
    if offset.abs().max():
        clock = clock - (offset.fill_null(0).cast(pl.Int64) * 60_000_000).cast(pl.Duration("us"))
    repeated = 0
    if offset.has_nulls() and (zone != "UTC" or "zone" in times):
        named = times["zone"] if "zone" in times else pl.repeat(None, len(times), eager=True)
        is_local = offset.is_null() & clock.is_not_null()
        clock = clock.to_physical().clone()
        for name in named.filter(is_local).unique():
            rows = (is_local & (named.is_null() if name is None else named == name)).arg_true()
            moments, count = _from_local(clock.gather(rows).to_numpy(), name, zone)
            clock.scatter(rows, moments)
            repeated += count
    return clock.to_physical().cast(pl.Datetime("us", "UTC")), repeated


def from_origin(seconds: pl.Series, origin: datetime, zone: str) -> pl.Series:
    """The times that lie so many seconds after `origin`, which is in `zone` if it has no offset."""
    start = origin if origin.tzinfo else origin.replace(tzinfo=known_zone(zone))
    elapsed = (seconds * 1e6).round().cast(pl.Int64, strict=False)
    return (elapsed + round(start.timestamp() * 1e6)).cast(pl.Datetime("us", "UTC"))


def as_written(text: pl.Series, format: str | None, date_order: str | None) -> pl.Series:
    """The dates and times that the cells show, whatever their offsets."""
    bare = text.str.replace(r"(:\d\d(?:\.\d+)?)\s*(?:Z|[+-]\d\d:?\d\d)$", "$1")
    return clock_times(text if format else bare, format, date_order)["clock"]


def days(
    text: pl.Series, format: str | None, date_order: str | None, any_time: bool = False
) -> pl.Series:
    """Reads dates. A cell may also have midnight, as spreadsheets write it, or `any_time`."""
    distinct = text.drop_nulls().unique()
    clock = as_written(distinct, format, date_order)
    has_time = (clock != clock.dt.truncate("1d")).fill_null(False)
    dates = clock.dt.date().set(has_time & (not any_time), None)
    return text.replace_strict(distinct, dates, default=None, return_dtype=pl.Date)


def find_date_order(name: str, text: pl.Series) -> str | None:
    """Which of day and month comes first, if the column has dates such as 25/03/2026.

    Refuses the file if its dates could be read in two ways.
    """
    if not any_match(text, r"^\D*\d\d?[/-]"):
        return None
    written = text.str.strip_chars().str.extract(_YEAR_LAST, 0).drop_nulls()
    if written.is_empty():
        return None
    written = written.unique().sort()
    fields = [tuple(map(int, re.split("[/-]", cell))) for cell in written]
    if cell := _year_may_lead(written, fields):
        raise RefusedError(
            f"The date {cell} in {name} is ambiguous: the day or the year may come first. "
            "Say which with --date-order dmy, mdy or ymd."
        )
    pairs = [field[:2] for field in fields]
    day_first = any(first > 12 >= second for first, second in pairs)
    month_first = any(second > 12 >= first for first, second in pairs)
    if day_first != month_first:
        return "dmy" if day_first else "mdy"
    for cell, (first, second) in zip(written, pairs, strict=True):
        if first != second and min(first, second) <= 12:
            raise RefusedError(
                f"The date {cell} in {name} is ambiguous: the day or the month may come first. "
                "Say which with --date-order dmy or --date-order mdy."
            )
    return None


def check_not_stamps(name: str, text: pl.Series) -> None:
    """Refuses a column of stamps such as 2026030210, which are also seconds since 1970."""
    cells = [cell.strip() for cell in text.head(_CELLS_CHECKED_FOR_STAMPS).to_list() if cell]
    for format, pattern in _STAMPS.items():
        stamps = list(filter(pattern.fullmatch, cells))
        if 2 * len(stamps) > len(cells):
            raise RefusedError(
                f"The time {stamps[0]} in {name} is ambiguous: it may be a date and an hour, or a "
                f'count since 1970. In a mapping file, give the column format = "{format}" for the '
                'first, or format = "%s" for seconds since 1970.'
            )


def _year_may_lead(written: pl.Series, fields: list[tuple[int, ...]]) -> str | None:
    """A date such as 26-03-14, if all of them read year first would be in two adjacent years."""
    years = [first for first, _, _ in fields]
    if max(years) - min(years) > 1 or not written.str.contains(_YEAR_MAY_LEAD).all():
        return None
    return next((cell for cell, f in zip(written, fields, strict=True) if f[0] != f[2]), None)


def _from_local(clock: NDArray[np.int64], name: str | None, zone: str) -> tuple[pl.Series, int]:
    """`name` is a zone, or an abbreviation, which counts only if `zone` uses it at that time."""
    is_zone = name in zone_names() and not re.fullmatch("[A-Z]{3}", name or "")
    spans = periods(name if name and is_zone else zone)
    first, last = spans.showing(clock)
    exists, repeated = first <= last, int(np.count_nonzero(first < last))
    if name and not is_zone:
        first = np.where(spans.abbreviations[first] == name, first, last)
        exists, repeated = exists & (spans.abbreviations[first] == name), 0
    return pl.Series(clock - spans.offsets[first]).set(pl.Series(~exists), None), repeated


def _formatted(text: pl.Series, format: str) -> pl.DataFrame:
    """Reads a format as Python's strptime means it, with Polars' faster parser."""
    pattern = re.sub(r"(?<!%)(Z|UTC|GMT|(?<=[SMf ])[+-]\d\d(:?\d\d)?)$", "%Z", format)
    zones = None
    if "%Z" in pattern:  # Polars skips a zone's name, so it is taken out and read apart.
        before, _, after = pattern.partition("%Z")
        words = re.findall(r"\s*\S+", after)
        tail = "".join(r"\s+\S+" if word[0].isspace() else r"\W+" for word in words)
        found = rf"({_ZONE})({tail})$"
        zones, text = text.str.extract(found), text.str.replace(found, "$2")
        pattern = before + after
    if re.search("%[HIkl]", pattern) and not re.search("%[MRT]", pattern):
        text, pattern = text + " 00", pattern + " %M"  # Polars needs minutes with an hour.
    # Polars' bare %f counts nanoseconds. Its %.f, %3f, %6f and %9f are fractions, as Python's is.
    pattern = pattern.replace(".%f", "%.f")
    patterns = dict.fromkeys(pattern.replace("%f", f"%{digits}f") for digits in (3, 6, 9))
    try:
        parsed, *others = (text.str.to_datetime(p, time_unit="us", strict=False) for p in patterns)
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        raise RefusedError(f"The time format {format!r} cannot be used: {reason}") from None
    for other in others:
        parsed = parsed.fill_null(other)
    times = from_datetimes(parsed.dt.replace_time_zone("UTC") if "%s" in format else parsed)
    if zones is None:
        return times
    parts = zones.str.extract_groups(f"^{_ZONE_PARTS}$").struct.unnest()
    return times.with_columns(
        pl.when(zones.is_not_null()).then("clock"),
        offset=times["offset"].fill_null(parts.select(_offset()).to_series()),
        zone=parts["zone"],
    )


def _offset() -> pl.Expr:
    """Minutes from UTC, from the groups of `_ZONE_PARTS`."""
    minutes = _number("offset_hour") * 60 + _number("offset_minute")
    return (
        pl.when(pl.col("sign") == "-")
        .then(-minutes)
        .when(pl.col("sign").is_not_null() | pl.col("utc").is_not_null())
        .then(minutes)
        .cast(pl.Int32)
    )


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)


def _from_epoch(text: pl.Series) -> pl.DataFrame:
    whole, number = pl.col("whole"), pl.col("number")
    low, high = _EPOCH_SECONDS
    microseconds = pl.coalesce(
        pl.when(number.is_between(low * per_second, high * per_second)).then(
            pl.coalesce(
                whole * (10**6 // per_second) if per_second <= 10**6 else whole // 1000,
                (number * (1e6 / per_second)).round().cast(pl.Int64, strict=False),
            )
        )
        for per_second in (1, 10**3, 10**6, 10**9)
    )
    numbers = {
        "whole": text.cast(pl.Int64, strict=False),
        # A spreadsheet's 1.77241E+12 has lost the minutes and seconds. Java's 1.7724456E9 is whole.
        "number": text.set(text.str.contains_any(["e", "E+"]).fill_null(False), None)
        .str.replace(",", ".", literal=True)
        .cast(pl.Float64, strict=False),
    }
    clock = microseconds.cast(_MICROSECONDS)
    return pl.DataFrame(numbers).lazy().select(clock=clock, offset=pl.lit(0, pl.Int32)).collect()


def _from_parts(text: pl.Series, date_order: str | None) -> pl.DataFrame:
    spaced = text.str.replace(_COMPACT, "$1 $2:$3:$4.${5}0")
    parts = spaced.str.extract_groups(_PARTS).struct.unnest()
    written = parts["date"].drop_nulls().unique()
    dates = pl.Series([_date(cell, date_order) for cell in written], dtype=pl.Date)

    afternoon = pl.col("half").str.to_uppercase() == "PM"
    hour = (_number("hour") % 12 + 12 * afternoon).fill_null(_number("hour"))
    fraction = pl.col("fraction").str.slice(1, 6).str.pad_end(6, "0").cast(pl.Int64, strict=False)
    midnight = pl.col("date").replace_strict(written, dates, default=None, return_dtype=pl.Date)
    seconds = hour * 3600 + _number("minute") * 60 + _number("second")
    is_time = (_number("hour") < 24) & (_number("minute") < 60) & (_number("second") <= 60)
    return parts.select(
        clock=pl.when(is_time & (_offset().abs().fill_null(0) <= 14 * 60)).then(
            midnight.cast(_MICROSECONDS)
            + pl.duration(seconds=seconds, microseconds=fraction.fill_null(0))
        ),
        offset=_offset(),
        zone="zone",
    )


def _date(text: str, date_order: str | None) -> date | None:
    formats: tuple[str, ...] = _DATE_FORMATS
    if match := re.fullmatch(_YEAR_LAST, text):
        if date_order is None and int(match[1]) != int(match[2]):
            return None
        text, formats = "/".join(match.groups()), _ORDERED_FORMATS[date_order or "dmy"]
    elif date_order and re.fullmatch(r"\d\d?\.\d\d?\.(\d{4}|\d\d)", text):
        text, formats = text.replace(".", "/"), _ORDERED_FORMATS[date_order]
    elif re.fullmatch(r"\d{8}", text):
        formats = ("%Y%m%d",)
    elif re.search("[A-Za-z]{3}", text):
        words = re.split(
            r"[\s,./-]+", re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)\w*\W+", "", text)
        )
        text, formats = " ".join(words), _NAMED_MONTH_FORMATS
    for format in formats:
        with suppress(ValueError):
            return datetime.strptime(text, format).date()
    return None
