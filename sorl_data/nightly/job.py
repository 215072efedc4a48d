"""A night, or a run of nights, alone on its workspace."""

import logging
from collections.abc import Callable
from datetime import date, timedelta

from sorl_data.errors import NotEnoughDataError
from sorl_data.nightly.run import Run
from sorl_data.nightly.stages import Stages
from sorl_data.records.nights import LOCK, Night
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

StagesOf = Callable[[Workspace], Stages]

# A person is told at once, though a reader of the records may hold the lock for an instant.
_WAIT_BY_HAND_SECONDS = 1
_WAIT_SCHEDULED_SECONDS = 3 * 3600


def run_night(
    workspace: Workspace,
    day: date | None = None,
    stages: StagesOf = Stages,
    *,
    scheduled: bool = False,
) -> Night:
    """One night for `day`, by default the latest in the lake. It never reads a later day.

    A `scheduled` night is yesterday's by default, and waits for another run to end. If the policy's
    part fails, the error is recorded and raised. If only the impact model, the publishing or the
    report does, the night is returned with that in `details["failures"]`.
    """
    if scheduled and day is None:
        from sorl_data.health import today

        day = today(workspace.settings) - timedelta(days=1)
    with workspace.lock(LOCK, _WAIT_SCHEDULED_SECONDS if scheduled else _WAIT_BY_HAND_SECONDS):
        return Run(stages(workspace), day, scheduled).night()


def backfill(
    workspace: Workspace,
    first: date | None = None,
    last: date | None = None,
    stages: StagesOf = Stages,
) -> list[Night]:
    """A night for each logged day from `first` to `last`, in order. A failure ends the run."""
    from sorl_data.replay.builder import lake_days

    steps = stages(workspace)
    with workspace.lock(LOCK, _WAIT_BY_HAND_SECONDS):
        ingests = steps.ingest()
        days = [d for d in lake_days(workspace) if (first or d) <= d <= (last or d)]
        if not days:
            span = (f" from {first}" if first else "") + (f" up to {last}" if last else "")
            refusals = "".join(
                f" {r['file']} was refused: {r['message']}"
                for r in ingests
                if r["status"] in ("refused", "skipped")
            )
            raise NotEnoughDataError(f"The lake has no impressions{span}.{refusals}")
        nights = []
        for day in days:
            logger.info(f"The night of {day}")
            run = Run(steps, day, ingests=ingests, more_to_come=day != days[-1])
            nights.append(run.night())
            ingests = []
        return nights


def require_idle(workspace: Workspace) -> None:
    """Refuses at once if a night is running, which saves starting a server to find that out."""
    with workspace.lock(LOCK, _WAIT_BY_HAND_SECONDS):
        pass
