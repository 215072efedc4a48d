"""Reads journeys out of the lake. DuckDB derives the exposure states and the split sets."""

from collections.abc import Mapping, Sequence
from datetime import date

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from sorl_data import lake
from sorl_data.bidding.impact_parameters import VALUE
from sorl_data.bidding.impact_planner import FIRST, Integers
from sorl_data.impact.journeys import Journeys, Rows
from sorl_data.impact.views import context_columns, create_views
from sorl_data.support.arrays import Floats
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace

_ROWS_PER_BATCH = 65_536
_ROW_TYPES = (np.int32, np.int32, np.int8, np.int8, np.float64, np.float64, np.float64)
# Chosen by hand: the share of rounds with no remembered ad that a lift can be measured against.
_MIN_UNEXPOSED_SHARE = 0.05


def read_journeys(
    workspace: Workspace,
    snapshots: Mapping[str, lake.Snapshot],
    through: date | None = None,
    campaign: str | None = None,
    held_out: bool | None = None,
) -> Journeys | None:
    """All customers, or those on one side of the gate's split. None if there are none."""
    settings = workspace.settings.impact
    rolling = settings.source == "impressions"
    with lake.connect(workspace) as connection:
        connection.execute("SET preserve_insertion_order = false")
        for snapshot in snapshots.values():
            lake.create_view(connection, snapshot)
        create_views(connection, workspace, through)
        chosen = {"campaign": campaign, "held_out": held_out, "max_rounds": settings.max_rounds}
        connection.execute(sql_text("impact/starts"), chosen)
        totals = connection.execute(sql_text("impact/totals")).fetchall()[0]
        count, rounds, left_out, crowded, last_round, auction_chance, first_price_share = totals
        if not count:
            return None
        rows = Rows(*_in_order(connection.sql(sql_text("impact/rows")), rounds, _ROW_TYPES))
        context, journey, columns = _read_contexts(connection, rows, with_customers=rolling)
        customer = connection.sql("SELECT customer FROM starts ORDER BY journey").fetchnumpy()
    longest = min(last_round, settings.max_rounds)
    horizon = _memory(rows, longest) if last_round > longest else longest
    return Journeys(
        columns=tuple(columns),
        contexts=np.column_stack([*columns.values()]) if columns else np.empty((len(journey), 0)),
        customer=np.asarray(customer["customer"])[journey],
        rows=rows._replace(context=context),
        horizon=horizon,
        auction_chance=auction_chance,
        first_price_share=first_price_share,
        rounds_left_out=0 if rolling else left_out,
        crowded_rounds=crowded,
        forgets_early=horizon < longest,
    )


def _memory(rows: Rows, longest: int) -> int:
    """For how many rounds an ad is remembered, in a window that begins in mid-journey.

    Where the same customers have seen ads for months, no round is free of them. The horizon then
    shortens until enough rounds have had no ad within it.
    """
    since_ad = np.where(rows.won, rows.effect - FIRST, rows.lag)
    counts = np.bincount(np.where(since_ad == 0, longest, since_ad.clip(max=longest)))
    unexposed = counts[::-1].cumsum()[::-1] / len(since_ad)
    return max(int(np.flatnonzero(unexposed >= _MIN_UNEXPOSED_SHARE)[-1]), min(longest, 2))


def _in_order(
    result: duckdb.DuckDBPyRelation, count: int, types: Sequence[DTypeLike]
) -> list[np.ndarray]:
    """The result's columns, sorted by the first two: the journey and the round."""
    columns: list[np.ndarray] = [np.empty(count, dtype) for dtype in types]
    filled = 0
    reader: pa.RecordBatchReader = result.to_arrow_reader(_ROWS_PER_BATCH)
    for batch in reader:
        for column, part in zip(columns, batch.columns, strict=True):
            column[filled : filled + len(batch)] = part.to_numpy()
        filled += len(batch)
    order = np.lexsort((columns[1], columns[0]))
    for index, column in enumerate(columns):
        columns[index] = column[order]
    return columns


def _read_contexts(
    connection: duckdb.DuckDBPyConnection, rows: Rows, with_customers: bool
) -> tuple[Integers, Integers, dict[str, Floats]]:
    """Each round's context, each context's journey, and the contexts' columns by name.

    `rows.context` still numbers the journeys. Rounds in a row with the same context share one.
    """
    changed = np.diff(rows.context, prepend=-1) != 0
    if own := context_columns(connection, "impact_journeys"):
        keys = connection.sql(sql_text("impact/context_keys"), params={"columns": own})
        key = _in_order(keys, len(changed), (np.int32, np.int32, np.uint64))[-1]
        changed[1:] |= key[1:] != key[:-1]
    journey = rows.context[changed]
    columns: dict[str, Floats] = {}
    if (with_customers or not own) and (names := context_columns(connection, "customers")):
        by_journey = _by_name(connection, "impact/customer_contexts", names, journey[-1] + 1)
        columns = {name: column[journey] for name, column in by_journey.items()}
    if own:
        changes = {"context": np.arange(len(journey)), "journey": journey}
        connection.register("changes", pa.table(changes | {"round": rows.round[changed]}))
        for name, column in _by_name(connection, "impact/contexts", own, len(journey)).items():
            if not (name in columns and np.isnan(column).all()):
                columns[name] = _carried_forward(column, journey)
    if VALUE in columns and not np.ptp(columns[VALUE]):
        del columns[VALUE]
    in_order = sorted(columns, key=lambda name: (name == VALUE, name))
    return changed.cumsum(dtype=np.int32) - 1, journey, {name: columns[name] for name in in_order}


def _by_name(
    connection: duckdb.DuckDBPyConnection, query: str, names: list[str], count: int
) -> dict[str, Floats]:
    """The query's named columns, in the order that its first column numbers."""
    columns = {name: np.empty(count) for name in names}
    result = connection.sql(sql_text(query), params={"columns": names})
    reader: pa.RecordBatchReader = result.to_arrow_reader(_ROWS_PER_BATCH)
    for batch in reader:
        for name, column in columns.items():
            column[batch.column(0).to_numpy()] = batch[name].to_numpy(zero_copy_only=False)
    return columns


def _carried_forward(column: Floats, journey: Integers) -> Floats:
    """An empty entry takes the last one that its journey gave."""
    stands = ~np.isnan(column) | (np.diff(journey, prepend=-1) != 0)
    return column[np.maximum.accumulate(np.arange(len(column)) * stands)]
