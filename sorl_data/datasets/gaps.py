"""Finds the stretches of a day whose logs are missing, by comparing it with the other days."""

import glob
from collections.abc import Mapping
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb

from sorl_data import lake
from sorl_data.datasets.stored import table_files
from sorl_data.storage.cache import fetch
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

Steps = list[dict[str, Any]]
"""One day's rows from sql/health/steps.sql."""

# These three were chosen by hand. Chance alone can empty steps that expect fewer auctions.
_MIN_AUCTIONS_IN_GAP = 30
_STRAGGLERS = 0.03
# A bid too low for the final stage logs nothing; a pacer corrects it within this share of a day.
_LOW_BID_SILENCE = 0.1


def view_builds(connection: duckdb.DuckDBPyConnection, builds: Mapping[date, Path]) -> None:
    """Makes the views that the queries of sql/health read."""
    for table in ("episodes", "transitions"):
        paths = fetch(path for folder in builds.values() for path in table_files(folder, table))
        files = [glob.escape(str(path)) for path in paths]
        connection.read_parquet(files, hive_partitioning=False).create_view(f"built_{table}")
    connection.execute(sql_text("health/episodes"))


def incomplete_days(workspace: Workspace, builds: Mapping[date, Path]) -> set[date]:
    """The days that lack part of their logs, unless sorl.toml accepts them."""
    settings = workspace.settings
    with lake.connect(workspace) as connection:
        view_builds(connection, builds)
        query = connection.sql(sql_text("health/steps"), params={"steps": settings.steps_per_day})
        rows = query.to_arrow_table().to_pylist()
    return {
        day
        for day, steps in groupby(rows, lambda row: row["day"])
        if lacks_logs(list(steps), settings.health.max_missing)
    } - set(settings.health.accept_days)


def find_gaps(steps: Steps) -> list[Steps]:
    """The runs of steps with next to no logs, where there usually are some."""
    runs = groupby(steps, lambda step: step["auctions"] <= _STRAGGLERS * step["due"])
    silent = [list(run) for is_silent, run in runs if is_silent]
    return [run for run in silent if auctions_due(run) >= _MIN_AUCTIONS_IN_GAP]


def lacks_logs(steps: Steps, max_missing: float) -> bool:
    """Whether the day's gaps are too large, and too long, to be let pass."""
    length = sum(step["due"] > 0 for gap in find_gaps(steps) for step in gap) / len(steps)
    return length > _LOW_BID_SILENCE and missing_share(steps) > max_missing


def missing_share(steps: Steps) -> float:
    """The share of a usual day's auctions that were due in the gaps."""
    return sum(map(auctions_due, find_gaps(steps))) / float(sum(step["usual"] for step in steps))


def auctions_due(steps: Steps) -> float:
    return float(sum(step["due"] for step in steps))
