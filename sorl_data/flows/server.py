"""Finds or starts the Prefect server that a flow reports to."""

import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from sorl_data.errors import RetryableError, SorlError
from sorl_data.storage.files import delete, make_folder, write_atomically
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 300
_STOP_SECONDS = 20


@contextmanager
def connected(workspace: Workspace, lasting_port: int | None = None) -> Iterator[str | None]:
    """Points Prefect at $PREFECT_API_URL, else at the schedule's server, else at a new one.

    With `lasting_port` (0 for any), a new server has the scheduler and the UI.
    Yields the address of a new server, and otherwise None.
    """
    set_prefect_defaults(workspace)
    url = os.environ.get("PREFECT_API_URL") or (lasting_port is None and _of_schedule(workspace))
    with ExitStack() as stack:
        # Two servers that start together would both try to create the database.
        with nullcontext() if url else workspace.lock(Lock.PREFECT):
            address = None if url else stack.enter_context(_own_server(workspace, lasting_port))
            # Imported only now, so that the server starts meanwhile.
            from prefect.settings import PREFECT_API_URL, temporary_settings

            stack.enter_context(temporary_settings({PREFECT_API_URL: url or f"{address}/api"}))
            _require_answer(workspace, address)
        yield address


def set_prefect_defaults(workspace: Workspace) -> None:
    """Sets the variables that Prefect reads as it is imported. What the user has set stays."""
    defaults = {
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "DO_NOT_TRACK": "1",
        "PREFECT_HOME": str(workspace.prefect_home),
        # The command reports failures itself; Prefect would add a traceback for each.
        "PREFECT_LOGGING_LEVEL": "CRITICAL",
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    try:
        Path.home()
    except RuntimeError:  # A container's user may have no name. Prefect's import would fail.
        os.environ["HOME"] = str(workspace.prefect_home)
    # A proxy cannot reach our server on loopback. Python reads the lower-case name first.
    bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if bypassed != "*" and _LOOPBACK not in bypassed.split(","):
        os.environ["no_proxy"] = f"{bypassed},{_LOOPBACK}".lstrip(",")


@contextmanager
def _own_server(workspace: Workspace, lasting_port: int | None) -> Iterator[str]:
    home = make_folder(workspace.prefect_home)
    with _listener(lasting_port or 0) as listener, (home / "server.log").open("wb") as log:
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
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
            delete(home / "address")
        try:
            process.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise SorlError(
            f"Prefect's server cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port, or set PREFECT_API_URL to use a server that is running."
        ) from None


def _require_answer(workspace: Workspace, own_address: str | None) -> None:
    """Waits for the server. Our own has its socket open already, so one request is enough."""
    import httpx
    from prefect import get_client

    patience = {"timeout": _START_SECONDS} if own_address else {}
    with get_client(patience, sync_client=True) as client:
        error = client.api_healthcheck()
    if error is None:
        return
    if own_address:
        home = workspace.prefect_home
        log = home / "server.log"
        # A bucket's cache, and the log with it, is gone by the time that anyone reads this.
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        advice = f"See {log}. {home} holds only Prefect's list of runs, and can be deleted."
        raise SorlError(
            f"Prefect's server did not start ({last_line or 'it said nothing'}). Check that the "
            f"disk has room. {'' if workspace.bucket else advice}"
        )
    cause = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else error
    raise RetryableError(f"The Prefect server at PREFECT_API_URL does not answer: {cause}")


def _of_schedule(workspace: Workspace) -> str | None:
    with suppress(FileNotFoundError):
        address = (workspace.prefect_home / "address").read_text()
        return None if workspace.is_free(Lock.SCHEDULE) else f"{address}/api"
    return None
