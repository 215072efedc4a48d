"""A night's stages as tasks: in this process, or spread over a Dask cluster."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from prefect import Task
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext

from sorl_data.errors import RetryableError, SorlError
from sorl_data.flows.verdicts import as_markdown
from sorl_data.nightly import Night
from sorl_data.nightly.stages import Stages
from sorl_data.progress import track
from sorl_data.workspace import Workspace

from . import tasks

logger = logging.getLogger("sorl_data.flows")

_WORKER_SECONDS = 300

# Prefect loads these files by their path, so a scheduled run's process or a Dask worker, which is
# sent a pickle, could not import them by name.
cloudpickle.register_pickle_by_value(sys.modules[__package__])


class TaskStages(Stages):
    """Runs each stage as a task, so that it is retried and shows in Prefect's UI."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._root = str(workspace.root)

    def ingest(self) -> list[dict[str, Any]]:
        return tasks.ingest_inbox(self._root)

    def build(self, days: list[date]) -> None:
        if self.workspace.settings.operations.dask_scheduler:
            self._spread(tasks.build, [{"days": [day]} for day in days])
        else:
            tasks.build(self._root, days)

    def review(self, day: date, healthy: dict[date, bool]) -> dict[str, Any] | None:
        return tasks.review(self._root, day, healthy)

    def train(self, folder: Path, trials: list[str]) -> None:
        if self.workspace.settings.operations.dask_scheduler:
            self._spread(tasks.train, [{"folder": folder, "trial": trial} for trial in trials])
        else:
            for trial in trials:
                tasks.train(self._root, folder, trial)

    def decide(self, folder: Path) -> Night:
        return tasks.decide(self._root, folder)

    def refresh_impact(self, through: date | None, broken: list[date]) -> dict[str, Any] | None:
        return tasks.refresh_impact(self._root, through, broken)

    def publish(self) -> None:
        tasks.publish(self._root)

    def announce(self, night: Night) -> None:
        context = FlowRunContext.get()
        if context and context.flow_run and context.flow_run.deployment_id:
            logger.info(
                f"{night.day}: {night.verdict}: {night.reason}"
            )  # No command will print it.
        summary = as_markdown(night)
        create_markdown_artifact(summary, "sorl-verdict", summary.partition("\n")[0].lstrip("# "))

    def _spread(self, task: Task[..., None], calls: list[dict[str, Any]]) -> None:
        if not calls:
            return
        with _cluster(self.workspace) as runner:
            logger.info(f"Sending to the cluster: {len(calls):,} × {task.name}")
            futures = [runner.submit(task, call | {"workspace": self._root}) for call in calls]
            for future in track(futures, "Waiting for the cluster"):
                future.result()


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
        sees = runner.client.run(os.path.exists, workspace.root / "workspace.json")
        if blind := [worker for worker in sees if not sees[worker]]:
            raise SorlError(f"The Dask worker {blind[0]} does not see {workspace.root}.")
        try:
            yield runner
        except KilledWorker as error:
            raise SorlError(
                f"Every worker that took a task died, perhaps of too little memory: {error}"
            ) from None
