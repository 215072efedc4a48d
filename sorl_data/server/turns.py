"""Shares the server's one thread between batches and single requests.

A thread for batches would not do: a request would wait for the interpreter's lock after each of
its system calls.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

# Chosen by hand. A pause is at most three turns long, so batches keep a quarter of the time.
_TURN_SECONDS, _PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.004, 0.001, 0.1


class Turns:
    def __init__(self) -> None:
        self._pausing, self._turn_began, self._ahead = asyncio.Lock(), 0.0, 0

    @contextmanager
    def ahead(self) -> Iterator[None]:
        """Marks a single request as under way."""
        self._ahead += 1
        try:
            yield
        finally:
            self._ahead -= 1

    async def give_way(self) -> None:
        """For a batch to call often. All share one turn, so ten delay a request as one does."""
        async with self._pausing:
            if (turn := perf_counter() - self._turn_began) > _TURN_SECONDS:
                latest = perf_counter() + min(3 * turn, _LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(_PAUSE_SECONDS)
                while self._ahead and perf_counter() < latest:
                    await asyncio.sleep(_PAUSE_SECONDS)
                self._turn_began = perf_counter()
