"""Where each flight stands, and whether it will end on its budget and its target."""

from datetime import date, timedelta

import polars as pl

from sorl_data import lake
from sorl_data.datasets.builder import input_snapshots, real_days
from sorl_data.datasets.flights import flights_begun, money_left, plan_day
from sorl_data.datasets.own_days import OwnDays
from sorl_data.estimate.conversions.rates import learn_rates
from sorl_data.support.amounts import amount
from sorl_data.workspace import Workspace

FLIGHT_STATUS = pl.Schema(
    {"campaign_id": pl.String(), "start_day": pl.Date(), "end_day": pl.Date()}
    | dict.fromkeys(("budget", "spend", "projected_spend"), pl.Float64())
    | dict.fromkeys(("cpa", "cpa_target", "roas", "roas_target", "cost_over_target"), pl.Float64())
    | {"outlook": pl.String()}
)
ON_TRACK, UNDER, OVER, DEAR = "on track", "under budget", "over budget", "over target"

# All are chosen by hand. A flight can make up the rest if it has spent this share of its plan on
# one of its last few days, which are more than a weekend.
_KEEPS_UP, _LAST_DAYS, _RECENT_DAYS = 0.9, 3, 7
_MISSED_BUDGET, _PASSED_BUDGET = 0.95, 1.01
# Steering can still bring a flight back to its target until this much of it is spent.
_MISSED_TARGET, _SETTLED = 1.1, 0.3


def flight_status(workspace: Workspace, through: date | None = None) -> pl.DataFrame:
    """A row for each flight that has begun by the end of that day, or of the last one logged."""
    logged = [day for day in real_days(workspace) if day <= (through or day)]
    impressions, last = lake.snapshot(workspace, "impressions"), max(logged, default=date.min)
    if (flights := flights_begun(lake.snapshot(workspace, "flights"), last)).is_empty():
        return FLIGHT_STATUS.to_frame()
    flights = flights.with_columns(through=pl.col("end_day").clip(upper_bound=last))
    flights = pl.concat(
        own.with_columns(
            left=money_left(workspace, impressions, own, own["through"][0] + timedelta(1))
        )
        for own in flights.partition_by("through")
    )
    days = [day for day in logged if day >= min(flights["start_day"])]
    own_days = OwnDays.of(workspace, impressions)
    spends, counts = (
        pl.concat(own_days.summary(day, name) for day in days)
        for name in ("day_spend", "conversion_counts")
    )
    snapshots = input_snapshots(workspace)
    plans = pl.concat(
        plan_day(workspace, snapshots, day).select("campaign_id", day=day, planned="budget")
        for day in days[-_LAST_DAYS:]
    )
    spends = spends.join(plans, on=["day", "campaign_id"], how="full", coalesce=True)
    totals = _totals(flights, spends.with_columns(pl.col("spend").fill_null(0)), counts, last)
    return _with_outlook(flights.join(totals, on=["campaign_id", "start_day"], how="left"))


def flight_alerts(status: pl.DataFrame, day: date) -> list[str]:
    """For the flights that are running on `day`, or have ended on it."""
    running = status.filter(pl.col("end_day") >= day, pl.col("outlook") != ON_TRACK)
    return [
        f"The flight of {flight['campaign_id']} to {flight['end_day']} "
        + (
            f"misses its target, at CPA {amount(flight['cpa'])} and ROAS {amount(flight['roas'])}."
            if flight["outlook"] == DEAR
            else f"will spend {amount(flight['projected_spend'])} of {amount(flight['budget'])}."
        )
        for flight in running.sort("budget", descending=True).iter_rows(named=True)
    ]


def _totals(
    flights: pl.DataFrame, spends: pl.DataFrame, counts: pl.DataFrame, last: date
) -> pl.DataFrame:
    """Conversions are those expected once the late ones are in."""
    key = ["campaign_id", "start_day"]
    days = spends.join(learn_rates(counts).days, on=["day", "campaign_id"], how="left")
    own = flights.select(*key, "end_day").join(days, on="campaign_id")
    own = own.filter(pl.col("day").is_between("start_day", "end_day"))
    spend, conversions = pl.col("spend").sum(), pl.col("final_conversions").sum()
    return own.group_by(key).agg(
        recent_spend=pl.col("spend").filter(pl.col("day") > last - timedelta(_RECENT_DAYS)).sum(),
        delivered=(pl.col("spend") / pl.col("planned")).filter(pl.col("planned") > 0).max(),
        cpa=pl.when(conversions > 0).then(spend / conversions),
        roas=pl.when(spend > 0).then(pl.col("final_revenue").sum() / spend),
        conversions=conversions,
    )


def _with_outlook(flights: pl.DataFrame) -> pl.DataFrame:
    budget, left = pl.col("budget"), pl.col("left").clip(lower_bound=0)
    run, to_run = (
        (pl.col(end) - pl.col(start)).dt.total_days()
        for start, end in (("start_day", "through"), ("through", "end_day"))
    )
    pace = pl.col("recent_spend").fill_null(0) / (run + 1).clip(upper_bound=_RECENT_DAYS)
    keeps_up = pl.col("delivered").fill_null(1) >= _KEEPS_UP
    reach = pl.when(keeps_up).then(left * to_run).otherwise(pace * to_run)
    spend = budget - pl.col("left")
    projected = spend + pl.min_horizontal(left, reach, pl.col("daily_cap") * to_run)
    dearness = pl.max_horizontal(
        pl.col("cpa") / pl.col("cpa_target").replace(0, None),
        pl.col("roas_target").replace(0, None) / pl.col("roas"),
    )
    seen = pl.col("conversions")
    with_luck = seen + 2 * (seen + 1).sqrt()
    is_dear = (spend > _MISSED_TARGET * pl.col("cpa_target").replace(0, None) * with_luck) | (
        pl.col("roas_target")
        > _MISSED_TARGET * pl.col("roas") * with_luck / seen.clip(lower_bound=1)
    )
    outlooks = {
        OVER: projected > _PASSED_BUDGET * budget,
        DEAR: is_dear & (spend > _SETTLED * budget),
        UNDER: projected < _MISSED_BUDGET * budget,
    }
    named = (pl.when(holds).then(pl.lit(name)) for name, holds in outlooks.items())
    found = flights.with_columns(
        spend=spend,
        projected_spend=projected,
        cost_over_target=dearness,
        outlook=pl.coalesce(*named, pl.lit(ON_TRACK)),
    )
    return found.select(list(FLIGHT_STATUS)).cast(FLIGHT_STATUS).sort("campaign_id", "start_day")
