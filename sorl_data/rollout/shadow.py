"""Compares a shadow's recorded decisions with what the incumbent bid.

Nobody acts on those decisions, so they show how a policy reads live traffic, and not what it would
have won. The replay estimates that.
"""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import cast

from sorl_data import lake
from sorl_data.datasets.gaps import view_builds
from sorl_data.records.details import ShadowRecord
from sorl_data.registry import Registry
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

_DAYS_COMPARED = 7


def compare_shadow(workspace: Workspace, builds: Mapping[date, Path]) -> ShadowRecord | None:
    """Sums up the last week of `builds`. None unless a policy is in shadow."""
    registry = Registry(workspace)
    if (shadow := registry.shadow()) is None:
        return None
    shadows = [e["policy_id"] for e in registry.history() if e["event"] == "shadow_started"]
    days = sorted(builds)[-_DAYS_COMPARED:]
    with lake.connect(workspace) as connection:
        lake.create_view(connection, lake.snapshot(workspace, "decisions"), days=days)
        view_builds(connection, {day: builds[day] for day in days})
        ids = {"shadows": shadows, "ours": list(registry.standing().statuses)}
        found = connection.sql(sql_text("rollout/shadow"), params=ids).pl().row(0, named=True)
    finding = "no decision of its has been ingested for a day that your own bidder bid on"
    if found["decisions"]:
        finding = (
            f"in {found['decisions']:,} steps of {found['campaigns']:,} campaigns, its multiplier "
            f"was {found['median']:.2f} times your own bidder's, and between {found['p10']:.2f} "
            f"and {found['p90']:.2f} times in four steps of five"
        )
    return cast(
        ShadowRecord, found | {"policy_id": found["policy_id"] or shadow, "finding": finding}
    )
