"""Keeps several workers on one listening socket, and keeps the books for all of them."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from sorl_data.errors import SorlError
from sorl_data.server import worker
from sorl_data.server.calls import Channel, answer_calls
from sorl_data.server.parts import Parts

logger = logging.getLogger(__name__)

_RESTART_SECONDS = 1.0


class Workers:
    def __init__(self, parts: Parts, token: str | None, count: int) -> None:
        self._books, self._orders = parts.books, (parts.source, parts.settings, token)
        self._count, self._started = count, 0
        self._processes: set[asyncio.subprocess.Process] = set()
        self._is_stopping = False
        self._failure: str | None = None

    def run(self, listener: socket.socket, announce: Callable[[], None]) -> None:
        """Calls `announce` when every worker is ready, and returns when they have stopped."""

        async def keep_all() -> None:
            await asyncio.gather(*(self._keep(listener, announce) for _ in range(self._count)))

        with self._books.running():
            asyncio.run(keep_all())
        if self._failure:
            raise SorlError(self._failure)

    def stop(self, *_: object) -> None:
        """Has each worker finish its requests. A signal handler may call it."""
        self._is_stopping = True
        for process in self._processes.copy():
            with suppress(ProcessLookupError):
                process.terminate()

    async def _keep(self, listener: socket.socket, announce: Callable[[], None]) -> None:
        """Runs one worker, and another whenever that dies."""
        has_started = False
        while not self._is_stopping:
            process, channel = await self._start(listener)
            if (report := await channel.receive()) == worker.READY:
                if not has_started:
                    has_started, self._started = True, self._started + 1
                    if self._started == self._count:
                        announce()
                await answer_calls(channel, self._books)
            channel.close()
            code = await process.wait()
            self._processes.remove(process)
            if self._is_stopping:
                return
            cause = f"A worker ended with {code}." if report in (None, worker.READY) else report
            if has_started:
                logger.error(f"{cause} Another takes its place.")
                await asyncio.sleep(_RESTART_SECONDS)
            else:
                self._failure = cause
                self.stop()

    async def _start(self, listener: socket.socket) -> tuple[asyncio.subprocess.Process, Channel]:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = listener.fileno(), theirs.fileno()
            path = f"import sys; sys.path[:] = {list(map(str, sys.path))}"  # The same package.
            program = f"{path}; from {worker.__name__} import main; main()"
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-c", program, *map(str, descriptors)),
                pass_fds=descriptors,
                env={"OMP_NUM_THREADS": "1", **os.environ},
                start_new_session=True,  # Ctrl-C is for this process, which passes it on.
            )
        self._processes.add(process)
        if self._is_stopping:
            self.stop()
        channel = Channel(*await asyncio.open_connection(sock=ours))
        channel.send(self._orders)
        return process, channel
