"""The table `flights` as a timeline: each flight with the terms that were in force on a day."""

from bisect import bisect_right
from datetime import date
from functools import lru_cache
from pathlib import Path

import polars as pl

from sorl_data import lake
from sorl_data.contracts import contract
from sorl_data.contracts.dtypes import DTYPES
from sorl_data.errors import SorlError
from sorl_data.storage.cache import fetch

FLIGHT = ["campaign_id", "start_day"]
_START, _END = pl.col("start_day"), pl.col("end_day")
_OTHER_START, _OTHER_END = pl.col("start_day_other"), pl.col("end_day_other")


def flights_on(flights: lake.Snapshot, day: date) -> pl.DataFrame:
    """The flight of each campaign that has one on `day`. If none has, it may have no columns."""
    if (begun := flights_begun(flights, day)).is_empty():
        return begun
    return begun.filter(day <= _END).unique("campaign_id", keep="last", maintain_order=True)


def flights_begun(flights: lake.Snapshot, day: date) -> pl.DataFrame:
    """Each flight that has begun by `day`, with its terms then. It may have no columns."""
    if (rows := delivered_flights(flights)).is_empty():
        return pl.DataFrame()
    changes = [date.min, *rows["effective_from"].drop_nulls().unique().sort()]
    latest = changes[bisect_right(changes, day) - 1]
    return _as_of(latest, *flights.files_by_day[None]).filter(day >= _START)


def delivered_flights(flights: lake.Snapshot) -> pl.DataFrame:
    """Every row of the table, with each flight's in the order in which they take effect."""
    return _read(*flights.files_by_day.get(None, ()))


@lru_cache(maxsize=1)
def _read(*files: Path) -> pl.DataFrame:
    """A file of the lake never changes, so its name stands for it."""
    # A file from before a term existed has no column for it.
    columns = {name: DTYPES[column.type] for name, column in contract("flights").columns.items()}
    try:
        parts = [pl.read_parquet(file, glob=False) for file in fetch(files)]
        rows = pl.concat([pl.DataFrame(schema=columns), *parts], how="diagonal")
    except (OSError, pl.exceptions.PolarsError) as error:
        raise SorlError(f"A file of the table flights is damaged: {error}") from None
    return rows.sort(*FLIGHT, "effective_from")


@lru_cache(maxsize=8)
def _as_of(day: date, *files: Path) -> pl.DataFrame:
    in_force = (
        _read(*files)
        .with_columns(pl.col("ingest_id").min().over(FLIGHT))
        .with_columns(pl.col("spent_before").forward_fill().over(FLIGHT))
        .filter((pl.col("effective_from") <= day).fill_null(True))
        .unique(FLIGHT, keep="last", maintain_order=True)
    )
    return _giving_way(_without_corrected(in_force))


def _overlapping(flights: pl.DataFrame) -> pl.DataFrame:
    """Each flight beside every other of its campaign that starts later, on one of its days."""
    reached = flights.filter(_START.shift(-1).over("campaign_id") <= _END)
    others = flights.select(*FLIGHT, "end_day", "ingest_id")
    pairs = reached.select(others.columns).join(others, on="campaign_id", suffix="_other")
    return pairs.filter(_OTHER_START.is_between(_START, _END, closed="right"))


def _without_corrected(flights: pl.DataFrame) -> pl.DataFrame:
    """A flight that comes again with an earlier start is a correction, and takes its place."""
    came_later = pl.col("ingest_id") > pl.col("ingest_id_other")
    wrong = _overlapping(flights).filter(came_later, _OTHER_START < _END)
    wrong = wrong.select("campaign_id", start_day=_OTHER_START)
    return flights.join(wrong, on=FLIGHT, how="anti", maintain_order="left")


def _giving_way(flights: pl.DataFrame) -> pl.DataFrame:
    """Days that two flights share are the later one's, whole. The earlier ends before them."""
    pairs = _overlapping(flights)
    taken = pairs.filter(_OTHER_END >= _END).group_by(FLIGHT).agg(until=_OTHER_START.min())
    taking = pairs.group_by("campaign_id", start_day=_OTHER_START).agg(
        flight_overlaps=(_OTHER_START < _END).any()
    )
    for more in (taken, taking):
        flights = flights.join(more, on=FLIGHT, how="left", maintain_order="left")
    until, overlaps = pl.col("until"), pl.col("flight_overlaps")
    return flights.with_columns(
        overlaps.fill_null(False),
        start_time=pl.when(overlaps.is_null()).then("start_time"),
        end_day=pl.coalesce(until - pl.duration(days=1), _END),
        end_time=pl.when(until.is_null()).then("end_time"),
    ).drop("until")
