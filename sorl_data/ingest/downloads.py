"""Downloads the objects that are new to the lake, each for as long as it is being read."""

import uuid
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from sorl_data.contracts import contract
from sorl_data.errors import RetryableError, SorlError
from sorl_data.ingest.content import Content
from sorl_data.ingest.finding import Request
from sorl_data.ingest.results import UNREADABLE, IngestResult, RefusedError
from sorl_data.ingest.sources import Source
from sorl_data.ingest.staging import read_stored
from sorl_data.lake.transactions import transaction
from sorl_data.storage import objects
from sorl_data.storage.files import discard
from sorl_data.workspace import Workspace


def downloaded(source: Source, scratch: Path) -> Content:
    """The content of a source in a bucket. Its copy in `scratch` lasts as long as the result."""
    if source.refusal or not source.stored:
        raise RefusedError(source.refusal)
    folder = scratch / f"download-{uuid.uuid4().hex}"
    copy = replace(source, path=folder / source.path.name)
    try:
        etag = objects.download(source.stored.url, copy.path).etag
    except RetryableError:
        raise
    except (SorlError, FileNotFoundError) as error:
        raise RefusedError(f"{UNREADABLE}. {error}") from None
    if etag != source.stored.etag:
        raise RefusedError("It changed after it was listed. Ingest it again.")
    content = Content(copy)
    weakref.finalize(content, discard, folder)
    return content


def unchanged_objects(workspace: Workspace, requests: Sequence[Request]) -> dict[str, IngestResult]:
    """The results, by URL, of the objects that the lake last took as they are now asked for."""
    stamped = [request for request in requests if request.source.stored and not request.force]
    if not stamped:
        return {}
    with transaction(workspace) as writing:  # It finishes a write that was cut short.
        parts = [read_stored(path, contract("ingests")) for path in writing.before("ingests").rows]
        rows = pl.concat(parts).sort("ingest_id").iter_rows(named=True) if parts else ()
        last = {row["file"]: row for row in rows}
        results = {}
        for request in stamped:
            row, built_in = last.get(request.source.name), request.formats[0].built_in
            if not row or row["stamp"] != request.stamp or request.source.refusal:
                continue
            # Clicks that found no impression may find it now.
            if row["quarantined"] and built_in and built_in.for_file(request.path).outcome:
                continue
            writing.before(row["table_name"])  # Raises if the table has lost a commit.
            results[row["file"]] = IngestResult(
                row["file"],
                row["table_name"],
                "unchanged",
                rows_read=row["rows_read"],
                duplicates=row["rows_read"],
                ingest_id=row["ingest_id"],
                message="Already ingested, and not downloaded again.",
            )
    return results
