"""Finds or starts the Prefect server that a flow reports to."""

import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sorl_data.errors import RetryableError, SorlError
from sorl_data.storage.files import write_atomically
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

SCHEDULE_LOCK = "schedule"
_START_SECONDS = 300
_STOP_SECONDS = 20


@contextmanager
def connected(workspace: Workspace, lasting_port: int | None = None) -> Iterator[str | None]:
    """Points Prefect at $PREFECT_API_URL, else at the schedule's server, else at a new one.

    With `lasting_port` (0 for any), a new server has the scheduler and the UI.
    Yields the address of a new server, and otherwise None.
    """
    _set_defaults(workspace)
    url = os.environ.get("PREFECT_API_URL") or (lasting_port is None and _of_schedule(workspace))
    with ExitStack() as stack:
        address = None if url else stack.enter_context(_own_server(workspace, lasting_port))
        # Imported only now, so that the server starts meanwhile.
        from prefect.settings import PREFECT_API_URL, temporary_settings

        stack.enter_context(temporary_settings({PREFECT_API_URL: url or f"{address}/api"}))
        _require_answer(workspace, address)
        yield address


def _set_defaults(workspace: Workspace) -> None:
    """Prefect reads these as it is imported. What the user has set stays."""
    defaults = {
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "DO_NOT_TRACK": "1",
        "PREFECT_HOME": str(_home(workspace)),
        # The command reports failures itself; Prefect would add a traceback for each.
        "PREFECT_LOGGING_LEVEL": "CRITICAL",
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


@contextmanager
def _own_server(workspace: Workspace, lasting_port: int | None) -> Iterator[str]:
    home = _home(workspace)
    home.mkdir(exist_ok=True)
    with _listener(lasting_port or 0) as listener, (home / "server.log").open("wb") as log:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = {
            "PREFECT_HOME": str(home),
            "PREFECT_LOGGING_LEVEL": "WARNING",
            "PREFECT_UI_API_URL": "/api",
            # By default, any page open in a browser on this machine could start a run.
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        }
        if lasting_port is None:
            settings |= {"PREFECT__SERVER_EPHEMERAL": "1", "PREFECT_UI_ENABLED": "false"}
        logger.info("Starting a Prefect server")
        script = Path(__file__).with_name("_server_process.py")
        process = subprocess.Popen(
            [sys.executable, "-P", script, str(listener.fileno())],
            env=os.environ | settings,
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            # Ctrl-C must not reach it before the run has reported how it ended.
            start_new_session=True,
        )
    try:
        if lasting_port is not None:
            write_atomically(home / "address", address)
        yield address
    finally:
        if lasting_port is not None:
            (home / "address").unlink(missing_ok=True)
        try:
            process.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise SorlError(
            f"Prefect's server cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port, or set PREFECT_API_URL to use a server that is running."
        ) from None


def _require_answer(workspace: Workspace, own_address: str | None) -> None:
    """Our own server's socket is open already, so a request waits until it has started."""
    import httpx
    from prefect import get_client

    patience = {"timeout": _START_SECONDS} if own_address else {}
    with get_client(patience, sync_client=True) as client:
        error = client.api_healthcheck()
    if error is None:
        return
    if own_address:
        home = _home(workspace)
        raise SorlError(
            f"Prefect's server did not start: see {home / 'server.log'}, and check that the disk "
            f"has room. {home} holds only Prefect's list of runs, and can be deleted."
        )
    cause = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else error
    raise RetryableError(f"The Prefect server at PREFECT_API_URL does not answer: {cause}")


def _of_schedule(workspace: Workspace) -> str | None:
    try:
        with workspace.lock(SCHEDULE_LOCK, wait_seconds=0):
            return None
    except RetryableError:
        with suppress(FileNotFoundError):
            return f"{(_home(workspace) / 'address').read_text()}/api"
    return None


def _home(workspace: Workspace) -> Path:
    return workspace.root / "prefect"
