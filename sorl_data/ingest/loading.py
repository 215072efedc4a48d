"""The calls that take files, and rows that come from no file, into the lake."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.ingest.batching import in_batches
from sorl_data.ingest.deliveries import ArrowDelivery, FileDelivery
from sorl_data.ingest.downloads import unchanged_objects
from sorl_data.ingest.finding import Request, requested
from sorl_data.ingest.reading_ahead import read_ahead
from sorl_data.ingest.results import IngestResult, RefusedError
from sorl_data.support.progress import track
from sorl_data.workspace import Workspace


def ingest(
    workspace: Workspace,
    paths: str | Path | Iterable[str | Path],
    table: str | None = "impressions",
    format: str | Path | None = None,
    *,
    max_bad_share: float | None = None,
    force: bool = False,
    **options: Any,
) -> list[IngestResult]:
    """Ingests files in order, each whole or not at all. A refused file does not stop the others.

    Args:
        workspace: The workspace whose lake takes them.
        paths: Files, folders or globs, on disk or as URLs.
        table: The table that they fill. With None, each file's columns say which.
        format: A built-in format's name, or a mapping file.
        max_bad_share: A file with a larger share of bad rows is refused. Default: the setting.
        force: Delivers the rows of a file that was ingested before, over any later changes to them.
        options: The reading options of sorl.toml's [ingest] table, such as `encoding`. They
            override those of the format and the workspace.

    Returns:
        What became of each file.

    Raises:
        SorlError: The table, the format or an option is wrong, or the lake is damaged.
        RetryableError: The lake could not be written, or another writer held it for too long.
    """
    formats, files = requested(workspace, paths, table, format, options)
    requests = [Request(source, table, formats, max_bad_share, force) for source in files]
    known = unchanged_objects(workspace, requests)
    new = [request for request in requests if request.source.name not in known]
    deliveries = map(FileDelivery, track(new, "Ingesting files"))
    taken = chain.from_iterable(list(in_batches(workspace, read_ahead(workspace, deliveries))))
    return [known.get(source.name) or next(taken) for source in files]


def ingest_rows(
    workspace: Workspace,
    rows: Any,
    table: str | None = "impressions",
    format: str | Path | None = None,
    *,
    source: str,
    cursor: str | int,
    max_bad_share: float | None = None,
    force: bool = False,
    **options: Any,
) -> IngestResult:
    """Ingests a data frame or Arrow batches, whole or not at all, and once for each cursor.

    Args:
        workspace: The workspace whose lake takes them.
        rows: A Polars or pandas frame, a PyArrow table, reader or batch, a DuckDB relation, or an
            iterable of any of these with the same columns. They are read once, a batch at a time.
        table: The table that they fill. With None, their columns say which.
        format: A built-in format's name, or a mapping file.
        source: Names where they come from, such as a query or a queue's partition.
        cursor: Names which part of the source they are, such as an hour or the last offset. Rows
            under a source and cursor that the table has taken are not taken again.
        max_bad_share: As for `ingest`.
        force: Takes the rows although their cursor was taken before.
        options: As for `ingest`.

    Returns:
        What became of them. If they are refused, the cursor is not recorded.

    Raises:
        SorlError: As for `ingest`; or `rows` is none of the above, or holds no batch.
        RetryableError: As for `ingest`. An error in reading `rows` passes through.
    """
    if not source or cursor is None or cursor == "":
        raise SorlError("Give the rows a source and a cursor, by which a repeat is known.")
    formats, _ = requested(workspace, [], table, format, options)
    schema, batches = _record_batches(rows)
    delivery = ArrowDelivery(
        schema, batches, source, str(cursor), table, formats, max_bad_share, force
    )
    try:
        ((result,),) = in_batches(workspace, [delivery])
    except _SourceError as error:
        raise error.args[0] from None
    return result


def last_cursor(workspace: Workspace, source: str) -> str | None:
    """Tells a consumer where to go on from.

    Args:
        workspace: The workspace.
        source: A name that was given to `ingest_rows`.

    Returns:
        The cursor of the source's latest rows that the lake took, as text. None if it took none.

    Raises:
        SorlError: The lake is damaged.
    """
    with lake.connect(workspace) as connection:
        lake.create_view(connection, lake.snapshot(workspace, "ingests"))
        latest = "SELECT arg_max(cursor, ingest_id) FROM ingests WHERE file = ?"
        cursor: str | None = connection.execute(latest, [source]).fetchall()[0][0]
    return cursor


class _SourceError(Exception):
    """Carries the caller's own OSError past the code that would blame the lake's disk for it."""


def _record_batches(rows: Any) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    readers = map(_reader, rows if _is_several(rows) else [rows])
    if (first := next(readers, None)) is None:
        raise SorlError("There are no batches of rows to ingest.")

    def batches() -> Iterable[pa.RecordBatch]:
        try:
            for reader in chain([first], readers):
                if reader.schema.names != first.schema.names:
                    raise RefusedError("Its batches do not all have the same columns.")
                yield from reader
        except OSError as error:
            raise _SourceError(error) from None

    return first.schema, batches()


def _is_several(rows: Any) -> bool:
    return isinstance(rows, Iterable) and not hasattr(rows, "__arrow_c_stream__")


def _reader(rows: Any) -> pa.RecordBatchReader:
    if not hasattr(rows, "__arrow_c_stream__"):
        raise SorlError(f"Rows must be data frames or Arrow data, not {type(rows).__name__}.")
    return (
        rows if isinstance(rows, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(rows)
    )
