"""A server's records and metrics. It has one set of them, however many workers answer."""

import asyncio
from contextlib import AbstractContextManager
from pathlib import Path

from sorl_data.server.metrics import Counted, Metrics, Share
from sorl_data.serving.recorder import Recorder
from sorl_data.storage.locations import Url


class Books:
    """Workers call its coroutines from their own processes, through `calls.Remote`."""

    def __init__(self, records: Path | Url, upload_seconds: float) -> None:
        self._recorder, self._metrics = Recorder(records, upload_seconds), Metrics()

    def running(self) -> AbstractContextManager[None]:
        return self._recorder.running()

    async def record(self, lines: bytes, counted: list[Counted]) -> None:
        """Returns once the records are stored, or raises `RetryableError`."""
        await asyncio.shield(asyncio.wrap_future(self._recorder.submit(lines)))
        self._metrics.count_decisions(counted)

    async def count_request(self, route: str, status: int, seconds: float) -> None:
        self._metrics.count_request(route, status, seconds)

    async def problem(self) -> str | None:
        return self._recorder.problem

    async def metrics(self, shares: list[Share], is_stale: bool) -> bytes:
        return self._metrics.page(shares, is_stale, self._recorder.problem is not None)
