"""Log files into the lake."""

from typing import Any

from prefect import flow

from . import tasks


@flow(name="sorl-ingest")
def ingest(
    workspace: str,
    paths: list[str] | None = None,
    table: str = "impressions",
    format: str | None = None,
) -> list[Any]:
    """Ingests `paths`, or else the inbox."""
    if paths is None:
        return tasks.ingest_inbox(workspace)
    return tasks.ingest_files(workspace, paths, table, format)
