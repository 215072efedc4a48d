"""Answers a batch in short turns, between which the server answers its other requests.

Only texts are kept from turn to turn, since the garbage collector would stall over so many objects.
"""

import json
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from sorl_data.server.batch_reading import read_requests
from sorl_data.server.messages import DecisionRequest
from sorl_data.server.metrics import Counted
from sorl_data.server.service import Service, outcome_of
from sorl_data.server.turns import Turns

# Chosen by hand, so that a part is decided in 5 to 10 ms.
_REQUESTS_IN_A_PART, _STEPS_IN_A_PART, _CHARACTERS_IN_A_PART = 16, 1000, 100_000
_ANSWERS_AT_ONCE = 32


class Batches:
    def __init__(self, service: Service, turns: Turns) -> None:
        self._service, self._max_batch = service, service.settings.max_batch
        self._give_way = turns.give_way

    async def answer(self, body: AsyncIterator[bytes], record: bool) -> Response:
        texts, parts = await self._read(body)
        rollout = self._service.rollout  # Read once, so that a batch never straddles a change.
        answers, lines = [b""] * len(texts), [b""] * len(texts)
        counted: list[Counted] = []
        for part in parts:
            await self._give_way()
            outcome = outcome_of(rollout, [_validated(texts[at], at) for at in part], record)
            for at, answer, line in zip(part, outcome.answers, outcome.lines, strict=True):
                answers[at], lines[at] = answer.model_dump_json().encode(), line
            counted += outcome.counted
        await self._service.record(lines, counted)
        return self._response(answers)

    async def _read(self, body: AsyncIterator[bytes]) -> tuple[list[str], list[list[int]]]:
        """The requests, and their positions in parts. Those at one step are decided together."""
        texts: list[str] = []
        parts: dict[tuple[int, int], list[list[int]]] = defaultdict(lambda: [[]])
        async for text, parsed in read_requests(body):
            if len(texts) == self._max_batch:
                raise HTTPException(413, f"A batch may hold {self._max_batch} requests.")
            step, lag = _progress(parsed)
            alike = parts[step, lag]
            if alike[-1] and (
                len(alike[-1]) == _REQUESTS_IN_A_PART
                or len(alike[-1]) * step > _STEPS_IN_A_PART
                or sum(len(texts[at]) for at in alike[-1]) > _CHARACTERS_IN_A_PART
            ):
                alike.append([])
            alike[-1].append(len(texts))
            texts.append(text)
            await self._give_way()
        return texts, [part for alike in parts.values() for part in alike]

    def _response(self, answers: list[bytes]) -> Response:
        opening, closing = b'{"decisions":[', b"]}"

        async def chunks() -> AsyncIterator[bytes]:
            yield opening
            for start in range(0, len(answers), _ANSWERS_AT_ONCE):
                await self._give_way()
                yield b"," * (start > 0) + b",".join(answers[start : start + _ANSWERS_AT_ONCE])
            yield closing

        length = len(opening + closing) + sum(map(len, answers)) + len(answers[1:])
        headers = {"Content-Length": str(length)}
        return StreamingResponse(chunks(), headers=headers, media_type="application/json")


def _progress(unchecked: Any) -> tuple[int, int]:
    """The step and the lag of a request. Any will do for one that is going to be refused."""
    fields = unchecked if isinstance(unchecked, dict) else {}
    history, step, lag = map(fields.get, ("history", "step", "report_lag"))
    if not isinstance(step, int):
        step = len(history) if isinstance(history, list) else 0
    return step, lag if isinstance(lag, int) else 0


def _validated(text: str, position: int) -> DecisionRequest:
    try:
        return DecisionRequest.model_validate(json.loads(text))
    except ValidationError as error:
        problems = error.errors(include_url=False)
        raise RequestValidationError(
            [each | {"loc": ("body", "requests", position, *each["loc"])} for each in problems]
        ) from None
