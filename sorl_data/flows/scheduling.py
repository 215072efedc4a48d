"""Makes the nightly flow fire on a cron schedule."""

import hashlib
import logging
import re
import signal
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from sorl_data.errors import RetryableError, SorlError
from sorl_data.flows.running import load_flow
from sorl_data.flows.server import SCHEDULE_LOCK, connected
from sorl_data.workspace import Workspace
from sorl_data.zones import known_zone

if TYPE_CHECKING:
    from prefect.runner import Runner

logger = logging.getLogger(__name__)


def schedule(
    workspace: Workspace, cron: str, timezone: str | None = None, port: int = 0, now: bool = False
) -> None:
    """Runs a night whenever `cron` says, in `timezone` (by default the workspace's), until stopped.

    Without $PREFECT_API_URL it starts a Prefect server on loopback, at `port` or any free one.
    One night is run at once if `now`, or if a time has passed since the last run.
    """
    timezone = timezone or workspace.settings.timezone
    previous, upcoming = cron_times(cron, timezone, datetime.now(UTC))
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        try:
            stack.enter_context(workspace.lock(SCHEDULE_LOCK, wait_seconds=1))
        except RetryableError:
            raise SorlError(f"Another `sorl schedule` is running on {workspace.root}.") from None
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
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
            parameters={"workspace": str(workspace.root), "scheduled": True},
            paused=False,
        )
        logger.info(
            f"Scheduled sorl-nightly/{name}. The next run is at {upcoming:%Y-%m-%d %H:%M %Z}."
        )
        if address:
            logger.info(f"Prefect's UI is at {address}")
        missed = was_missed(workspace, previous)
        if missed:
            logger.info(
                f"No run has finished since {previous:%Y-%m-%d %H:%M %Z}, so one starts now."
            )
        if now or missed:
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(deployment)  # type: ignore[arg-type]
        _serve(runner)
    logger.info("The schedule has stopped.")


def cron_times(cron: str, timezone: str, moment: datetime) -> tuple[datetime, datetime]:
    """The last time that `cron` names before `moment`, and the first after it."""
    from cronsim import CronSim, CronSimError

    try:
        local = moment.astimezone(known_zone(timezone))
    except ValueError as error:
        raise SorlError(f"{error}.") from None
    try:
        if len(cron.split()) != 5:
            raise CronSimError("Give five fields")
        return next(CronSim(cron, local, reverse=True)), next(CronSim(cron, local))
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "It names no time"
        raise SorlError(f'{cron!r} is not a schedule such as "0 3 * * *". {cause}.') from None


def was_missed(workspace: Workspace, due: datetime) -> bool:
    """Whether the last run is from before `due`, or failed. A new workspace has missed nothing."""
    from sorl_data.nightly import read_nights

    nights = read_nights(workspace)
    return bool(nights) and (
        nights[-1].verdict == "failed" or datetime.fromisoformat(nights[-1].finished_at) < due
    )


def deployment_name(workspace: Workspace) -> str:
    """Two workspaces of one name must not take over each other's schedule on a shared server."""
    digest = hashlib.sha256(bytes(workspace.root)).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '-', workspace.root.name)}-{digest}"


def _serve(runner: "Runner") -> None:
    import asyncio

    async def until_stopped() -> None:
        # The runner ends its runs and pauses the schedule on SIGTERM, and so shall it on Ctrl-C.
        signal.signal(signal.SIGINT, runner.handle_sigterm)
        await runner.start()

    before = signal.getsignal(signal.SIGINT)
    try:
        asyncio.run(until_stopped())
    finally:
        signal.signal(signal.SIGINT, before)
