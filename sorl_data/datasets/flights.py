"""Gives the logged days of a flight their terms, from what the flight had spent before each."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data import lake
from sorl_data.bidding.flights import plan_budget
from sorl_data.bidding.terms import Terms
from sorl_data.errors import SorlError
from sorl_data.storage.cache import fetch, fetched
from sorl_data.storage.frames import write_frame
from sorl_data.support.arrays import Floats
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

PLANNED = {
    "campaign_id": pl.String(),
    **dict.fromkeys(Terms._fields, pl.Float64()),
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
    snapshots: Mapping[str, lake.Snapshot],
    day: date,
    replayed: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """The terms of each campaign that is in a flight on `day`, with the columns of `PLANNED`.

    `replayed` has a `spend` by `day` and `campaign_id` that counts in place of the logged one.
    A day without any logs is taken to have spent an even share of the flight's budget.
    """
    running, impressions = flights_on(snapshots["flights"], day), snapshots["impressions"]
    if running.is_empty():
        return pl.DataFrame(schema=PLANNED)
    first = min(day - timedelta(_PATTERN_DAYS), *running["start_day"])
    logged, past = _spend_by_day(workspace, impressions, first, day)
    recent = past.filter(pl.col("day") >= day - timedelta(_PATTERN_DAYS))
    if replayed is not None:
        past = past.update(replayed, on=["day", "campaign_id"], how="full")
    running = _with_money_left(running, past, logged, day)
    budget = plan_budget(
        running["money_left"].to_numpy(),
        np.full(len(running), day.weekday()),
        (running["end_day"] - day).dt.total_days().to_numpy() + 1,
        _weekly_spend(recent, running["campaign_id"]),
        running["daily_cap"].fill_null(np.inf).to_numpy(),
    )
    planned = running.with_columns(budget=pl.Series(budget).round_sig_figs(_DIGITS))
    return planned.select(list(PLANNED)).sort("campaign_id")


def money_left(
    workspace: Workspace, impressions: lake.Snapshot, running: pl.DataFrame, day: date
) -> pl.Series:
    """What each of the `running` flights has left on the morning of `day`, as `plan_day` has it."""
    logged, past = _spend_by_day(workspace, impressions, min(running["start_day"]), day)
    return _with_money_left(running, past, logged, day)["money_left"]


def flights_on(flights: lake.Snapshot, day: date) -> pl.DataFrame:
    """The rows of `flights` that count on `day`. If there are none, it may have no columns."""
    if not (files := flights.files_by_day.get(None)):
        return pl.DataFrame()
    return _flights(*files).filter(pl.col("start_day") <= day, pl.col("end_day") >= day)


def flights_begun(flights: lake.Snapshot, day: date) -> pl.DataFrame:
    """Each flight that has begun by `day`, with its terms then. It may have no columns."""
    if not (files := flights.files_by_day.get(None)):
        return pl.DataFrame()
    return _flights(*files).filter(pl.col("start_day") <= day)


def summary_of_day(
    workspace: Workspace, impressions: lake.Snapshot, day: date, name: str
) -> pl.DataFrame:
    """A query of sql/build on one day. It is kept on disk, since a flight needs all its days."""
    query, path = sql_text(f"build/{name}"), workspace.day_spend / f"{day}-{name}.parquet"
    digest = hashlib.sha256(repr([query, impressions.inputs(day)]).encode()).hexdigest()
    with suppress(FileNotFoundError, pl.exceptions.PolarsError):
        stored = pl.read_parquet(fetched(path), glob=False)
        if stored["inputs"].first() == digest:
            return stored.drop("inputs")
    with lake.connect(workspace) as connection:
        lake.create_view(connection, impressions, days=[day])
        summary: pl.DataFrame = connection.sql(query).pl()
    write_frame(path, summary.with_columns(inputs=pl.lit(digest)))
    return summary


def _spend_by_day(
    workspace: Workspace, impressions: lake.Snapshot, first: date, end: date
) -> tuple[list[date], pl.DataFrame]:
    """The logged days from `first` until before `end`, and each campaign's spend on them."""
    logged = sorted(each for each in impressions.files_by_day if each and first <= each < end)
    spends = (summary_of_day(workspace, impressions, each, "day_spend") for each in logged)
    return logged, pl.concat([pl.DataFrame(schema=_SPEND), *spends])


@lru_cache(maxsize=1)
def _flights(*files: Path) -> pl.DataFrame:
    """The flights that count. A file of the lake never changes, so its name stands for it."""
    try:
        parts = [pl.read_parquet(file, glob=False) for file in fetch(files)]
        # A file from before a term existed has no column for it.
        terms = pl.DataFrame(schema=dict.fromkeys(Terms._fields, pl.Float64))
        rows = pl.concat([*parts, terms], how="diagonal")
    except (OSError, pl.exceptions.PolarsError) as error:
        raise SorlError(f"A file of the table flights is damaged: {error}") from None
    delivery = pl.coalesce("revised_by", "ingest_id")
    return _without_overlaps(rows.sort(delivery, "line", descending=True))


def _without_overlaps(latest_first: pl.DataFrame) -> pl.DataFrame:
    """Of two flights that share a day, the one delivered last counts: it may be a correction."""
    kept: dict[str, list[tuple[int, date, date]]] = defaultdict(list)
    overlapping = set()
    spans = latest_first.select("campaign_id", "start_day", "end_day").iter_rows()
    for row, (campaign, start, end) in enumerate(spans):
        later = [other for other, first, last in kept[campaign] if first <= end and start <= last]
        if later:
            overlapping.update(later)
        else:
            kept[campaign].append((row, start, end))
    rows = [row for flights in kept.values() for row, _, _ in flights]
    return latest_first[rows].with_columns(
        flight_overlaps=pl.Series([row in overlapping for row in rows], dtype=pl.Boolean)
    )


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
    unseen = (day - start).dt.total_days() - seen
    even_share = pl.col("budget") / ((pl.col("end_day") - start).dt.total_days() + 1)
    assumed = unseen * pl.min_horizontal(even_share, "daily_cap")
    return running.join(spent, on="campaign_id", how="left", maintain_order="left").with_columns(
        money_left=pl.col("budget") - pl.col("spent").fill_null(0) - assumed,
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
