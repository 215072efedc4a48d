"""The SQL tables that are estimated, not logged: conversion rates, outcomes, earnings and more.

Each takes some work, so it has rows only if the query may read it.
"""

import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

from sorl_data.datasets.catalog import read_catalog
from sorl_data.datasets.optimum import Optimum
from sorl_data.estimate.conversions.latest import latest_rates
from sorl_data.estimate.conversions.rates import MIN_COMPLETENESS, Rates
from sorl_data.estimate.prices.summary import WIN_RATES, win_rates
from sorl_data.estimate.targets import with_real_targets
from sorl_data.records.nights import read_nights
from sorl_data.records.outcomes import latest_prices, read_outcomes
from sorl_data.registry import Registry
from sorl_data.replay.hindsight import outdated_optimum, with_optima
from sorl_data.replay.marginal import MARGINAL_COSTS, marginal_costs
from sorl_data.rollout.audit.earnings import EARNINGS, earnings
from sorl_data.rollout.audit.flights import FLIGHT_STATUS, flight_status
from sorl_data.rollout.audit.table import AUDIT, read_audits
from sorl_data.workspace import Workspace

_NEEDS_RATES = (
    "conversion_rates|conversion_days|performance(_by)?|by_campaign|by_day|by_policy|earnings"
)
_RETARGETED = {"day": pl.Date(), "campaign_id": pl.String()} | dict.fromkeys(
    ("max_cost_per_value", *Optimum._fields), pl.Float64()
)
_STEERING = pl.Schema(
    {
        "policy_id": pl.String,
        "campaign_id": pl.String,
        "first_day": pl.Date,
        "last_day": pl.Date,
        "factor": pl.Float64,
        "max_cost_per_value": pl.Float64,
    }
)
_NO_OUTCOMES = {"day": pl.Date(), "policy_id": pl.String(), "campaign_id": pl.String()}


def create_estimated_tables(
    connection: duckdb.DuckDBPyConnection,
    workspace: Workspace,
    builds: Mapping[date, Path],
    sql: str | None,
) -> None:
    """Creates them for the query `sql` or, with None, for any."""

    def named(tables: str) -> bool:
        return sql is None or bool(re.search(rf"\b({tables})\b", sql, re.IGNORECASE))

    rates = latest_rates(workspace) if named(_NEEDS_RATES) else Rates()
    tables = {
        "conversion_rates": rates.campaigns,
        "conversion_days": rates.days,
        "retargeted": _retargeted(workspace, builds if named("episodes") else {}),
        "steering": _steering(workspace) if named("steering") else _STEERING.to_frame(),
        "outcomes": _outcomes(workspace) if named("outcomes") else pl.DataFrame(None, _NO_OUTCOMES),
        "win_rates": _win_rates(workspace) if named("win_rates") else WIN_RATES.to_frame(),
        "audited": read_audits(workspace) if named("delivery") else AUDIT.to_frame(),
        "earnings": _earnings(workspace, rates) if named("earnings") else EARNINGS.to_frame(),
        "flight_status": flight_status(workspace)
        if named("flight_status")
        else FLIGHT_STATUS.to_frame(),
        "marginal_costs": marginal_costs(workspace)
        if named("marginal_costs")
        else MARGINAL_COSTS.to_frame(),
    }
    for name, table in tables.items():
        connection.from_arrow(table.to_arrow()).create_view(name)
    connection.execute("SET VARIABLE min_completeness = $1", [MIN_COMPLETENESS])


def _retargeted(workspace: Workspace, builds: Mapping[date, Path]) -> pl.DataFrame:
    """The latest days' episodes whose targets, and so whose optima, depend on the rates."""
    latest = dict(sorted(builds.items())[-workspace.settings.learn.history_days :])
    if not latest:
        return pl.DataFrame(schema=_RETARGETED)
    changed = with_real_targets(read_catalog(latest)).filter(outdated_optimum(None))
    found = with_optima(changed, workspace.settings.steps_per_day)
    return found.select(list(_RETARGETED))


def _earnings(workspace: Workspace, rates: Rates) -> pl.DataFrame:
    ours, confidence = Registry(workspace).standing().served, workspace.settings.gate.confidence
    return earnings(read_audits(workspace), ours, rates.campaigns, confidence)[1]


def _steering(workspace: Workspace) -> pl.DataFrame:
    """Read from the champion, so it is what serving does even if the logs have moved on."""
    registry = Registry(workspace)
    if (champion := registry.champion()) is None:
        return _STEERING.to_frame()
    model = registry.policy(champion).model
    steered = np.flatnonzero(model.profiles.steered_limit > 0)
    own = model.profiles.take(steered)
    columns = {
        "policy_id": [champion] * len(steered),
        "campaign_id": [model.campaigns[row] for row in steered],
        "first_day": own.steered_from.astype(int),
        "last_day": own.steered_until.astype(int),
        "factor": own.steering,
        "max_cost_per_value": own.steering * own.steered_limit,
    }
    return pl.DataFrame(columns).cast(_STEERING)


def _outcomes(workspace: Workspace) -> pl.DataFrame:
    """Those of the last night that has any."""
    for night in reversed(read_nights(workspace)):
        if (table := read_outcomes(workspace, night)) is not None:
            return table.select(pl.lit(date.fromisoformat(night.day)).alias("day"), pl.all())
    return pl.DataFrame(schema=_NO_OUTCOMES)


def _win_rates(workspace: Workspace) -> pl.DataFrame:
    """From the last night's price model."""
    prices = latest_prices(workspace)
    return win_rates(prices) if prices else WIN_RATES.to_frame()
