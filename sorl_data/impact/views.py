"""The views that turn the lake's tables into journeys and exposure states."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

import duckdb

from sorl_data import lake
from sorl_data.bidding.impact_parameters import VALUE
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

VIEWS = {
    "impression_rounds": "impact/from_impressions",
    "impression_journeys": "impact/impression_journeys",
    "impact_journeys": "impact/source",
    "exposures": "impact/exposures",
}


def source_snapshots(
    workspace: Workspace, through: date | None = None, broken_days: Collection[date] = ()
) -> dict[str, lake.Snapshot]:
    """The tables that the views read, less later days and broken impressions.

    The idle source is empty.
    """
    last, broken = through or date.max, {*broken_days, *workspace.settings.health.skip_days}
    idle = ("journeys", "impressions", "campaigns")
    snapshots = {table: lake.Snapshot(table, None, {}) for table in idle}
    from_impressions = workspace.settings.impact.source == "impressions"
    for table in ("customers", *(idle[1:] if from_impressions else idle[:1])):
        whole = lake.snapshot(workspace, table)
        left_out = broken if table == "impressions" else set()
        files = {
            day: paths
            for day, paths in whole.files_by_day.items()
            if day is None or (day <= last and day not in left_out)
        }
        snapshots[table] = replace(whole, files_by_day=files)
    return snapshots


def create_views(
    connection: duckdb.DuckDBPyConnection, workspace: Workspace, through: date | None = None
) -> None:
    """Adds the impact views to a connection that has `journeys`, `impressions` and `campaigns`."""
    settings = workspace.settings.impact
    source = "journeys" if settings.source == "journeys" else "impression_rounds"
    # A view takes no bound parameters, but it can read variables that were bound.
    connection.execute("SET VARIABLE impact_source = ?", [source])
    connection.execute("SET VARIABLE impact_through = ?::DATE", [through])
    connection.execute(
        "SET VARIABLE impact_round_seconds = ?", [round(settings.round_hours * 3600)]
    )
    context = context_columns(connection, "impressions")
    connection.execute("SET VARIABLE impact_context_columns = ?", [context])
    for name, query in VIEWS.items():
        connection.execute(f"CREATE OR REPLACE VIEW {name} AS {sql_text(query)}")


def context_columns(connection: duckdb.DuckDBPyConnection, view: str) -> list[str]:
    """A view's numeric `x_…` columns and, last, the predicted value that its bids follow."""
    rows = connection.table(view)
    numeric = [
        name for name, kind in zip(rows.columns, rows.types, strict=True) if kind == "DOUBLE"
    ]
    return sorted(name for name in numeric if name.startswith("x_")) + [VALUE] * (VALUE in numeric)
