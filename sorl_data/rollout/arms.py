"""Reads a canary's trial out of the logs."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date

import polars as pl

from sorl_data import lake, serving
from sorl_data.datasets.catalog import without
from sorl_data.registry.catalog import day_of
from sorl_data.registry.history import Canary
from sorl_data.rollout.limits import with_cost_limits
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

# These three are chosen by hand.
_BASELINE_DAYS = 7
# Serving switches during a day, and a replica may lag.
_MIN_ADHERENCE = 0.9
# A day logged only in part would favour whichever policy spends earlier.
_CLOSING_HOUR = 22


@dataclass(frozen=True)
class Arms:
    baseline: pl.DataFrame
    """Healthy campaign-days from before the canary was built."""
    live: pl.DataFrame
    """Those of the healthy, full days on which both policies served, with `in_canary`."""
    with_left_out: pl.DataFrame
    """The same with the campaigns that failed their own check, which may be the canary's doing."""
    broken: pl.DataFrame
    """The same for the days that failed a health check, which may be the canary's doing."""
    logged_days: int
    """Since the trial began, whether or not they count."""


def read_arms(
    workspace: Workspace,
    canary: Canary,
    is_champion: Callable[[str], bool],
    through: date | None,
    broken: Set[date],
    left_out: Mapping[date, Sequence[str]],
) -> Arms:
    """`is_champion` tells the other arm's tags, and `left_out` each day's unhealthy campaigns."""
    impressions = lake.snapshot(workspace, "impressions")
    usable = impressions.files_by_day.keys() - workspace.settings.health.skip_days
    days = sorted(day for day in usable if day and day <= (through or day))
    built = day_of(canary.policy_id)
    before = [day for day in days if day <= built and day not in broken][-_BASELINE_DAYS:]
    since = [day for day in days if day > canary.after_day]
    with lake.connect(workspace) as connection:
        for snapshot in (impressions, lake.snapshot(workspace, "campaigns")):
            lake.create_view(connection, snapshot, days=before + since)
        seen = connection.sql(sql_text("rollout/tags")).pl()["tag"]
        tags = {"canary": canary.policy_id, "champions": [tag for tag in seen if is_champion(tag)]}
        rows = connection.sql(sql_text("rollout/campaign_days"), params=tags).pl()
    rows = with_cost_limits(workspace, impressions, rows, before)
    baseline = without(rows.filter(pl.col("day") <= built), left_out)
    live = _assigned(rows.filter(pl.col("day") > canary.after_day), canary)
    is_broken = pl.col("day").is_in(sorted(broken))
    live = _full_days(live, is_broken)
    healthy = live.filter(~is_broken)
    return Arms(baseline, without(healthy, left_out), healthy, live.filter(is_broken), len(since))


def _assigned(rows: pl.DataFrame, canary: Canary) -> pl.DataFrame:
    """Adds `in_canary`, from the hash and not the tags, so that a policy cannot choose its arm."""
    tagged = pl.col("canary_auctions") + pl.col("champion_auctions")
    # A bid too low to reach any auction leaves no tag.
    silenced = pl.col("all_auctions").sum().over("campaign_id") == 0
    ours = rows.filter((tagged.sum().over("campaign_id") > 0) | silenced)
    chosen = [
        campaign
        for campaign in ours["campaign_id"].unique()
        if serving.in_canary(campaign, canary.policy_id, canary.share)
    ]
    return ours.with_columns(in_canary=pl.col("campaign_id").is_in(chosen))


def _full_days(rows: pl.DataFrame, is_broken: pl.Expr) -> pl.DataFrame:
    day, canary, champion = pl.col("day"), pl.col("canary_auctions"), pl.col("champion_auctions")

    def adheres(arm: pl.Expr, own: pl.Expr) -> pl.Expr:
        right, either = (count.filter(arm).sum().over(day) for count in (own, canary + champion))
        return (right > 0) & (right >= _MIN_ADHERENCE * either)

    closed = pl.col("last_hour").max().over(day) >= _CLOSING_HOUR
    ended = closed | ((day < day.max()) & ~is_broken)
    in_canary = pl.col("in_canary")
    silent = in_canary.any().over(day) & (
        pl.col("all_auctions").filter(in_canary).sum().over(day) == 0
    )
    return rows.filter(ended, adheres(in_canary, canary) | silent, adheres(~in_canary, champion))
