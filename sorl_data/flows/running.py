"""Runs a flow in this process."""

import logging
import time
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any
from uuid import UUID

from sorl_data.errors import SorlError
from sorl_data.flows.server import connected
from sorl_data.support.resources import resource
from sorl_data.workspace import Workspace

if TYPE_CHECKING:
    from prefect import Flow

_NIGHTS = ("nightly", "backfill", "train")
_RECORDS_SECONDS = 60
_ended_tasks: list[UUID] = []


class PartlyFailedError(SorlError):
    """The policy's part of the night is done, and is in `result`. Another part failed."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def run_flow(name: str, workspace: Workspace, **parameters: Any) -> Any:
    """Runs a flow in this process, with the Prefect server at $PREFECT_API_URL or one of our own.

    Args:
        name: The flow in `pipelines/`: nightly, backfill, ingest, build, train or export.
        workspace: The workspace to run it in.
        **parameters: The flow's other parameters.

    Returns:
        The flow's result, in JSON's types.

    Raises:
        PartlyFailedError: A night has its verdict, but another of its parts failed.
        RetryableError: Another night is running, or the server does not answer.
        SorlError: The flow failed.
    """
    from sorl_data.nightly.job import only_night

    # Taken before any server starts, so that a second night is refused at once.
    alone = only_night(workspace, parameters.get("scheduled", False))
    with alone if name in _NIGHTS else nullcontext(), connected(workspace) as own_server:
        _ended_tasks.clear()
        send_log_to_prefect()
        try:
            return load_flow(name)(workspace=workspace.location, **parameters)
        finally:
            _flush_records(wait=own_server is not None)


def load_flow(name: str) -> "Flow[..., Any]":
    from prefect.flows import load_flow_from_entrypoint

    path = resource(f"pipelines/{name}.py")
    return load_flow_from_entrypoint(f"{path}:{name}", use_placeholder_flow=False)


def note_task_end(_task: Any, run: Any, _state: Any) -> None:
    """Notes that a task has ended, so that `_flush_records` can wait for the server to store it."""
    _ended_tasks.append(run.id)


@cache
def send_log_to_prefect() -> None:
    """Shows each message under its task in Prefect's UI. A level set for `sorl_data` stays."""
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.logging.handlers import APILogHandler

    handler = APILogHandler()
    handler.addFilter(lambda _: bool(TaskRunContext.get() or FlowRunContext.get()))
    package = logging.getLogger("sorl_data")
    package.addHandler(handler)
    if package.level == logging.NOTSET:
        package.setLevel(logging.INFO)


def _flush_records(wait: bool) -> None:
    """Waits for the server to store the tasks' states, which it would lose by stopping too soon."""
    from prefect import get_client
    from prefect.events.worker import EventsWorker
    from prefect.exceptions import ObjectNotFound
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(_RECORDS_SECONDS)
    APILogWorker.drain_all(_RECORDS_SECONDS)
    deadline = time.monotonic() + _RECORDS_SECONDS
    with get_client(sync_client=True) as client:
        while wait and _ended_tasks and time.monotonic() < deadline:
            try:
                state = client.read_task_run(_ended_tasks[-1]).state
            except ObjectNotFound:
                state = None
            if state and state.is_final():
                _ended_tasks.pop()
            else:
                time.sleep(0.1)
