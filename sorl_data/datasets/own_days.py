"""Each campaign's own days. The lake is cut at the workspace's midnight, and they at their zones'.

A campaign's day begins at midnight in the zone that its terms name for that day or, failing that,
for the day before. It ends where the next begins, so each logged row is in exactly one day.
"""

from collections.abc import Mapping
from datetime import date, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar

import duckdb
import polars as pl
import pyarrow as pa

from sorl_data import lake
from sorl_data.bidding.hours import instant
from sorl_data.bidding.terms import TEXTS
from sorl_data.datasets.amendments import delivered_flights, flights_on
from sorl_data.datasets.day_summaries import kept_summary, summary_of_day
from sorl_data.lake.batches import filled_columns
from sorl_data.storage.cache import fetch
from sorl_data.support.resources import sql_text
from sorl_data.support.zones import known_zone
from sorl_data.workspace import Workspace

Snapshots = Mapping[str, lake.Snapshot]

_STATED = dict.fromkeys(("campaign_id", *TEXTS), pl.String())
_ZONES = dict.fromkeys(("campaign_id", "timezone", "next"), pl.String())
# Two zones are at most 26 hours apart.
_NEARBY = [timedelta(days) for days in range(-2, 3)]
# A row that lies further from a day may have a wrong clock, and says nothing of that day's logs.
_REACH = timedelta(7)
# Logs that start or stop this close to a midnight are taken to have been cut there.
_QUIET_US = 3_600_000_000


