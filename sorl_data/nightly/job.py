"""Runs a night, or a span of nights, in this process. `pipelines/` does the same with Prefect."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta

from sorl_data.errors import LockHeldError, NotEnoughDataError
from sorl_data.nightly.run import Run, was_refused
from sorl_data.nightly.stages import Stages
from sorl_data.records.details import IngestRecord
from sorl_data.records.nights import Night
from sorl_data.storage.locks import Lock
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
    """Runs one night: ingests the inbox, trains a candidate, and promotes it if it passes the gate.

    Args:
        workspace: The workspace to run in.
        day: The last day to use; no later one is read. Default: the latest in the lake.
        stages: Makes the stages. Pass a subclass of `Stages` to time or replace one.
        scheduled: Makes yesterday the default day, insists on its logs, and waits for another
            night to end.

    Returns:
        The night's record. A failure of only the impact model, the publishing or the report is
        listed in its `details["failures"]`.

    Raises:
        NotEnoughDataError: There is no champion, and the logs are too short to train one.
        RetryableError: Another night is running.
        SorlError: The policy's part of the night failed. That is recorded first.
    """
    with only_night(workspace, scheduled):
        return _run_stages(Run(stages(workspace), day_to_run(workspace, day, scheduled), scheduled))


def backfill(
    workspace: Workspace,
    first: date | None = None,
    last: date | None = None,
    stages: StagesOf = Stages,
) -> list[Night]:
    """Runs a night for each logged day from `first` to `last`, in order.

    Args:
        workspace: The workspace to run in.
        first: The first day. Default: the earliest in the lake.
        last: The last day. Default: the latest in the lake.
        stages: As for `run_night`.

    Returns:
        The nights' records.

    Raises:
        NotEnoughDataError: No day in the span is logged.
        SorlError: A night failed, as in `run_night`. No later night is run.
    """
    own = stages(workspace)
    with only_night(workspace):
        return [_run_stages(run) for run in runs_between(own, first, last, own.ingest())]


def _run_stages(run: Run) -> Night:
    """The stages in order. `pipelines/nightly.py` lists the same ones as tasks."""
    stages = run.stages
    with run:
        run.note_ingests(stages.ingest() if run.ingests is None else run.ingests)
        with run.policy_part():
            logged = run.logged_days()
            stages.build(logged.to_build)
            run.checked = checked = stages.check_health(logged)
            run.review = stages.review(checked)
            run.plan = plan = stages.plan(checked, run.had_champion)
            if plan.trains:
                stages.fit_prices(plan.folder)
                stages.train(plan.folder, plan.safe_trials)
                stages.train(plan.folder, plan.seed_trials)
                run.gated = stages.decide(plan.folder)
        with run.side_part("The impact model"):
            if days := run.impact_days():
                run.impact = stages.refresh_impact(*days)
        with run.side_part("Publishing"):
            stages.publish()
        night = run.record()
        with run.side_part("The report"):
            stages.report(night)
    return night


@contextmanager
def only_night(workspace: Workspace, scheduled: bool = False) -> Iterator[None]:
    """Holds the nightly lock. A `scheduled` night waits for it; any other is refused at once."""
    patience = _WAIT_SCHEDULED_SECONDS if scheduled else _WAIT_BY_HAND_SECONDS
    with ExitStack() as stack:
        try:
            stack.enter_context(workspace.lock(Lock.NIGHTLY, patience))
        except LockHeldError as error:
            raise LockHeldError(f"Another night, or `sorl gc`, is running. {error}") from None
        yield


def day_to_run(workspace: Workspace, day: date | None, scheduled: bool) -> date | None:
    """The day that was asked for, which for a scheduled night is yesterday by default."""
    from sorl_data.nightly.health import today

    return day or (today(workspace.settings) - timedelta(days=1) if scheduled else None)


def runs_between(
    stages: Stages, first: date | None, last: date | None, ingests: list[IngestRecord]
) -> Iterator[Run]:
    """Yields a run for each logged day of a backfill. The first one reports the `ingests`."""
    from sorl_data.datasets.builder import lake_days

    days = [day for day in lake_days(stages.workspace) if (first or day) <= day <= (last or day)]
    if not days:
        span = (f" from {first}" if first else "") + (f" up to {last}" if last else "")
        refusals = "".join(
            f" {each['file']} was refused: {each['message']}"
            for each in filter(was_refused, ingests)
        )
        raise NotEnoughDataError(f"The lake has no impressions{span}.{refusals}")
    for day in days:
        logger.info(f"The night of {day}")
        own = ingests if day == days[0] else []
        yield Run(stages, day, ingests=own, more_to_come=day != days[-1])
