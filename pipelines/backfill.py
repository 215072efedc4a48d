"""A night for each logged day of a span."""

from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow

from sorl_data.flows.verdicts import AnnouncedStages, unless_partly_failed
from sorl_data.nightly.job import only_night, runs_between

from . import tasks
from .nightly import run_tasks


@flow(name="sorl-backfill")
def backfill(
    workspace: str, first: date | None = None, last: date | None = None
) -> list[dict[str, Any]]:
    opened = tasks.open_workspace(workspace)
    with only_night(opened):
        runs = runs_between(AnnouncedStages(opened), first, last, tasks.ingest_inbox(workspace))
        nights = [run_tasks(run) for run in runs]
    return unless_partly_failed([asdict(night) for night in nights], nights)
