"""Runs the queries of sql/health over built days."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection

from sorl_data import lake
from sorl_data.datasets.gaps import view_builds
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

Rows = list[dict[str, Any]]

# A day is compared with this many before it, and fails if it differs from most of them.
COMPARED_DAYS = 14
# Mean prices are not compared across a larger change in `loss_reporting` (sql/health/levels.sql).
# Chosen by hand: it is about what halving the reports on losses gives.
MAX_REPORTING_CHANGE = 0.15


@dataclass(frozen=True)
class Measures:
    """A day's rows from each query."""

    pairs: Rows = field(default_factory=list)
    steps: Rows = field(default_factory=list)
    tags: Rows = field(default_factory=list)
    fidelity: Rows = field(default_factory=list)
    wins: Rows = field(default_factory=list)


def measure_days(workspace: Workspace, builds: Mapping[date, Path]) -> dict[date, Measures]:
    settings = workspace.settings
    queries = {
        "pairs": {
            "compared": COMPARED_DAYS,
            "max_reporting_change": MAX_REPORTING_CHANGE,
        },
        "steps": {"steps": settings.steps_per_day},
        "tags": {},
        "fidelity": {},
        "wins": {"steps": settings.steps_per_day},
    }
    by_day: dict[date, Measures] = defaultdict(Measures)
    with _connect(workspace, builds) as connection:
        _view_notices(workspace, connection, builds)
        for name, parameters in queries.items():
            rows = connection.sql(sql_text(f"health/{name}"), params=parameters)
            for row in rows.to_arrow_table().to_pylist():
                getattr(by_day[row["day"]], name).append(row)
    return dict(sorted(by_day.items()))


def measure_campaigns(workspace: Workspace, builds: Mapping[date, Path]) -> pl.DataFrame:
    """The rows of sql/health/levels.sql, oldest first."""
    with _connect(workspace, builds) as connection:
        return pl.DataFrame(connection.sql("FROM levels ORDER BY day, campaign_id").pl())


def _view_notices(
    workspace: Workspace, connection: DuckDBPyConnection, days: Collection[date]
) -> None:
    """Makes the views `decisions` and `loss_notices`. Delta's log has each day's count of those."""
    lake.create_view(connection, lake.snapshot(workspace, "decisions"), days)
    losses = lake.snapshot(workspace, "losses")
    counts = [sum(losses.rows[path] for path in losses.files_by_day.get(day, ())) for day in days]
    notices = pl.DataFrame({"day": list(days), "notices": counts})
    connection.register("loss_notices", notices.to_arrow())


@contextmanager
def _connect(workspace: Workspace, builds: Mapping[date, Path]) -> Iterator[DuckDBPyConnection]:
    with lake.connect(workspace) as connection:
        view_builds(connection, builds)
        connection.execute(sql_text("health/levels"))
        yield connection
