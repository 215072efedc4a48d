"""A snapshot as a DuckDB view. A view takes no bound parameters, so its text is assembled here."""

import glob
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import duckdb

from sorl_data.contracts import EVENT_TABLES, contract
from sorl_data.errors import SorlError
from sorl_data.lake.connection import connect, identifier, literal
from sorl_data.lake.snapshots import Snapshot, snapshot
from sorl_data.storage.cache import fetch
from sorl_data.storage.files import write_json
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

# Hive partitioning would give the day too, but takes columns from folders above the workspace.
_DAY = "TRY_CAST(right(parse_path(filename)[-2], 10) AS DATE) AS day"
_PLACE = {"file": "parse_filename(filename)", "position": "file_row_number"}


@dataclass(frozen=True)
class UnmatchedEvents:
    """How many events of each kind wait for their bid, and so are missing from `impressions`."""

    wins: int = 0
    losses: int = 0
    conversions: int = 0
    spend: float = 0
    """What the waiting wins cost."""
    ambiguous_wins: int = 0
    """Wins that name no campaign although several bid. The highest bid is credited."""


def create_view(
    connection: duckdb.DuckDBPyConnection,
    snapshot: Snapshot,
    days: Iterable[date | None] | None = None,
) -> None:
    """Makes the snapshot, or some of its days, a view with all the contract's columns."""
    wanted = snapshot.files_by_day.keys() if days is None else set(days)
    rows = _joined(snapshot, wanted) if snapshot.part_versions else _stored(snapshot, wanted)
    columns = ", ".join(
        f"{_read(name, snapshot)}::{column.sql_type} AS {identifier(name)}"
        for name, column in snapshot.contract.columns.items()
    )
    view = identifier(snapshot.table)
    try:
        connection.execute(f"CREATE OR REPLACE VIEW {view} AS SELECT {columns} FROM ({rows})")
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise SorlError(f"A file of the table {snapshot.table} is damaged: {error}") from None


def unmatched_events(workspace: Workspace) -> UnmatchedEvents:
    """Counts the events that wait for their bid."""
    snapshots = [snapshot(workspace, table) for table in EVENT_TABLES]
    if not any(events.files_by_day for events in snapshots):
        return UnmatchedEvents()
    with connect(workspace) as connection:
        for events in snapshots:
            create_view(connection, events, days=[None])
        (counts,) = connection.sql(sql_text("views/unmatched_events")).fetchall()
        wins = snapshots[EVENT_TABLES.index("wins")]
        ambiguous = _ambiguous_wins(workspace, connection, wins)
    return replace(UnmatchedEvents(*counts), ambiguous_wins=ambiguous)


def auctions_by_day(
    connection: duckdb.DuckDBPyConnection, whole: Snapshot, days: Collection[date]
) -> dict[date, int]:
    """How many rows `impressions` has on each of `days`. Delta's log says, for most days."""
    parts = [whole.part(table).files_by_day for table in ("impressions", "bids")]
    counts = {day: [sum(whole.rows[path] for path in part[day]) for part in parts] for day in days}
    # A bid that was also delivered as a whole row counts once.
    create_view(connection, whole.without_events(), [day for day in days if all(counts[day])])
    joined = dict(connection.sql("SELECT day, count(*) FROM impressions GROUP BY day").fetchall())
    return {day: joined.get(day, sum(counts[day])) for day in sorted(days) if any(counts[day])}


def _ambiguous_wins(
    workspace: Workspace, connection: duckdb.DuckDBPyConnection, wins: Snapshot
) -> int:
    """Each file's count is kept, so that it is read once and not every night."""
    known: dict[str, int] = {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(workspace.ambiguous_wins.read_bytes())
    counts = {path.name: known.get(path.name, 0) for path in wins.rows}
    for path in fetch(path for path in wins.rows if path.name not in known):
        create_view(connection, replace(wins, files_by_day={None: [path]}))
        ((counts[path.name],),) = connection.sql(
            "SELECT count(*) FROM wins WHERE ambiguous"
        ).fetchall()
    if counts != known:
        with suppress(OSError):
            write_json(workspace.ambiguous_wins, counts)
    return sum(counts.values())


def _read(name: str, snapshot: Snapshot) -> str:
    """A context column is stored as text. In one that holds numbers, NA means empty."""
    holds_numbers = snapshot.kinds.get(name) == "number"
    return f"nullif({identifier(name)}, 'NA')" if holds_numbers else identifier(name)


def _joined(impressions: Snapshot, days: Collection[date | None]) -> str:
    """`impressions` with its revisions applied and its event streams joined."""

    def part(table: str, more: Mapping[str, str] | None = None) -> str:
        return _stored(impressions.part(table), days, more)

    rows = part("impressions")
    if "revisions" in impressions.part_versions:
        inputs = {"stored": part("impressions", _PLACE), "revisions": part("revisions")}
        rows = _query_on(inputs, "views/revised_impressions")
    if impressions.part_versions.keys() - {"revisions"}:
        none = "0" if impressions.counts_conversions else "NULL"
        inputs = {table: part(table) for table in ("bids", *EVENT_TABLES)}
        inputs |= {"delivered": rows, "defaults": f"SELECT {none} AS conversions_without_events"}
        rows = _query_on(inputs, "views/joined_impressions")
    return rows


def _stored(
    snapshot: Snapshot, days: Collection[date | None], more: Mapping[str, str] | None = None
) -> str:
    """The rows of data files. A file written before a column existed reads it as null."""
    table = contract(snapshot.table).with_context(snapshot.stored_columns)
    more = more or {}
    nulls = [f"NULL::{c.sql_type} AS {identifier(name)}" for name, c in table.columns.items()]
    nulls += [f"NULL AS {name}" for name in more]
    empty = f"SELECT {', '.join(nulls)} LIMIT 0"
    files = (path for day, paths in snapshot.files_by_day.items() if day in days for path in paths)
    paths = [literal(glob.escape(str(path))) for path in fetch(files)]
    if not paths:
        return empty
    columns = ["*", *([_DAY] if table.by_day else [])]
    columns += [f"{expression} AS {name}" for name, expression in more.items()]
    return (
        f"({empty}) UNION ALL BY NAME SELECT {', '.join(columns)} "
        f"FROM read_parquet([{', '.join(paths)}], hive_partitioning = false, union_by_name = true)"
    )


def _query_on(inputs: Mapping[str, str], name: str) -> str:
    """One of the queries in sql/, with the tables that it reads given as queries."""
    named = ", ".join(f"{table} AS NOT MATERIALIZED ({query})" for table, query in inputs.items())
    return f"WITH {named} FROM ({sql_text(name)})"
