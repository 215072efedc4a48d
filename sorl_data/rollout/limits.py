"""What a unit of predicted value may cost on the campaign-days of a trial."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from sorl_data import lake
from sorl_data.bidding.terms import TARGETS, MeasuredRates
from sorl_data.datasets.flights import flights_on, summary_of_day
from sorl_data.estimate.conversions.rates import learn_rates
from sorl_data.estimate.conversions.steering import HIGHEST_FACTOR
from sorl_data.estimate.targets import cost_limits
from sorl_data.workspace import Workspace

_RATES = MeasuredRates._fields
_FLIGHT_TARGETS = {"day": pl.Date(), "campaign_id": pl.String()} | dict.fromkeys(
    TARGETS, pl.Float64()
)


def with_cost_limits(
    workspace: Workspace, impressions: lake.Snapshot, rows: pl.DataFrame, before: Sequence[date]
) -> pl.DataFrame:
    """`rows` with the `max_cost_per_value` that their own or their flights' targets give, or 0.

    The rates are those of the days `before` the trial, so that neither arm moves its own limit.
    """
    flights = _flight_targets(lake.snapshot(workspace, "flights"), rows["day"].unique().to_list())
    rows = rows.join(flights, on=["day", "campaign_id"], how="left", suffix="_of_flight")
    # Steering may rightly have a flight pay more than its target for some days.
    looser = {"cpa_target": HIGHEST_FACTOR, "roas_target": 1 / HIGHEST_FACTOR}
    rows = rows.with_columns(
        pl.coalesce(name, pl.col(f"{name}_of_flight") * looser.get(name, 1), 0) for name in TARGETS
    )
    if not before or not rows.select(pl.max_horizontal(TARGETS).max()).item():
        return rows.with_columns(max_cost_per_value="cpa_target")
    counts = (summary_of_day(workspace, impressions, day, "conversion_counts") for day in before)
    rates = learn_rates(pl.concat(counts)).campaigns.select("campaign_id", *_RATES)
    rows = rows.join(rates, on="campaign_id", how="left")
    limits = cost_limits(rows.with_columns(pl.col(_RATES).fill_null(1)))
    return rows.with_columns(max_cost_per_value=limits)


def _flight_targets(flights: lake.Snapshot, days: Sequence[date]) -> pl.DataFrame:
    running = ((day, flights_on(flights, day)) for day in days)
    parts = (own.select("campaign_id", *TARGETS, day=day) for day, own in running if len(own))
    return pl.concat([pl.DataFrame(schema=_FLIGHT_TARGETS), *parts], how="diagonal")
