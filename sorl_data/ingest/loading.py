"""The calls that take files, and rows that come from no file, into the lake."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.ingest.batching import in_batches
from sorl_data.ingest.deliveries import ArrowDelivery, Delivery, FileDelivery
from sorl_data.ingest.finding import requested
from sorl_data.ingest.history import History
from sorl_data.ingest.results import IngestResult, RefusedError
from sorl_data.lake.transactions import transaction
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
        table: The table that they fill. With None, each file's columns say which, and it also
            fills every table that the mapping gives a `where`.
        format: A built-in format's name, or a mapping file.
        max_bad_share: A file with a larger share of bad rows is refused. Default: the setting.
        force: Delivers the rows of a file that was ingested before, over any later changes to them.
        options: The reading options of sorl.toml's [ingest] table, such as `encoding`. They
            override those of the format and the workspace.

    Returns:
        What became of each file, in each table that it was for.

    Raises:
        SorlError: The table, the format or an option is wrong, or the lake is damaged.
        RetryableError: The lake could not be written, or another writer held it for too long.
    """
    formats, sources = requested(workspace, paths, table, format, options)
    asked = (
        FileDelivery(source, table=table, formats=formats, max_bad_share=max_bad_share, force=force)
        for source in sources
    )
    files = [each for file in asked for each in file.for_each_table(workspace)]
    known = _unchanged_objects(workspace, [file for file in files if file.stamp and not force])
    new = track([file for file in files if file not in known], "Ingesting files")
    taken = chain.from_iterable(list(in_batches(workspace, new)))
    return [known.get(file) or next(taken) for file in files]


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
    delivery = ArrowDelivery(
        *_record_batches(rows),
        name=source,
        cursor=str(cursor),
        table=table,
        formats=formats,
        max_bad_share=max_bad_share,
        force=force,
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


def _unchanged_objects(
    workspace: Workspace, files: list[FileDelivery]
) -> dict[Delivery, IngestResult]:
    """The results of the objects that the lake last took as they are now asked for."""
    if not files:
        return {}
    results: dict[Delivery, IngestResult] = {}
    with transaction(workspace) as writing:  # It finishes a write that was cut short.
        history = History(writing.before("ingests"))
        for file in files:
            last = history.last_of(file)
            # Clicks that found no impression may find it now.
            if not last or last.stamp != file.stamp or (last.quarantined and file.is_outcome):
                continue
            writing.before(last.table_name)  # Raises if the table has lost a commit.
            message = "Already ingested, and not downloaded again."
            results[file] = last.unchanged(file.name, message)
    return results


class _SourceError(Exception):
    """Carries the caller's own OSError past the code that would blame the lake's disk for it."""


def _record_batches(rows: Any) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    is_several = isinstance(rows, Iterable) and not hasattr(rows, "__arrow_c_stream__")
    readers = map(_reader, rows if is_several else [rows])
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


def _reader(rows: Any) -> pa.RecordBatchReader:
    if not hasattr(rows, "__arrow_c_stream__"):
        raise SorlError(f"Rows must be data frames or Arrow data, not {type(rows).__name__}.")
    return (
        rows if isinstance(rows, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(rows)
    )
