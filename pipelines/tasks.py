"""The stages as Prefect tasks. Arguments are paths and ids, so any worker can run them."""

import errno
import logging
import os
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE

from sorl_data import registry
from sorl_data.errors import RetryableError
from sorl_data.flows.running import note_task_end
from sorl_data.nightly import Night
from sorl_data.nightly.stages import Stages
from sorl_data.workspace import Workspace

logger = logging.getLogger("sorl_data.flows")

_PASSING = (RetryableError, ConnectionError, TimeoutError, BlockingIOError, InterruptedError)
_NEED_A_PERSON = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


def _may_pass(_task: Any, run: Any, state: State[Any]) -> bool:
    """Bad input and a full disk fail the same way every time; a held lock or a hiccup may not."""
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


def _stages(workspace: str) -> Stages:
    return Stages(Workspace.open(workspace))


@task(name="ingest inbox", **_OPTIONS)
def ingest_inbox(workspace: str) -> list[dict[str, Any]]:
    return _stages(workspace).ingest()


@task(name="ingest files", **_OPTIONS)
def ingest_files(
    workspace: str, paths: list[str], table: str, format: str | None
) -> list[dict[str, Any]]:
    from sorl_data.ingest import ingest

    return [asdict(result) for result in ingest(Workspace.open(workspace), paths, table, format)]


@task(name="build", **_OPTIONS)
def build(workspace: str, days: list[date]) -> None:
    _stages(workspace).build(days)


@task(name="review canary", **_OPTIONS)
def review(workspace: str, day: date, healthy: dict[date, bool]) -> dict[str, Any] | None:
    return _stages(workspace).review(day, healthy)


@task(name="train", task_run_name="train {trial}", **_OPTIONS)
def train(workspace: str, folder: Path, trial: str) -> None:
    _stages(workspace).train(folder, [trial])


@task(name="gate", **_OPTIONS)
def decide(workspace: str, folder: Path) -> Night:
    return _stages(workspace).decide(folder)


@task(name="impact model", **_OPTIONS)
def refresh_impact(
    workspace: str, through: date | None, broken: list[date]
) -> dict[str, Any] | None:
    return _stages(workspace).refresh_impact(through, broken)


@task(name="publish", **_OPTIONS)
def publish(workspace: str) -> None:
    _stages(workspace).publish()


@task(name="export", **_OPTIONS)
def export_policy(workspace: str, to: str, policy: str) -> str:
    return registry.export(Workspace.open(workspace), to, policy)
