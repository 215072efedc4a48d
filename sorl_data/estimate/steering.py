"""Gives profiles the steering of each flight with a target, from how the flight has gone so far."""

from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np
import polars as pl

from sorl_data import lake
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.terms import TARGETS, Terms
from sorl_data.datasets.flights import flights_on, money_left
from sorl_data.datasets.own_days import OwnDays
from sorl_data.estimate.conversions.rates import learn_rates
from sorl_data.estimate.conversions.steering import Account, steer
from sorl_data.estimate.targets import conversion_counts, terms_of
from sorl_data.support.arrays import Flags, Floats
from sorl_data.workspace import Workspace

_EPISODE = ["day", "campaign_id"]
# Chosen by hand: nights may fail over a weekend, but a policy that is older than that has missed
# too many conversions to steer by.
_MAX_STEERED_DAYS = 3


def with_steering(
    workspace: Workspace, catalog: pl.DataFrame, campaigns: Sequence[str], profiles: Profiles
) -> Profiles:
    """`profiles`, whose first rows are those of `campaigns`, for the days after the catalog's."""
    day: date = max(catalog["day"])
    tomorrow = day + timedelta(1)
    flights = flights_on(lake.snapshot(workspace, "flights"), tomorrow)
    if flights.is_empty():
        return profiles
    rows = pl.DataFrame({"campaign_id": campaigns}).with_row_index("row")
    flights = (
        flights.join(rows, on="campaign_id")
        .with_columns(pl.col(TARGETS).fill_null(0))
        .filter(pl.col("start_day") <= day, pl.max_horizontal(TARGETS) > 0)
    )
    if flights.is_empty():
        return profiles
    impressions = lake.snapshot(workspace, "impressions")
    flights = flights.with_columns(money_left(workspace, impressions, flights, tomorrow))
    logged = _logged_days(workspace, impressions, catalog, min(flights["start_day"]))
    flights = _with_totals(flights, logged, day)
    row = flights["row"].to_numpy()
    plain, steered = _limits(flights, profiles.take(row))
    last = flights["end_day"].clip(upper_bound=day + timedelta(_MAX_STEERED_DAYS))
    found = {
        "steering": steered / plain,
        "steered_limit": plain,
        "steered_from": pl.Series([tomorrow]).to_physical().to_numpy(),
        "steered_until": last.to_physical().to_numpy(),
    }
    columns = {name: getattr(profiles, name).copy() for name in found}
    for name, column in columns.items():
        column[row] = found[name]
    return profiles._replace(**columns)


def _logged_days(
    workspace: Workspace, impressions: lake.Snapshot, catalog: pl.DataFrame, first: date
) -> pl.DataFrame:
    """What the catalog's campaign-days spent and won, and the lake's from `first` until those."""
    oldest = min(catalog["day"])
    own = OwnDays.of(workspace, impressions)
    usable = set(own.logged()) - set(workspace.settings.health.skip_days)
    older = sorted(day for day in usable if first <= day < oldest)

    def with_older(recent: pl.DataFrame, query: str) -> pl.DataFrame:
        days = (own.summary(day, query) for day in older)
        parts = [recent, *(each.select(recent.columns) for each in days)]
        return pl.concat(parts, how="vertical_relaxed")

    counts = with_older(conversion_counts(catalog), "conversion_counts")
    value = counts.group_by(_EPISODE).agg(pl.col("value").sum())
    rates = learn_rates(counts, through=max(catalog["day"]))
    known = rates.campaigns.select("campaign_id", "tracked", "has_revenue")
    outcomes = rates.days.join(value, on=_EPISODE).join(known, on="campaign_id")
    spend = with_older(catalog.select(*_EPISODE, "spend"), "day_spend")
    return spend.join(outcomes, on=_EPISODE).sort(_EPISODE)


def _with_totals(flights: pl.DataFrame, logged: pl.DataFrame, day: date) -> pl.DataFrame:
    totals = (
        logged.join(
            flights.select("campaign_id", "start_day"), "campaign_id", maintain_order="left"
        )
        .filter(pl.col("day") >= pl.col("start_day"), pl.col("spend") > 0)
        .group_by("campaign_id", "tracked", "has_revenue")
        .agg(pl.col("spend", "value", "final_conversions", "final_revenue").sum(), days=pl.len())
    )
    days_left = (pl.col("end_day") - day).dt.total_days()
    left = pl.min_horizontal("money_left", pl.col("daily_cap") * days_left)
    return flights.join(totals, on="campaign_id").with_columns(
        days_ahead=days_left / pl.col("days"), money_left=left.clip(lower_bound=0)
    )


def _limits(flights: pl.DataFrame, profiles: Profiles) -> tuple[Floats, Floats]:
    """What a unit of value may cost, without steering and with it. The tighter target holds."""
    column = {series.name: series.to_numpy() for series in flights}
    terms = terms_of(flights)
    cpa, roas = terms.cpa_target, terms.roas_target
    shared = {name: column[name] for name in ("spend", "value", "days_ahead", "money_left")}

    def steered(alone: Terms, justified: Floats, is_real: Flags) -> Floats:
        limit = alone.max_cost_per_value(profiles)
        factor = steer(Account(justified=justified, limit=limit, **shared))
        # A surplus that is only predicted is no reason to pay more than the target.
        factor = np.where(is_real, factor, np.minimum(factor, 1))
        return np.where(limit > 0, factor * limit, np.inf)

    paid_for = column["final_conversions"] * cpa
    roas_alone = Terms(terms.budget, roas_target=roas, conversion_value=terms.conversion_value)
    # Until it logs revenue, a campaign is taken to earn what its limit assumes.
    assumed = column["value"] * roas_alone.max_cost_per_value(profiles)
    earned = column["final_revenue"] / np.where(roas > 0, roas, 1)
    earned = np.where(column["has_revenue"], earned, assumed)
    by_cpa = steered(Terms(terms.budget, cpa_target=cpa), paid_for, column["tracked"])
    by_roas = steered(roas_alone, earned, column["has_revenue"])
    # Any other target has no account to steer by, and holds each day as it is.
    others = terms._replace(cpa_target=0 * cpa, roas_target=0 * roas).max_cost_per_value(profiles)
    limits = by_cpa, by_roas, np.where(others > 0, others, np.inf)
    return terms.max_cost_per_value(profiles), np.min(limits, axis=0)
