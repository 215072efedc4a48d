"""The nightly job. `sorl_data/nightly/job.py` lists its stages, and each runs as a task."""

from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow

from sorl_data.flows.tasks import TaskRunner
from sorl_data.flows.verdicts import report_crash, unless_partly_failed
from sorl_data.nightly.job import one_night


@flow(name="sorl-nightly", on_crashed=[report_crash])
def nightly(workspace: str, day: date | None = None, scheduled: bool = False) -> dict[str, Any]:
    """Runs the night of `day`: by default the latest in the lake or, if `scheduled`, yesterday."""
    night = one_night(TaskRunner(workspace), day, scheduled)
    return unless_partly_failed(asdict(night), [night])
