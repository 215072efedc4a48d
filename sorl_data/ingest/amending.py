"""Dates the flights that are delivered again, so that new terms leave the logged days alone."""

from datetime import date, timedelta

import polars as pl

from sorl_data.contracts import contract
from sorl_data.datasets.amendments import FLIGHT, delivered_flights
from sorl_data.datasets.own_days import OwnDays
from sorl_data.lake.transactions import Transaction

_SINCE = pl.col("effective_from")
# Beside a dated row of its flight, an undated one is the first of a whole timeline.
_IS_ALONE = _SINCE.count().over(FLIGHT) == 0
Frames = list[tuple[str, pl.DataFrame]]


def dated_flights(writing: Transaction, frames: Frames) -> tuple[Frames, list[str]]:
    """A delivery's rows with the default of `effective_from`, and what to tell the user of that."""
    if not (flights := [rows for table, rows in frames if table == "flights"]):
        return frames, []
    dated, notes = _dated(writing, pl.concat(flights))
    return [("flights", dated), *(frame for frame in frames if frame[0] != "flights")], notes


def _dated(writing: Transaction, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    stored = delivered_flights(writing.before("flights"))
    if stored.is_empty() or not rows["effective_from"].has_nulls():
        return rows, []
    unlogged = _first_day_not_logged(writing)
    terms = [
        c.name for c in contract("flights").inputs if c.name not in (*FLIGHT, "effective_from")
    ]
    is_past = (pl.max_horizontal("start_day", pl.lit(unlogged)) >= _SINCE).fill_null(True)
    in_force = stored.filter(is_past).unique(FLIGHT, keep="last")
    in_force = in_force.select(*FLIGHT, *terms, "effective_from", is_stored=True)
    both = rows.join(in_force, on=FLIGHT, how="left", suffix="_stored", maintain_order="left")
    differs = pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name}_stored")) for name in terms)
    amends = _SINCE.is_null() & differs & (pl.col("start_day") < unlogged) & pl.col("is_stored")
    amends &= _IS_ALONE
    # A new flight holds from its start. Its date says from when an earlier one must make way.
    spans = stored.select("campaign_id", first="start_day", last="end_day")
    cutting = rows.join(spans, on="campaign_id").filter(
        pl.col("start_day").is_between("first", "last", closed="right")
    )
    cutting = cutting.select(FLIGHT).unique().with_columns(cuts=True)
    both = both.join(cutting, on=FLIGHT, how="left", maintain_order="left")
    since = (
        pl.when(amends)
        .then(unlogged)
        .when(pl.col("is_stored") & _IS_ALONE)
        .then("effective_from_stored")
        .when(pl.col("cuts") & _IS_ALONE & (unlogged > date.min))
        .then(pl.min_horizontal("start_day", pl.lit(unlogged)))
    )
    dated = rows.with_columns(both.select(_SINCE.fill_null(since)))
    return dated, _notes(both.filter(amends)["campaign_id"], unlogged)


def _first_day_not_logged(writing: Transaction) -> date:
    tables = {table: writing.before(table) for table in ("impressions", "campaigns", "flights")}
    logged = OwnDays.at(writing.workspace, tables).logged(whole=True)
    # A row with a wrong clock must not put every amendment off.
    past = [day for day in logged if day <= date.today() + timedelta(1)] or logged
    return past[-1] + timedelta(1) if past else date.min


def _notes(campaigns: pl.Series, since: date) -> list[str]:
    if campaigns.is_empty():
        return []
    others = f" and {len(campaigns) - 1:,} more" * (len(campaigns) > 1)
    return [
        f"The new terms of the flight of {campaigns[0]!r}{others} hold from {since}, the first day "
        "not yet logged. To change earlier days, give effective_from."
    ]
