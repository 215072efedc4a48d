"""Stores a shard's `transitions`, a few episodes at a time."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sorl_data.storage.files import new_file
from sorl_data.support.resources import sql_text

TRANSITIONS = "transitions"

# These take about 100 MB to work out.
_STEPS_AT_ONCE = 200_000
# A batch of episodes reads only the row groups of its own campaigns' steps.
_ROW_GROUP = 16_384


def transitions_of(connection: duckdb.DuckDBPyConnection, episodes: range) -> pa.Table:
    """The connection must have run the queries of sql/build up to `episodes`."""
    connection.execute(
        f"SET VARIABLE first_episode = {episodes.start}; "
        f"SET VARIABLE last_episode = {episodes.stop - 1}"
    )
    return connection.sql(sql_text("build/transitions")).to_arrow_table()


def write_transitions(
    connection: duckdb.DuckDBPyConnection, episodes: int, steps: int, paths: Mapping[date, Path]
) -> None:
    """Writes a file for each day, from the connection's first so many `episodes`."""
    size, writers = max(_STEPS_AT_ONCE // steps, 1), {}
    with ExitStack() as files:
        for first in range(0, max(episodes, 1), size):
            rows = transitions_of(connection, range(first, first + size))
            for day, path in paths.items():
                if day not in writers:
                    staged = files.enter_context(new_file(path))
                    writers[day] = files.enter_context(_writer(staged, rows.schema))
                if len(own := rows if len(paths) == 1 else rows.filter(pc.field("day") == day)):
                    writers[day].write_table(own, _ROW_GROUP)


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path, schema, compression="lz4", write_statistics=["day", "campaign_id"], store_schema=False
    )
