"""Builds a day's auctions, episodes and transitions, unless its inputs are unchanged.

A day's folder is named after a fingerprint of its inputs. It appears whole and never changes, so
there is no state to keep in step: a day is up to date exactly when its folder exists.
"""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.lake.layout import fingerprint, is_intact
from sorl_data.progress import track
from sorl_data.replay.catalog import located
from sorl_data.replay.flights import plan_day
from sorl_data.replay.optimum import Optimum, with_optima
from sorl_data.resources import sql_text
from sorl_data.storage.files import discard, new_folder, write_json
from sorl_data.storage.locks import build_lock
from sorl_data.workspace import Workspace
from sorl_data.zones import known_zone

INPUT_TABLES = ("impressions", "campaigns", "decisions", "flights")
DERIVED_TABLES = ("auctions", "episodes", "transitions", "conversion_counts")
CHECKSUMS = "checksums.json"
Snapshots = Mapping[str, lake.Snapshot]

_STAGES = ("terms", "paid_wins", "auction_types", "auctions", "steps", "tags", "acted", "episodes")
_QUERIES = {
    "auctions": "stored_auctions",
    "transitions": "transitions",
    "conversion_counts": "conversion_counts",
}
_STAGE1_PROBE = 0.8


def input_snapshots(workspace: Workspace) -> dict[str, lake.Snapshot]:
    return {table: lake.snapshot(workspace, table) for table in INPUT_TABLES}


def lake_days(workspace: Workspace) -> list[date]:
    """The days that have impressions, oldest first."""
    return sorted(day for day in lake.snapshot(workspace, "impressions").files_by_day if day)


def day_folder(workspace: Workspace, snapshots: Snapshots, day: date) -> Path:
    settings = workspace.settings
    inputs = [
        settings.steps_per_day,
        settings.timezone,
        [sql_text(f"build/{name}") for name in (*_STAGES, *_QUERIES.values())],
        [snapshots[table].inputs(day) for table in INPUT_TABLES],
        plan_day(workspace, snapshots, day).rows(),
    ]
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return workspace.derived_days / f"{day}_{digest}"


def build(
    workspace: Workspace, days: Iterable[date] | None = None, snapshots: Snapshots | None = None
) -> dict[date, Path]:
    """Brings `days`, by default all, up to date, and returns the folder of each."""
    snapshots = snapshots or input_snapshots(workspace)
    logged = {day for day in snapshots["impressions"].files_by_day if day}
    wanted = sorted(logged if days is None else logged.intersection(days))
    return {day: build_day(workspace, day, snapshots) for day in track(wanted, "Building days")}


def build_day(workspace: Workspace, day: date, snapshots: Snapshots) -> Path:
    folder = day_folder(workspace, snapshots, day)
    if _is_whole(folder):
        return folder
    with workspace.lock(build_lock(day)):
        if not _is_whole(folder):
            discard(folder)
            try:
                with lake.connect(workspace) as connection, new_folder(folder) as staged:
                    parameters = _parameters(workspace, day)
                    _stage(workspace, connection, snapshots, parameters)
                    _write_tables(connection, parameters, staged)
                    # Checksums vouch for a build, so one from a damaged lake gets none.
                    if not damaged_inputs(snapshots, day):
                        write_json(staged / CHECKSUMS, checksums_of(staged))
            except duckdb.Error as error:
                raise SorlError(f"Could not build {day}: {error}") from None
    return folder


def damaged_inputs(snapshots: Snapshots, day: date) -> list[Path]:
    paths = (path for each in snapshots.values() for path in each.files_by_day.get(day, ()))
    return [path for path in paths if not is_intact(path)]


def checksums_of(folder: Path) -> dict[str, str]:
    return {table: fingerprint(folder / f"{table}.parquet") for table in DERIVED_TABLES}


def prune(workspace: Workspace) -> None:
    """Deletes builds whose inputs have since changed. Nothing may be reading them."""
    snapshots = input_snapshots(workspace)
    current = {day_folder(workspace, snapshots, day) for day in lake_days(workspace)}
    for folder in set(workspace.derived_days.glob("[0-9]*")) - current:
        discard(folder)


