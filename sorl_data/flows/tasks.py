"""Runs stages as Prefect tasks, in this process or on the workspace's Dask cluster."""

import errno
import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, cast

from prefect import State, Task
from prefect.cache_policies import NO_CACHE

from sorl_data.errors import RetryableError
from sorl_data.flows.cluster import connected, on_cluster
from sorl_data.flows.running import note_task_end, send_log_to_prefect
from sorl_data.flows.verdicts import show_verdict
from sorl_data.nightly.runner import Inputs, Result, Runner, Shared, Stage
from sorl_data.records.nights import Night
from sorl_data.support.allocators import allow_tuning
from sorl_data.support.progress import log_to_stderr, track
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_PASSING = (RetryableError, ConnectionError, TimeoutError, BlockingIOError, InterruptedError)
_NEED_A_PERSON = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


def _may_pass(_task: Any, run: Any, state: State[Any]) -> bool:
    """Whether to retry. A held lock or a lost connection may pass; bad input will not."""
    error = state.data
    # DuckDB and Delta give the system's error only as text.
    lasting = any(os.strerror(code) in str(error) for code in _NEED_A_PERSON)
    passing = isinstance(error, _PASSING) or getattr(error, "errno", None) == errno.ESTALE
    if passing and not lasting:
        logger.warning(f"{run.name} failed, in a way that may pass: {error}")
    return passing and not lasting


class TaskRunner(Runner):
    """In Prefect's graph, a task follows the last to complete, and any whose result it takes."""

    def __init__(self, location: str) -> None:
        super().__init__(_open(location))
        self._completed: list[State[Any]] = []

    def run(self, stage: Stage[*Inputs, Result], *inputs: *Inputs) -> Result:
        return cast(Result, self._run_here(_task(stage), stage, inputs))

    def run_each(
        self, stage: Stage[Shared, str, Result], shared: Shared, names: list[str]
    ) -> list[Result]:
        tasks = {name: _task(stage, name) for name in names}
        if not (names and (address := self.workspace.settings.operations.dask_scheduler)):
            return [self._run_here(tasks[name], stage, (shared, name)) for name in names]
        with connected(self.workspace):
            from prefect_dask import DaskTaskRunner

            logger.info(f"Sending to the cluster: {', '.join(names)}")
            call = {"workspace": self.workspace.for_workers(), "stage": stage, "on_worker": True}
            dask: Any = DaskTaskRunner(address=address)
            with dask:
                futures = [
                    dask.submit(tasks[name], call | {"inputs": (shared, name)}, self._completed)
                    for name in names
                ]
                results = [future.result() for future in track(futures, "Waiting for the cluster")]
        self._completed = [future.state for future in futures]
        return results

    def announce(self, night: Night) -> None:
        show_verdict(night)

    def _run_here(self, task: Task[..., Any], stage: object, inputs: object) -> Any:
        location = self.workspace.location
        state = task(location, stage, inputs, wait_for=self._completed, return_state=True)
        result = state.result()
        self._completed = [state]
        return result


def _task(stage: Callable[..., Any], part: str | None = None) -> Task[..., Any]:
    name = stage.__name__.replace("_", " ")
    return Task(
        _run_stage,
        name=name,
        task_run_name=part and f"{name} {part}",
        # Each stage knows from the workspace what is already done, which a cached result would not.
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=3,
        retry_delay_seconds=[2, 20, 120],
        retry_condition_fn=_may_pass,
        on_completion=[note_task_end],
        on_failure=[note_task_end],
    )


def _run_stage(
    workspace: str, stage: Callable[..., Any], inputs: tuple[Any, ...], on_worker: bool = False
) -> Any:
    opened = _open(workspace)
    # A worker that sent shards on could wait for itself.
    with nullcontext() if on_worker else on_cluster(opened):
        return stage(opened, *inputs)


def _open(location: str) -> Workspace:
    """Opens the workspace in a process that Prefect may have started, and sets up its log."""
    if not send_log_to_prefect.cache_info().currsize:  # No command has started this process.
        log_to_stderr()
        send_log_to_prefect()
    if "PREFECT__FLOW_RUN_ID" in os.environ:  # Prefect started this process for the flow alone.
        allow_tuning()
    return Workspace.open(location)
