"""What came into the lake, and what was turned away."""

from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

import duckdb

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.lake.views import auctions_by_day
from sorl_data.records.details import CheckRecord
from sorl_data.records.nights import Night
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

_DAYS_SHOWN = 35
_NOT_TAKEN = ("refused", "skipped", "waiting")


def intake(
    workspace: Workspace, after: str | None, until: str | None, last_day: date | None = None
) -> dict[str, Any]:
    """The files taken between two moments, and the size of the latest days.

    A lake that cannot be read gives a `fault`: that is when a report is needed most.
    """
    moments = {"after": after or "-infinity", "until": until or "infinity"}
    try:
        with lake.connect(workspace) as connection:
            impressions = lake.snapshot(workspace, "impressions")
            days = sorted(d for d in impressions.files_by_day if d and d <= (last_day or d))
            volume = auctions_by_day(connection, impressions, days[-_DAYS_SHOWN:])
            for table in ("ingests", "quarantine"):
                lake.create_view(connection, lake.snapshot(workspace, table))
            return {
                "logged_days": len(days),
                "volume": [{"day": day, "auctions": count} for day, count in volume.items()],
                "arrivals": _rows(connection, "arrivals", moments),
                "quarantined": _rows(connection, "quarantined", moments),
                "unmatched_events": asdict(lake.unmatched_events(workspace)),
                "fault": None,
            }
    except (SorlError, duckdb.Error) as error:
        empty: dict[str, Any] = {name: [] for name in ("volume", "arrivals", "quarantined")}
        return {
            "logged_days": None,
            "unmatched_events": None,
            **empty,
            "fault": f"{error} Run `sorl doctor`.",
        }


def intake_start(earlier: list[Night]) -> str | None:
    """What a failed run took in belongs to the run that makes up for it."""
    return next((n.finished_at for n in reversed(earlier) if n.verdict != "failed"), None)


def files_not_taken(night: Night) -> list[dict[str, Any]]:
    return [
        {"file": Path(each["file"]).name, "status": each["status"], "message": each["message"]}
        for each in night.details.get("ingests") or []
        if each["status"] in _NOT_TAKEN
    ]


def own_faults(night: Night) -> list[CheckRecord]:
    """The failed checks of the night's own day. An earlier day's raised their alarm back then."""
    checks = night.details.get("health") or []
    return [check for check in checks if not check["passed"] and check["day"] == night.day]


def _rows(
    connection: duckdb.DuckDBPyConnection, name: str, bound: dict[str, str]
) -> list[dict[str, Any]]:
    return list(
        connection.sql(sql_text(f"report/{name}"), params=bound).to_arrow_table().to_pylist()
    )
