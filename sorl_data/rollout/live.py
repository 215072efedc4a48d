"""The night's look at what happened live: the audit, its alerts, and what has been earned."""

import logging
from collections.abc import Mapping, Sequence
from datetime import date

import polars as pl

from sorl_data.estimate.conversions.latest import latest_rates
from sorl_data.records.details import AuditRecord
from sorl_data.registry import Registry
from sorl_data.rollout.audit.alerts import summarise
from sorl_data.rollout.audit.days import audit, mark_health
from sorl_data.rollout.audit.earnings import earnings
from sorl_data.rollout.audit.flights import flight_alerts, flight_status
from sorl_data.rollout.audit.table import IS_SILENT, read_audits
from sorl_data.rollout.withdrawal import review_champion
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_FLIGHTS_NAMED = 5


def look_at_live_days(
    workspace: Workspace,
    day: date,
    healthy: Mapping[date, bool],
    left_out: Mapping[date, Sequence[str]],
) -> AuditRecord | None:
    """Audits the days to `day`, and withdraws a harmful champion. None unless we bid that day."""
    rows = mark_health(workspace, audit(workspace, day), healthy, left_out)
    standing = Registry(workspace).standing()
    served = standing.served
    # A campaign without a log is taken to be whoever's it was before.
    tag = pl.when(IS_SILENT).then(pl.col("policy_id").forward_fill().over("campaign_id"))
    ours = rows.filter(pl.coalesce(tag, "policy_id").is_in(list(served)), day=day)
    if ours.is_empty():
        return None
    live = summarise(ours)
    logger.info(live["finding"])
    withdrawal = review_champion(workspace, rows, day)
    flights = flight_status(workspace, day)
    if standing.champion is None:
        flights = flights.join(ours, on="campaign_id", how="semi")
    late = flight_alerts(flights, day)
    if rest := late[_FLIGHTS_NAMED:]:
        late[_FLIGHTS_NAMED:] = [
            f"{len(rest):,} more flights are off track: see flight_status in SQL."
        ]
    so_far = read_audits(workspace).filter(pl.col("day") <= day)
    rates, confidence = latest_rates(workspace, day).campaigns, workspace.settings.gate.confidence
    return AuditRecord(
        live=live,
        earnings=earnings(so_far, served, rates, confidence)[0],
        withdrawal=withdrawal,
        alerts=[*([f"{withdrawal}."] if withdrawal else []), *live["alerts"], *late],
    )
