"""A night on what the lake already holds, leaving the inbox alone."""

from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow

from sorl_data.flows.verdicts import AnnouncedStages, unless_partly_failed
from sorl_data.nightly.job import only_night
from sorl_data.nightly.run import Run

from . import tasks
from .nightly import run_tasks


@flow(name="sorl-train")
def train(workspace: str, day: date | None = None) -> dict[str, Any]:
    opened = tasks.open_workspace(workspace)
    with only_night(opened):
        night = run_tasks(Run(AnnouncedStages(opened), day, ingests=[]))
    return unless_partly_failed(asdict(night), [night])
