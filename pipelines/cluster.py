"""Spreads the builds and the seeds over a Dask cluster, if the workspace names one."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from prefect import Task

from sorl_data.errors import RetryableError, SorlError
from sorl_data.nightly.plan import Planned
from sorl_data.progress import track
from sorl_data.workspace import Workspace

from . import tasks

logger = logging.getLogger("sorl_data.flows")

_WORKER_SECONDS = 300

# Prefect loads these files by their path, so a scheduled run's process or a Dask worker, which is
# sent a pickle, could not import them by name.
cloudpickle.register_pickle_by_value(sys.modules[__package__])


def build(root: str, days: list[date], wait_for: list[Any]) -> list[Any]:
    """Builds `days` as one task or, on a cluster, as a task for each day."""
    workspace = Workspace.open(root)
    if not workspace.settings.operations.dask_scheduler:
        return [tasks.build(root, days, wait_for=wait_for)]
    return _spread(workspace, tasks.build, [{"days": [day]} for day in days], wait_for)


def train(root: str, plan: Planned, trials: list[str], wait_for: list[Any]) -> list[Any]:
    """Runs each of `trials` as a task: in turn or, on a cluster, side by side."""
    workspace = Workspace.open(root)
    if not workspace.settings.operations.dask_scheduler:
        return [tasks.train(root, plan, trial, wait_for=wait_for) for trial in trials]
    calls = [{"plan": plan, "trial": trial} for trial in trials]
    return _spread(workspace, tasks.train, calls, wait_for)


def train_in_order(root: str, plan: Planned, trials: list[str], wait_for: list[Any]) -> list[Any]:
    """Runs trials of which each starts from the ones before it."""
    finished: list[Any] = []
    for trial in trials:
        finished += train(root, plan, [trial], finished[-1:] or wait_for)
    return finished


def _spread(
    workspace: Workspace, task: Task[..., Any], calls: list[dict[str, Any]], wait_for: list[Any]
) -> list[Any]:
    if not calls:
        return []
    with _cluster(workspace) as runner:
        logger.info(f"Sending to the cluster: {len(calls):,} × {task.name}")
        root = {"workspace": str(workspace.root)}
        futures = [runner.submit(task, call | root, wait_for) for call in calls]
        return [future.result() for future in track(futures, "Waiting for the cluster")]


@contextmanager
def _cluster(workspace: Workspace) -> Iterator[Any]:
    try:
        from distributed import KilledWorker
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise SorlError("dask_scheduler needs Dask: pip install 'sorl-data[dask]'.") from None
    address = workspace.settings.operations.dask_scheduler
    with DaskTaskRunner(address=address) as runner:
        try:
            runner.client.wait_for_workers(1, _WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise RetryableError(f"No Dask worker answers through {address}: {error}") from None
        sees = runner.client.run(os.path.exists, workspace.format_file)
        if blind := [worker for worker in sees if not sees[worker]]:
            raise SorlError(f"The Dask worker {blind[0]} does not see {workspace.root}.")
        try:
            yield runner
        except KilledWorker as error:
            raise SorlError(
                f"Every worker that took a task died, perhaps of too little memory: {error}"
            ) from None
