"""A night on what the lake already holds, leaving the inbox alone."""

from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow

from sorl_data.flows.tasks import TaskRunner
from sorl_data.flows.verdicts import unless_partly_failed
from sorl_data.nightly.job import one_night


@flow(name="sorl-train")
def train(workspace: str, day: date | None = None) -> dict[str, Any]:
    night = one_night(TaskRunner(workspace), day, ingest=False)
    return unless_partly_failed(asdict(night), [night])
