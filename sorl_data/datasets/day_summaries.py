"""Small results of queries on one day's logs. They are kept on disk, since a flight needs all."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from datetime import date

import duckdb
import polars as pl

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.storage.cache import fetched
from sorl_data.storage.frames import write_frame
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace


def summary_of_day(
    workspace: Workspace, impressions: lake.Snapshot, day: date, name: str
) -> pl.DataFrame:
    """A query of sql/build on one day of the lake."""

    def create_view(connection: duckdb.DuckDBPyConnection) -> None:
        lake.create_view(connection, impressions, days=[day])

    return kept_summary(workspace, str(day), name, impressions.inputs(day), create_view)


def kept_summary(
    workspace: Workspace,
    label: str,
    name: str,
    inputs: object,
    create_view: Callable[[duckdb.DuckDBPyConnection], None],
) -> pl.DataFrame:
    """Runs the query, unless it was last run for this `label` on the same `inputs`."""
    query, path = sql_text(f"build/{name}"), workspace.day_spend / f"{label}-{name}.parquet"
    digest = hashlib.sha256(repr([query, inputs]).encode()).hexdigest()
    with suppress(FileNotFoundError, pl.exceptions.PolarsError):
        stored = pl.read_parquet(fetched(path), glob=False)
        if stored["inputs"].first() == digest:
            return stored.drop("inputs")
    try:
        with lake.connect(workspace) as connection:
            create_view(connection)
            summary: pl.DataFrame = connection.sql(query).pl()
    except duckdb.Error as error:
        raise SorlError(f"The logs of {label[:10]} cannot be read: {error}") from None
    write_frame(path, summary.with_columns(inputs=pl.lit(digest)))
    return summary
