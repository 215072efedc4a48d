"""A night for each logged day of a span."""

from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow

from sorl_data.flows.tasks import TaskRunner
from sorl_data.flows.verdicts import unless_partly_failed
from sorl_data.nightly.job import nights_between


@flow(name="sorl-backfill")
def backfill(
    workspace: str, first: date | None = None, last: date | None = None
) -> list[dict[str, Any]]:
    nights = nights_between(TaskRunner(workspace), first, last)
    return unless_partly_failed([asdict(night) for night in nights], nights)
