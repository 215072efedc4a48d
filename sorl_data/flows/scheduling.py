"""Makes the nightly flow fire on a cron schedule."""

import asyncio
import hashlib
import logging
import os
import re
import signal
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

from sorl_data.errors import LockHeldError, SorlError
from sorl_data.flows.running import load_flow
from sorl_data.flows.server import connected, set_prefect_defaults
from sorl_data.storage.locks import Lock
from sorl_data.support.zones import known_zone
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


def schedule(
    workspace: Workspace, cron: str, timezone: str | None = None, port: int = 0, now: bool = False
) -> None:
    """Runs a night at each time that `cron` names, until the process is stopped.

    A night is also run at once if a time has passed since the last run, or that run failed.

    Args:
        workspace: The workspace to run in.
        cron: Five fields, as Prefect reads them.
        timezone: The zone of those times. Default: the workspace's.
        port: The port of the server that is started on loopback if $PREFECT_API_URL is not set.
            Default: any free one.
        now: Run a night at once in any case.

    Raises:
        SorlError: The schedule or the zone is wrong, the port is taken, or another schedule runs.
    """
    timezone = timezone or workspace.settings.timezone
    set_prefect_defaults(workspace)
    upcoming = next_time(cron, timezone, datetime.now(UTC))
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        try:
            stack.enter_context(workspace.lock(Lock.SCHEDULE, wait_seconds=1))
        except LockHeldError:
            raise SorlError(
                f"Another `sorl schedule` is running on {workspace.location}."
            ) from None
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.getsignal(number))
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        address = stack.enter_context(connected(workspace, port))
        from prefect import get_client
        from prefect.runner import Runner
        from prefect.schedules import Cron

        name = deployment_name(workspace)
        runner = Runner(name, limit=1)
        deployment = runner.add_flow(
            load_flow("nightly"),
            name,
            schedule=Cron(cron, timezone=timezone),
            parameters={"workspace": workspace.location, "scheduled": True},
            paused=False,
        )
        logger.info(
            f"Scheduled sorl-nightly/{name}. The next run is at {upcoming:%Y-%m-%d %H:%M %Z}."
        )
        if address:
            logger.info(f"Prefect's UI is at {address}")
        if missed := was_missed(workspace, cron, timezone, datetime.now(UTC)):
            logger.info("The last run failed, or one has been missed since, so one starts now.")
        if now or missed:
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(deployment)  # type: ignore[arg-type]

        async def until_stopped() -> None:
            # The runner ends its runs and pauses the schedule on SIGTERM, as it must on Ctrl-C.
            signal.signal(signal.SIGINT, runner.handle_sigterm)
            await runner.start()

        asyncio.run(until_stopped())
    logger.info("The schedule has stopped.")


def next_time(cron: str, timezone: str, after: datetime) -> datetime:
    """The first time from `after` on at which Prefect's scheduler would start a run."""
    from prefect.server.schemas.schedules import CronSchedule

    try:
        zone = known_zone(timezone)
    except ValueError as error:
        raise SorlError(f"{error}.") from None
    wrong = f'{cron!r} is not a schedule such as "0 3 * * *".'
    if len(cron.split()) != 5:
        raise SorlError(f"{wrong} Give five fields.")
    try:
        times = asyncio.run(CronSchedule(cron=cron, timezone=zone.key).get_dates(1, after))
        return times[0].astimezone(zone)
    except (ValueError, IndexError):
        raise SorlError(f"{wrong} A field is out of range, or no day fits them all.") from None


def was_missed(workspace: Workspace, cron: str, timezone: str, moment: datetime) -> bool:
    """Whether the last run failed, or another was due by `moment`. A new workspace missed none."""
    from sorl_data.nightly import read_nights

    return any(
        last.verdict == "failed"
        or next_time(cron, timezone, datetime.fromisoformat(last.finished_at)) < moment
        for last in read_nights(workspace)[-1:]
    )


def deployment_name(workspace: Workspace) -> str:
    """The folder's name with a hash of its path, so that workspaces can share a server."""
    digest = hashlib.sha256(os.fsencode(workspace.location)).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '-', workspace.root.name)}-{digest}"
