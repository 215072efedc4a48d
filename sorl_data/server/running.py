"""Runs the app until it is told to stop."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

from sorl_data.errors import SorlError
from sorl_data.server.app import app_of
from sorl_data.server.guard import check_exposure
from sorl_data.server.parts import parts_of
from sorl_data.server.service import Service
from sorl_data.server.worker import http_server
from sorl_data.server.workers import Workers
from sorl_data.settings.serving import ServingSettings

if TYPE_CHECKING:  # The light wheel has no workspace.
    from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_BACKLOG = 2048


def serve(
    workspace: "Workspace | None",
    folder: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    *,
    records: str | Path | None = None,
    settings: ServingSettings | None = None,
    workers: int = 1,
) -> None:
    """Answers decisions over HTTP until SIGTERM or Ctrl-C, then finishes those under way.

    Args:
        workspace, folder, token, records, settings: As for `create_app`.
        host: The address to listen on. Any but loopback needs a `token`.
        port: 0 picks a free one. The log says which.
        workers: How many processes answer. Each uses a core, and loads the policies.

    Raises:
        SorlError: There is nothing to serve, the port is taken, or the token is missing or short.
    """
    check_exposure(host, token)
    if workers < 1:
        raise SorlError(f"A server needs at least one worker, not {workers}.")
    parts = parts_of(workspace, folder, records, settings)
    with _listen(host, port) as listener:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        announce = partial(logger.info, f"Listening on {address} (the API is at /docs).")
        if workers == 1:
            server = http_server(app_of(Service(*parts), token, parts.books.running))
            # Once it has stopped, uvicorn raises the signal again, which by default is fatal.
            with _on_signals(server.handle_exit):
                announce()
                server.run([listener])
        else:
            several = Workers(parts, token, workers)
            with _on_signals(several.stop):
                several.run(listener, announce)
    logger.info("Stopped.")


@contextmanager
def _on_signals(stop: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", "a port is from 0 to 65535")
        raise SorlError(f"Cannot listen on port {port} of {host}: {cause}.") from None
    # asyncio does not set this on a socket made here, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
