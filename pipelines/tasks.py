"""The stages as Prefect tasks. Arguments are paths and ids, so any worker can run them."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE

from sorl_data import registry
from sorl_data.errors import RetryableError
from sorl_data.flows.cluster import on_cluster
from sorl_data.flows.logs import prepare_log
from sorl_data.flows.running import note_task_end
from sorl_data.nightly import Night
from sorl_data.nightly.day_selection import CheckedDays, LoggedDays
from sorl_data.nightly.plan import Planned, Skipped
from sorl_data.nightly.stages import Stages
from sorl_data.records.details import IngestRecord, TrialRecord
from sorl_data.support.allocators import allow_tuning
from sorl_data.workspace import Workspace

logger = logging.getLogger("sorl_data.flows")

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


# Each stage knows from the workspace what is already done, which a cached result would not.
_OPTIONS: dict[str, Any] = {
    "cache_policy": NO_CACHE,
    "persist_result": False,
    "retries": 3,
    "retry_delay_seconds": [2, 20, 120],
    "retry_condition_fn": _may_pass,
    "on_completion": [note_task_end],
    "on_failure": [note_task_end],
}


def open_workspace(root: str) -> Workspace:
    """Opens the workspace in a process that Prefect may have started, and sets up its log."""
    prepare_log()
    if "PREFECT__FLOW_RUN_ID" in os.environ:  # Prefect started this process for the flow alone.
        allow_tuning()
    return Workspace.open(root)


def _stages(root: str) -> Stages:
    return Stages(open_workspace(root))


@contextmanager
def _sharded(root: str) -> Iterator[Stages]:
    """The stages, with their shards sent to the cluster if there is one."""
    stages = _stages(root)
    with on_cluster(stages.workspace):
        yield stages


@task(name="ingest inbox", **_OPTIONS)
def ingest_inbox(workspace: str) -> list[IngestRecord]:
    with _sharded(workspace) as stages:
        return stages.ingest()


@task(name="ingest files", **_OPTIONS)
def ingest_files(workspace: str, paths: list[str], table: str, format: str | None) -> list[Any]:
    from sorl_data.ingest import ingest

    with _sharded(workspace) as stages:
        return [asdict(result) for result in ingest(stages.workspace, paths, table, format)]


@task(name="build", **_OPTIONS)
def build(workspace: str, days: list[date]) -> list[Path]:
    with _sharded(workspace) as stages:
        return stages.build(days)


@task(name="health", **_OPTIONS)
def check_health(workspace: str, logged: LoggedDays) -> CheckedDays:
    return _stages(workspace).check_health(logged)


@task(name="review canary", **_OPTIONS)
def review(workspace: str, checked: CheckedDays) -> dict[str, Any] | None:
    return _stages(workspace).review(checked)


@task(name="plan", **_OPTIONS)
def plan(workspace: str, checked: CheckedDays, has_champion: bool) -> Planned | Skipped:
    return _stages(workspace).plan(checked, has_champion)


@task(name="price model", **_OPTIONS)
def fit_prices(workspace: str, plan: Planned) -> Path | None:
    from sorl_data.nightly.trials import summarise_past_days

    with _sharded(workspace) as stages:
        stored = stages.fit_prices(plan.folder)
        if stages.workspace.settings.operations.dask_scheduler:
            # Here the work is sharded. Each training task would do all of it on one worker.
            summarise_past_days(stages.workspace, plan.folder)
        return stored


@task(name="train", task_run_name="train {trial}", **_OPTIONS)
def train(workspace: str, plan: Planned, trial: str) -> list[TrialRecord]:
    stages = _stages(workspace)
    # In a bucket, a worker keeps the night's folder in a cache of its own.
    return stages.train(stages.workspace.nights / plan.folder.name, [trial])


@task(name="gate", **_OPTIONS)
def gate(workspace: str, plan: Planned) -> Night:
    with _sharded(workspace) as stages:
        return stages.decide(plan.folder)


@task(name="impact model", **_OPTIONS)
def refresh_impact(
    workspace: str, through: date | None, broken: list[date]
) -> dict[str, Any] | None:
    return _stages(workspace).refresh_impact(through, broken)


@task(name="publish", **_OPTIONS)
def publish(workspace: str) -> None:
    _stages(workspace).publish()


@task(name="report", **_OPTIONS)
def report(workspace: str, night: Night) -> Path:
    return _stages(workspace).report(night)


@task(name="export", **_OPTIONS)
def export_policy(workspace: str, to: str, policy: str) -> str:
    return registry.export(open_workspace(workspace), to, policy)
