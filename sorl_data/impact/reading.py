"""Journeys out of the lake: DuckDB derives the exposure states and the split sets."""

from collections.abc import Mapping
from datetime import date

import duckdb
import numpy as np
import pyarrow as pa

from sorl_data import lake
from sorl_data.core.arrays import Floats
from sorl_data.core.impact_planner import Integers
from sorl_data.impact.journeys import Journeys, Rows
from sorl_data.impact.views import create_views
from sorl_data.resources import sql_text
from sorl_data.workspace import Workspace

_ROWS_PER_BATCH = 65_536
_ROW_TYPES = (np.int32, np.int8, np.int8, np.int8, np.float64, np.float64, np.float64)


def read_journeys(
    workspace: Workspace,
    snapshots: Mapping[str, lake.Snapshot],
    through: date | None = None,
    campaign: str | None = None,
    held_out: bool | None = None,
) -> Journeys | None:
    """All customers, or those on one side of the gate's split. None if there are none."""
    max_rounds = {"max_rounds": workspace.settings.impact.max_rounds}
    with lake.connect(workspace) as connection:
        connection.execute("SET preserve_insertion_order = false")
        for snapshot in snapshots.values():
            lake.create_view(connection, snapshot)
        create_views(connection, workspace, through)
        chosen = {"campaign": campaign, "held_out": held_out}
        connection.execute(sql_text("impact/starts"), max_rounds | chosen)
        totals = connection.execute(sql_text("impact/totals")).fetchall()[0]
        count, rounds, left_out, crowded, horizon, auction_chance = totals
        if not count:
            return None
        rows = _read_rows(connection.sql(sql_text("impact/rows"), params=max_rounds), rounds)
        columns, contexts, customer = _read_contexts(connection, count)
    return Journeys(columns, contexts, customer, rows, horizon, auction_chance, left_out, crowded)


def _read_rows(result: duckdb.DuckDBPyRelation, count: int) -> Rows:
    columns: list[np.ndarray] = [np.empty(count, dtype) for dtype in _ROW_TYPES]
    filled = 0
    reader: pa.RecordBatchReader = result.to_arrow_reader(_ROWS_PER_BATCH)
    for batch in reader:
        for column, part in zip(columns, batch.columns, strict=True):
            column[filled : filled + len(batch)] = part.to_numpy()
        filled += len(batch)
    order = np.lexsort((columns[1], columns[0]))
    for index, column in enumerate(columns):
        columns[index] = column[order]
    return Rows(*columns)


def _read_contexts(
    connection: duckdb.DuckDBPyConnection, count: int
) -> tuple[tuple[str, ...], Floats, Integers]:
    has_own = any(name.startswith("x_") for name in connection.view("impact_journeys").columns)
    query = sql_text("impact/contexts" if has_own else "impact/customer_contexts")
    reader: pa.RecordBatchReader = connection.sql(query).to_arrow_reader(_ROWS_PER_BATCH)
    names = tuple(sorted(name for name in reader.schema.names if name.startswith("x_")))
    contexts, customer = np.empty((count, len(names))), np.empty(count, dtype=np.int32)
    for batch in reader:
        journeys = batch["journey"].to_numpy()
        customer[journeys] = batch["customer"].to_numpy()
        for index, name in enumerate(names):
            contexts[journeys, index] = batch[name].to_numpy(zero_copy_only=False)
    return names, contexts, customer
