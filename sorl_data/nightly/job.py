"""The order of a night's stages, and the ways to start one night or a span of them."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta

from sorl_data.datasets.builder import lake_days
from sorl_data.errors import LockHeldError, NotEnoughDataError
from sorl_data.nightly import stages
from sorl_data.nightly.day_selection import find_logged_days
from sorl_data.nightly.health.days import today
from sorl_data.nightly.journal import Journal, was_refused
from sorl_data.nightly.runner import Runner
from sorl_data.records.details import IngestRecord
from sorl_data.records.nights import Night
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# A person is told at once, though a reader of the records may hold the lock for an instant.
_WAIT_BY_HAND_SECONDS = 1
_WAIT_SCHEDULED_SECONDS = 3 * 3600


def _run_stages(
    runner: Runner,
    day: date | None,
    scheduled: bool,
    ingests: list[IngestRecord] | None,
    more_to_come: bool = False,
) -> Night:
    """The night. The caller holds the nightly lock."""
    with Journal(runner, day, more_to_come) as journal:
        run, checked = journal.run, None
        journal.note_ingests(run(stages.ingest_inbox) if ingests is None else ingests)
        with journal.policy_part():
            logged = find_logged_days(runner.workspace, day, scheduled)
            run(stages.build, logged.to_build)
            checked = run(stages.health, logged)
            run(stages.audit, checked)
            run(stages.review_canary, checked)
            plan = run(stages.plan, checked, journal.had_champion)
            if plan.trains:
                run(stages.price_model, plan)
                for trial in plan.safe_trials:  # Each starts from the best one before it.
                    runner.run_each(stages.train, plan, [trial])
                runner.run_each(stages.train, plan, plan.seed_trials)
                run(stages.gate, plan)
        with journal.side_part("The impact model"):
            run(stages.impact_model, day, checked)
        with journal.side_part("Publishing"):
            run(stages.publish)
        night = journal.record()
        with journal.side_part("The report"):
            run(stages.report, night)
    return night


def run_night(workspace: Workspace, day: date | None = None, *, scheduled: bool = False) -> Night:
    """Runs one night: ingests the inbox, trains a candidate, and promotes it if it passes the gate.

    Args:
        workspace: The workspace to run in.
        day: The last day to use; no later one is read. Default: the latest in the lake.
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
    return one_night(Runner(workspace), day, scheduled)


def backfill(
    workspace: Workspace, first: date | None = None, last: date | None = None
) -> list[Night]:
    """Runs a night for each logged day from `first` to `last`, in order.

    Args:
        workspace: The workspace to run in.
        first: The first day. Default: the earliest in the lake.
        last: The last day. Default: the latest in the lake.

    Returns:
        The nights' records.

    Raises:
        NotEnoughDataError: No day in the span is logged.
        SorlError: A night failed, as in `run_night`. No later night is run.
    """
    return nights_between(Runner(workspace), first, last)


def one_night(
    runner: Runner, day: date | None = None, scheduled: bool = False, ingest: bool = True
) -> Night:
    """`run_night` by any runner. Without `ingest`, it leaves the inbox alone."""
    with only_night(runner.workspace, scheduled):
        if scheduled and day is None:
            day = today(runner.workspace.settings) - timedelta(days=1)
        return _run_stages(runner, day, scheduled, None if ingest else [])


def nights_between(runner: Runner, first: date | None, last: date | None) -> list[Night]:
    """`backfill` by any runner. The inbox is taken once, and the first night reports on it."""
    with only_night(runner.workspace):
        ingests, nights = runner.run(stages.ingest_inbox), []
        days = [
            d for d in lake_days(runner.workspace, whole=True) if (first or d) <= d <= (last or d)
        ]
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
            nights.append(_run_stages(runner, day, False, own, more_to_come=day != days[-1]))
        return nights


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
