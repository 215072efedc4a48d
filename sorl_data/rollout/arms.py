"""Divides the audit's rows between a canary, its controls and the days before its trial."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date

import polars as pl

from sorl_data import serving
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog, without
from sorl_data.registry.history import Canary, Standing
from sorl_data.rollout.audit.days import BASELINE_DAYS
from sorl_data.rollout.audit.table import IS_SILENT, Cause
from sorl_data.workspace import Workspace


@dataclass(frozen=True)
class Arms:
    baseline: pl.DataFrame
    """Healthy campaign-days from before the trial."""
    live: pl.DataFrame
    """Those of the healthy days on which the canary bid, with `in_canary`."""
    with_left_out: pl.DataFrame
    """The same with the campaigns that failed their own check, which may be the canary's doing."""
    broken: pl.DataFrame
    """The same for the days that failed a health check, which may be the canary's doing."""
    logged_days: int
    """Since the trial began, whether or not they count."""
    has_bid: bool


def divide(
    rows: pl.DataFrame,
    standing: Standing,
    canary: Canary,
    is_control: Callable[[str], bool],
    broken: Set[date],
    left_out: Mapping[date, Sequence[str]],
) -> Arms:
    """`is_control` tells the other arm's tags, and `left_out` each day's unhealthy campaigns."""
    tag, day, campaign = pl.col("policy_id"), pl.col("day"), pl.col("campaign_id")
    is_broken, tags = day.is_in(sorted(broken)), rows["policy_id"].drop_nulls().unique()
    of_controls = tag.is_in([each for each in tags if is_control(each)])
    since = rows.filter(day > canary.after_day)
    # An outage favours whichever bidder had spent more before it.
    rows = rows.filter(~pl.col("in_outage"))

    before = without(rows.filter(day <= canary.after_day, ~is_broken, ~IS_SILENT), left_out)
    withdrawn = [each for each in tags if standing.statuses.get(each) == "rolled_back"]
    baseline = before.filter(of_controls)
    if baseline["day"].n_unique() < 2:
        baseline = before.filter(~tag.is_in([*withdrawn, canary.policy_id]))
    baseline = baseline.filter(day.rank("dense", descending=True) <= BASELINE_DAYS)

    names = since["campaign_id"].unique()
    chosen = campaign.is_in(
        [c for c in names if serving.in_canary(c, canary.policy_id, canary.share)]
    )
    # A bid too low to reach any auction leaves no tag, so the hash says whose campaign it was.
    was_running = campaign.is_in(before.filter(day == day.max())["campaign_id"].to_list())
    tagged = pl.when(chosen).then(tag == canary.policy_id).otherwise(of_controls)
    live = rows.filter(day > canary.after_day, tagged.fill_null(False) | (IS_SILENT & was_running))
    live = _without_pauses(live.with_columns(in_canary=chosen)).filter(
        pl.col("in_canary").any().over("day")
    )
    healthy = live.filter(~is_broken)
    return Arms(
        *(baseline, without(healthy, left_out), healthy, live.filter(is_broken)),
        logged_days=since["day"].n_unique(),
        has_bid=not live.is_empty() or canary.policy_id in since["policy_id"],
    )


def _without_pauses(live: pl.DataFrame) -> pl.DataFrame:
    """One campaign that stops once, or is silent, may have been paused by its advertiser.

    It is the bidder's doing if most of an arm does so, or a campaign stops day after day.
    """
    stopped = pl.col("cause").eq_missing(Cause.STOPPED)
    absent, arm = stopped | IS_SILENT, ["day", "in_canary"]
    is_general = (absent.sum().over(arm) > 1) & (absent.mean().over(arm) > 0.5)
    return live.filter(~absent | is_general | (stopped & (stopped.sum().over("campaign_id") > 1)))


def with_conversions(workspace: Workspace, rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `conversions` and `revenue` as they stand now, which the audit does not keep."""
    if rows.is_empty():
        return rows
    key, logged = ["day", "campaign_id"], read_catalog(build(workspace, set(rows["day"])))
    return rows.join(logged.select(*key, "conversions", "revenue"), on=key, how="left")
