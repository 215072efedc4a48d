"""A process that answers requests, as the only one or as one of several."""

import asyncio
import gc
import os
import signal
import socket
import sys
from contextlib import nullcontext
from typing import cast

import uvicorn
from fastapi import FastAPI

from sorl_data.errors import SorlError
from sorl_data.server.app import app_of
from sorl_data.server.books import Books
from sorl_data.server.calls import Channel, Remote
from sorl_data.server.service import Service
from sorl_data.support.progress import log_to_stderr

# Longer than clients keep an idle connection, so that none is closed under a new request.
_KEEP_ALIVE_SECONDS = 620
_SECONDS_TO_FINISH = 25
READY = "ready"


def http_server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    gc.freeze()  # Else a full collection walks every imported module, while requests wait.
    return uvicorn.Server(config)


def main() -> None:
    """Takes the descriptors of the listening socket, and of the socket to its parent."""
    log_to_stderr()
    asyncio.run(_work(*(socket.socket(fileno=int(given)) for given in sys.argv[1:])))


async def _work(listener: socket.socket, to_parent: socket.socket) -> None:
    channel = Channel(*await asyncio.open_connection(sock=to_parent))
    books = Remote(channel)
    try:
        if (orders := await channel.receive()) is None:
            return
        source, settings, token = orders
        service = Service(source, cast(Books, books), settings)
    except (SorlError, OSError) as error:
        channel.send(str(error))
        return
    server = http_server(app_of(service, token, nullcontext))
    # Once it has stopped, uvicorn raises the signal again, which by default is fatal.
    signal.signal(signal.SIGTERM, server.handle_exit)

    async def end_with_parent() -> None:
        await books.listen()
        os._exit(1)  # Nothing can be recorded now, and the next server needs the port.

    listening = asyncio.create_task(end_with_parent())
    channel.send(READY)
    await server.serve([listener])
    listening.cancel()
