"""Lets a worker await the coroutines of an object in its parent, over a private socket."""

import asyncio
import pickle
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

_LENGTH_BYTES = 8


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            content = pickle.dumps(message)
            self._writer.write(len(content).to_bytes(_LENGTH_BYTES) + content)

    async def receive(self) -> Any:
        """The next message, or None once the other process has gone."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return pickle.loads(await self._reader.readexactly(length))
        return None

    def close(self) -> None:
        self._writer.close()


async def answer_calls(channel: Channel, target: object) -> None:
    """Runs the calls of a `Remote` on `target`, many at a time, until the caller has gone."""

    async def answer(number: int, name: str, arguments: tuple[object, ...]) -> None:
        try:
            channel.send((number, await getattr(target, name)(*arguments)))
        except Exception as error:
            channel.send((number, error))

    async with asyncio.TaskGroup() as tasks:
        while call := await channel.receive():
            tasks.create_task(answer(*call))


class Remote:
    """Has the coroutines of the target of `answer_calls`, while `listen` runs."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._numbers = channel, count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    async def listen(self) -> None:
        """Returns once the other process has gone."""
        while reply := await self._channel.receive():
            if not (future := self._waiting.pop(reply[0])).cancelled():
                future.set_result(reply[1])

    async def _call(self, name: str, *arguments: object) -> Any:
        number = next(self._numbers)
        future = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._channel.send((number, name, arguments))
        if isinstance(result := await future, Exception):
            raise result
        return result
