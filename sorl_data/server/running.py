"""Runs the app until it is told to stop."""

import logging
import signal
import socket
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn

from sorl_data.errors import SorlError
from sorl_data.server.app import create_app
from sorl_data.server.guard import check_exposure
from sorl_data.settings.serving import ServingSettings

if TYPE_CHECKING:  # The light wheel has no workspace.
    from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# Longer than clients keep an idle connection, so that none is closed under a new request.
_KEEP_ALIVE_SECONDS = 620
_SECONDS_TO_FINISH = 25


def serve(
    workspace: "Workspace | None",
    folder: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    *,
    records: str | Path | None = None,
    settings: ServingSettings | None = None,
) -> None:
    """Answers decisions over HTTP until SIGTERM or Ctrl-C, then finishes those under way.

    Args:
        workspace, folder, token, records, settings: As for `create_app`.
        host: The address to listen on. Any but loopback needs a `token`.
        port: 0 picks a free one. The log says which.

    Raises:
        SorlError: There is nothing to serve, the port is taken, or the token is missing or short.
    """
    check_exposure(host, token)
    config = uvicorn.Config(
        create_app(workspace, folder, token, records=records, settings=settings),
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    server = uvicorn.Server(config)
    with _listen(host, port, config.backlog) as listener:
        # Once it has stopped, uvicorn raises the signal again, which by default is fatal.
        in_main_thread = threading.current_thread() is threading.main_thread()
        stops = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        earlier = {stop: signal.signal(stop, server.handle_exit) for stop in stops}
        try:
            shown = f"[{host}]" if ":" in host else host
            logger.info(
                f"Listening on http://{shown}:{listener.getsockname()[1]} (the API is at /docs)."
            )
            server.run([listener])
        finally:
            for stop, handler in earlier.items():
                signal.signal(stop, handler)
    logger.info("Stopped.")


def _listen(host: str, port: int, backlog: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=backlog)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", "a port is from 0 to 65535")
        raise SorlError(f"Cannot listen on port {port} of {host}: {cause}.") from None
    # asyncio does not set this on a socket made here, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