def empty_tables(workspace: Workspace) -> dict[str, pa.Table]:
    """The derived tables of a day without logs, which is their columns and types."""
    parameters = _parameters(workspace, date(2000, 1, 1))
    nothing = {table: lake.Snapshot(table, None, {}) for table in INPUT_TABLES}
    with lake.connect(workspace) as connection:
        _stage(workspace, connection, nothing, parameters)
        tables = {"episodes": _episodes(connection, parameters, Path()).to_arrow()}
        for table, query in _QUERIES.items():
            create = f"CREATE TEMP TABLE no_{table} AS {sql_text(f'build/{query}')}"
            _run(connection, create, parameters)
            tables[table] = connection.table(f"no_{table}").to_arrow_table()
        return tables


def _stage(
    workspace: Workspace,
    connection: duckdb.DuckDBPyConnection,
    snapshots: Snapshots,
    parameters: dict[str, Any],
) -> None:
    for table in INPUT_TABLES:
        lake.create_view(connection, snapshots[table], days=[parameters["day"]])
    _create_logged_view(connection, snapshots["impressions"])
    connection.register("planned", plan_day(workspace, snapshots, parameters["day"]).to_arrow())
    for name in _STAGES:
        _run(connection, sql_text(f"build/{name}"), parameters)


def _create_logged_view(connection: duckdb.DuckDBPyConnection, impressions: lake.Snapshot) -> None:
    """The impressions with each `x_…` column as text, and all of those in the list `context`."""
    names = list(impressions.contract.context)
    # A whole number is "7" and not "7.0", as a bidder would give it.
    texts = [
        duckdb.FunctionExpression(
            "regexp_replace",
            duckdb.SQLExpression('"' + name.replace('"', '""') + '"::VARCHAR'),
            duckdb.ConstantExpression(r"^(-?\d+)\.0$"),
            duckdb.ConstantExpression(r"\1"),
        )
        for name in names
    ]
    connection.table("impressions").select(
        duckdb.StarExpression(exclude=[duckdb.ColumnExpression(name) for name in names]),
        *(text.alias(name) for text, name in zip(texts, names, strict=True)),
        duckdb.FunctionExpression("list_value", *texts)
        .cast(duckdb.list_type(str))
        .alias("context"),
    ).create_view("logged")


def _write_tables(
    connection: duckdb.DuckDBPyConnection, parameters: dict[str, Any], folder: Path
) -> None:
    for table, query in _QUERIES.items():
        copy = f"COPY ({sql_text(f'build/{query}')}) TO $target (FORMAT parquet)"
        _run(connection, copy, parameters | {"target": str(folder / f"{table}.parquet")})
    _episodes(connection, parameters, folder).write_parquet(folder / "episodes.parquet")


def _episodes(
    connection: duckdb.DuckDBPyConnection, parameters: dict[str, Any], folder: Path
) -> pl.DataFrame:
    """With R* as the log alone shows it, from the auctions that are stored in `folder`."""
    episodes: pl.DataFrame = connection.sql("FROM episodes ORDER BY campaign_id").pl()
    optima = with_optima(located(episodes, folder), parameters["steps"])
    return episodes.hstack(optima.select(Optimum._fields))


def _run(connection: duckdb.DuckDBPyConnection, query: str, parameters: dict[str, Any]) -> None:
    # DuckDB refuses a parameter that the query does not use.
    used = connection.extract_statements(query)[0].named_parameters
    connection.execute(query, {name: parameters[name] for name in used})


def day_bounds(workspace: Workspace, day: date) -> tuple[int, int]:
    """The Unix times at which the day starts and ends, in the workspace's time zone."""
    zone = known_zone(workspace.settings.timezone)
    start, end = (
        int(datetime.combine(midnight, time(), zone).timestamp())
        for midnight in (day, day + timedelta(days=1))
    )
    return start, end


def _parameters(workspace: Workspace, day: date) -> dict[str, Any]:
    start, end = (seconds * 10**6 for seconds in day_bounds(workspace, day))
    return {
        "day": day,
        "day_start_us": start,
        "day_length_us": end - start,
        "steps": workspace.settings.steps_per_day,
        "probe": _STAGE1_PROBE,
    }


def _is_whole(folder: Path) -> bool:
    return all((folder / f"{table}.parquet").exists() for table in DERIVED_TABLES)
