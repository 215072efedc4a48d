"""Time-zone rules, all taken from the tzdata package.

The operating system, Polars and DuckDB each carry rules of their own, of different ages. Where a
country has changed its clocks they are an hour apart, so nothing here or elsewhere in the package
asks them to convert between UTC and a local time.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

_DAY_SECONDS = 86_400
_MICROSECONDS = 1_000_000
# The clocks are looked at this often. No zone has changed twice within six days since 1970.
_PROBE_SECONDS = 5 * _DAY_SECONDS
_END_SECONDS = int(datetime(2101, 1, 1, tzinfo=UTC).timestamp())


@cache
def known_zone(name: str) -> ZoneInfo:
    """The rules of a zone such as Europe/Paris. Raises ValueError for an unknown name."""
    if name not in zone_names():
        raise ValueError(f"{name!r} is not a time zone such as Europe/Paris")
    with files("tzdata").joinpath("zoneinfo", *name.split("/")).open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


@cache
def zone_rules(name: str) -> tzinfo:
    """`known_zone`, for serving. The light wheel lacks tzdata, and may use the system's rules."""
    if name == "UTC":
        return UTC
    try:
        return known_zone(name)
    except ModuleNotFoundError:
        try:
            return ZoneInfo(name)
        except (ZoneInfoNotFoundError, OSError):
            raise ValueError(f"{name!r} is no time zone, or needs `pip install tzdata`") from None


@cache
def zone_names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text(encoding="utf-8").split())


@dataclass(frozen=True)
class Periods:
    """The spans between a zone's clock changes, from 1970 to 2100. Times are in microseconds."""

    starts: NDArray[np.int64]
    """When each period but the first begins."""
    offsets: NDArray[np.int64]
    """How far the clocks are ahead of UTC in each period."""
    abbreviations: NDArray[np.str_]
    """What each period's time is called, such as EST."""

    def to_local(self, instants: NDArray[np.int64]) -> NDArray[np.int64]:
        return instants + self.offsets[np.searchsorted(self.starts, instants, "right")]

    def showing(self, clock: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The first and the last period in which the clocks show each local time.

        They differ in an hour that is repeated. In one that is skipped, the first is the greater.
        """
        first = np.searchsorted(self.starts + self.offsets[:-1], clock, "right")
        last = np.searchsorted(self.starts + self.offsets[1:], clock, "right")
        return first, last


@cache
def periods(zone: str) -> Periods:
    rules = known_zone(zone)

    def clocks(second: int) -> tuple[float, str | None]:
        moment = datetime.fromtimestamp(second, rules)
        offset = moment.utcoffset()
        return offset.total_seconds() if offset else 0, moment.tzname()

    starts, states = [], [clocks(0)]
    is_fixed = rules.utcoffset(None) is not None
    for low in range(0, 0 if is_fixed else _END_SECONDS, _PROBE_SECONDS):
        high = low + _PROBE_SECONDS
        if clocks(high) != states[-1]:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if clocks(middle) == states[-1] else (low, middle)
            starts.append(high)
            states.append(clocks(high))
    return Periods(
        np.array(starts, np.int64) * _MICROSECONDS,
        np.array([offset for offset, _ in states], np.int64) * _MICROSECONDS,
        np.array([name for _, name in states], np.str_),
    )


def local_days(times: "pl.Series", zone: str) -> "pl.Series":
    """The local day of each instant. There must be no nulls."""
    import polars as pl  # Settings import this module, and must load quickly.

    local = periods(zone).to_local(times.dt.epoch("us").to_numpy())
    return pl.Series("day", local // (_DAY_SECONDS * _MICROSECONDS), pl.Int32).cast(pl.Date)
