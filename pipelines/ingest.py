"""Log files into the lake."""

from dataclasses import asdict
from typing import Any

from prefect import flow

from sorl_data.flows.tasks import TaskRunner
from sorl_data.ingest import ingest as ingest_paths
from sorl_data.nightly import stages
from sorl_data.workspace import Workspace


def ingest_files(
    workspace: Workspace, paths: list[str], table: str, format: str | None
) -> list[dict[str, Any]]:
    return [asdict(result) for result in ingest_paths(workspace, paths, table, format)]


@flow(name="sorl-ingest")
def ingest(
    workspace: str,
    paths: list[str] | None = None,
    table: str = "impressions",
    format: str | None = None,
) -> list[Any]:
    """Ingests `paths`, or else the inbox."""
    if paths is None:
        return TaskRunner(workspace).run(stages.ingest_inbox)
    return TaskRunner(workspace).run(ingest_files, paths, table, format)
