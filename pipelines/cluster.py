"""Runs training's tasks on a Dask cluster, if the workspace names one."""

import logging
import sys
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from sorl_data.flows.cluster import connected
from sorl_data.nightly.plan import Planned
from sorl_data.support.progress import track
from sorl_data.workspace import Workspace

from . import tasks

logger = logging.getLogger("sorl_data.flows")

# Prefect loads these files by their path, so a scheduled run's process or a Dask worker, which is
# sent a pickle, could not import them by name.
cloudpickle.register_pickle_by_value(sys.modules[__package__])


def train(root: str, plan: Planned, trials: list[str], wait_for: list[Any]) -> list[Any]:
    """Runs each of `trials` as a task: in turn or, on a cluster, side by side."""
    workspace = Workspace.open(root)
    if not (address := workspace.settings.operations.dask_scheduler):
        return [tasks.train(root, plan, trial, wait_for=wait_for) for trial in trials]
    if not trials:
        return []
    with connected(workspace), _runner(address) as runner:
        logger.info(f"Sending to the cluster: {', '.join(trials)}")
        call = {"workspace": workspace.for_workers(), "plan": plan}
        futures = [runner.submit(tasks.train, call | {"trial": each}, wait_for) for each in trials]
        return [future.result() for future in track(futures, "Waiting for the cluster")]


def train_in_order(root: str, plan: Planned, trials: list[str], wait_for: list[Any]) -> list[Any]:
    """Runs trials of which each starts from the ones before it."""
    finished: list[Any] = []
    for trial in trials:
        finished += train(root, plan, [trial], finished[-1:] or wait_for)
    return finished


def _runner(address: str) -> Any:
    from prefect_dask import DaskTaskRunner

    return DaskTaskRunner(address=address)