class OwnDays:
    _latest: ClassVar["tuple[object, OwnDays] | None"] = None

    def __init__(self, workspace: Workspace, snapshots: Snapshots) -> None:
        """`snapshots` are of `impressions`, `campaigns` and `flights`."""
        self._workspace, self._snapshots = workspace, snapshots
        self._impressions, self._zone = snapshots["impressions"], workspace.settings.timezone
        self._in_lake = sorted(day for day in self._impressions.files_by_day if day)
        self._stated: dict[date, pl.DataFrame] = {}
        self._bounds: dict[date, pl.DataFrame] = {}
        self._logged: dict[bool, list[date]] = {}
        self._summaries: dict[tuple[date, str], pl.DataFrame] = {}
        self._spans: dict[date, pl.DataFrame] = {}

    @classmethod
    def of(cls, workspace: Workspace, impressions: lake.Snapshot) -> "OwnDays":
        """By the latest terms."""
        terms = {table: lake.snapshot(workspace, table) for table in ("campaigns", "flights")}
        return cls.at(workspace, terms | {"impressions": impressions})

    @classmethod
    def at(cls, workspace: Workspace, snapshots: Snapshots) -> "OwnDays":
        """The same object for the same inputs, since a night asks of each day many times."""
        settings, tables = workspace.settings, ("impressions", "campaigns", "flights")
        key = workspace.root, settings.timezone, settings.health.skip_days
        inputs = (*key, *(snapshots[table] for table in tables))
        if (latest := cls._latest) is None or latest[0] != inputs:
            cls._latest = latest = inputs, cls(workspace, snapshots)
        return latest[1]

    def logged(self, whole: bool = False) -> list[date]:
        """The days on which some campaign has rows. With `whole`, all of that campaign's day."""
        if not self._has_zones:
            return list(self._in_lake)
        if whole not in self._logged:
            nearby = sorted({day + offset for day in self._in_lake for offset in _NEARBY})
            self._logged[whole] = [day for day in nearby if self._has_rows(day, whole)]
        return list(self._logged[whole])

    def stated(self, day: date) -> pl.DataFrame:
        """The `timezone` and `hours` of each campaign whose terms for the day name either."""
        if day not in self._stated:
            parts = [_texts_in(p) for p in self._snapshots["campaigns"].files_by_day.get(day, ())]
            if self._flights_state and len(running := flights_on(self._snapshots["flights"], day)):
                parts.append(running.select(list(_STATED)))
            rows = pl.concat([pl.DataFrame(schema=_STATED), *parts])
            if len(rows):
                rows = rows.group_by("campaign_id").agg(pl.all().drop_nulls().first())
                rows = rows.filter(pl.any_horizontal(pl.col(TEXTS).is_not_null()))
            self._stated[day] = rows
        return self._stated[day]

    def bounds(self, day: date) -> pl.DataFrame:
        """The `timezone`, `start_us` and `end_us` of each campaign's day that is not the
        workspace's. The first row, without a `campaign_id`, is for all others."""
        if day not in self._bounds:
            zones = pl.DataFrame([(None, self._zone, self._zone)], _ZONES, orient="row")
            if self._has_zones:
                zones = pl.concat([zones, self._zones(day)])
            self._bounds[day] = zones.select(
                "campaign_id",
                "timezone",
                day=day,
                start_us=midnights(zones["timezone"], day),
                end_us=midnights(zones["next"], day + timedelta(1)),
            )
        return self._bounds[day]

    def sources(self, day: date) -> list[date]:
        """The days of the lake that may hold rows of `day`."""
        if not self._has_zones:
            return [day]
        skipped = self._workspace.settings.health.skip_days
        return [
            other
            for other in self._overlapped(day)
            if other in self._impressions.files_by_day and (other == day or other not in skipped)
        ]

    def partly_logged(self, day: date) -> pl.Series:
        """For each row of `bounds`, whether the logs lack its beginning or its end.

        Where all campaigns have one day, the health checks judge that by its traffic instead.
        """
        bounds = self.bounds(day)
        if len(bounds) == 1:
            return pl.Series([False])
        first, last = self._logged_span(day)
        partly = (bounds["start_us"] < first) | (bounds["end_us"] > last)
        for other in set(self._workspace.settings.health.skip_days) - {day}:
            start, end = _bounds_us(self._zone, other)
            partly |= (bounds["start_us"] < end) & (bounds["end_us"] > start)
        return partly

    def summary(self, day: date, name: str) -> pl.DataFrame:
        """`summary_of_day`, for the campaigns' own day."""
        if (day, name) not in self._summaries:
            self._summaries[day, name] = self._summary(day, name)
        return self._summaries[day, name]

    def _summary(self, day: date, name: str) -> pl.DataFrame:
        if len(bounds := self.bounds(day)) == 1:
            return summary_of_day(self._workspace, self._impressions, day, name)
        inputs = [bounds.rows(), *map(self._impressions.inputs, self.sources(day))]

        def create_view(connection: duckdb.DuckDBPyConnection) -> None:
            lake.create_view(connection, self._impressions, self.sources(day))
            connection.register("own_days", bounds.to_arrow())
            connection.execute("ALTER VIEW impressions RENAME TO lake_rows")
            connection.execute(f"CREATE VIEW impressions AS {sql_text('views/own_days')}")

        return kept_summary(self._workspace, f"{day}-own", name, inputs, create_view)

    @cached_property
    def _flights_state(self) -> bool:
        rows = delivered_flights(self._snapshots["flights"])
        return any(rows[name].count() for name in TEXTS)

    @cached_property
    def _has_zones(self) -> bool:
        files = [
            path for paths in self._snapshots["campaigns"].files_by_day.values() for path in paths
        ]
        tables = delivered_flights(self._snapshots["flights"]), *map(_texts_in, files)
        return any(len(rows) and (rows["timezone"] != self._zone).any() for rows in tables)

    def _zones(self, day: date) -> pl.DataFrame:
        """Those in which the day begins and the `next` does."""
        zones = pl.DataFrame(schema={"campaign_id": pl.String})
        for name, offset in {"before": -1, "on": 0, "after": 1}.items():
            stated = self.stated(day + timedelta(offset)).select(
                "campaign_id", **{name: "timezone"}
            )
            zones = zones.join(stated, on="campaign_id", how="full", coalesce=True)
        own = pl.lit(self._zone)
        zones = zones.select(
            "campaign_id",
            timezone=pl.coalesce("on", "before", own),
            next=pl.coalesce("after", "on", own),
        )
        return zones.filter(pl.any_horizontal(pl.col("timezone", "next") != own)).sort(
            "campaign_id"
        )

    def _overlapped(self, day: date) -> list[date]:
        first, last = min(self.bounds(day)["start_us"]), max(self.bounds(day)["end_us"])
        nearby = {day + offset: _bounds_us(self._zone, day + offset) for offset in _NEARBY}
        return [other for other, (start, end) in nearby.items() if start < last and end > first]

    def _has_rows(self, day: date, whole: bool) -> bool:
        bounds = self.bounds(day)
        if len(bounds) == 1 or day in self._workspace.settings.health.skip_days:
            return day in self._impressions.files_by_day
        if not (sources := self.sources(day)):
            return False
        counts = ~self.partly_logged(day) if whole else pl.repeat(True, len(bounds), eager=True)
        spans = pl.concat(map(self._span_rows, sources))
        spans = spans.join(bounds.with_columns(counts=counts), on="campaign_id", how="left")
        others = {
            "start_us": bounds["start_us"][0],
            "end_us": bounds["end_us"][0],
            "counts": counts[0],
        }
        spans = spans.with_columns(pl.col(name).fill_null(value) for name, value in others.items())
        within = (pl.col("first_us") < pl.col("end_us")) & (pl.col("last_us") >= pl.col("start_us"))
        return not spans.filter("counts", within).is_empty()

    def _logged_span(self, day: date) -> tuple[float, float]:
        """From when until when there are logs, as far as it matters for `day`."""
        skipped = self._workspace.settings.health.skip_days
        near = [each for each in self._in_lake if abs(each - day) <= _REACH and each not in skipped]
        if not near:
            return 0, 0
        zones = self.bounds(day)["timezone"].unique()
        cuts = [_bounds_us(zone, day + offset)[0] for zone in zones for offset in _NEARBY]
        first, last = -float("inf"), float("inf")
        if near[0] >= day + _NEARBY[0]:
            first = min(self._span_rows(near[0])["first_us"], default=first)
            first = max((cut for cut in cuts if 0 <= first - cut <= _QUIET_US), default=first)
        if near[-1] <= day + _NEARBY[-1]:
            last = max(self._span_rows(near[-1])["last_us"], default=last)
            last = min((cut for cut in cuts if 0 < cut - last <= _QUIET_US), default=last)
        return first, last

    def _span_rows(self, day: date) -> pl.DataFrame:
        if day not in self._spans:
            self._spans[day] = summary_of_day(self._workspace, self._impressions, day, "spans")
        return self._spans[day]


def _bounds_us(zone: str, day: date) -> tuple[int, int]:
    """When the day starts and ends, in microseconds since 1970."""
    start, end = (instant(each, 0, known_zone(zone)) for each in (day, day + timedelta(1)))
    return int(start) * 10**6, int(end) * 10**6


def midnights(zones: pl.Series, day: date) -> pl.Series:
    starts = {zone: _bounds_us(zone, day)[0] for zone in zones.unique()}
    return zones.replace_strict(starts, return_dtype=pl.Int64)


@lru_cache(maxsize=4096)
def _read_texts(path: Path) -> pl.DataFrame:
    """A file of the lake never changes, so its name stands for it."""
    none, (path,) = pl.DataFrame(schema=_STATED), fetch([path])
    if not (names := sorted(set(filled_columns(path)) & set(TEXTS))):
        return none
    rows = pl.read_parquet(
        path, columns=["campaign_id", *names], glob=False, hive_partitioning=False
    )
    return pl.concat([none, rows], how="diagonal")


def _texts_in(path: Path) -> pl.DataFrame:
    try:
        return _read_texts(path)
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError):
        return pl.DataFrame(schema=_STATED)  # Building the file's day reports the damage.
