"""Splits the body of a batch into its requests as it arrives.

Parsed in one call, a large body would hold up every other request for seconds, and would take
twenty times its size in memory before its requests could be counted.
"""

import codecs
import json
import re
from collections.abc import AsyncIterator
from typing import Any, NoReturn

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

MAX_REQUEST_BYTES = 1_000_000
"""For one decision. That holds a day of 1,440 steps, its token and a correction of every step."""
REQUEST_TOO_LARGE = "One decision's request may hold 1 MB."

_OPENING = re.compile(r'\s*\{\s*"requests"\s*:\s*\[\s*', re.ASCII)
_COMMA = re.compile(r"\s*,\s*", re.ASCII)
_CLOSING = re.compile(r"\s*\]\s*\}\s*\Z", re.ASCII)
_ANOTHER_FIELD = re.compile(r"\s*\]\s*,", re.ASCII)
_SHAPE = 'body: a batch is {"requests": [...]}, with no other field'
_UNREADABLE = "The body cannot be read as JSON in UTF-8."


async def read_requests(body: AsyncIterator[bytes]) -> AsyncIterator[tuple[str, Any]]:
    """Yields each request's text, and what that parses to."""
    window = _Window(body)
    try:
        await window.fill()
        if not window.skip(_OPENING):
            raise HTTPException(422, _SHAPE)
        has_more = not window.is_at("]")
        while has_more:
            yield window.take_value()
            await window.fill()
            has_more = window.skip(_COMMA)
        window.require_end()
    except (ValueError, RecursionError, ClientDisconnect):
        raise HTTPException(400, _UNREADABLE) from None


class _Window:
    """The part of the body around the place that has been read to."""

    def __init__(self, body: AsyncIterator[bytes]) -> None:
        self._body, self._decoder = body, codecs.getincrementaldecoder("utf-8-sig")()
        self._parser = json.JSONDecoder()
        self._text, self._at, self._dropped, self._is_whole = "", 0, 0, False

    async def fill(self) -> None:
        """Reads on, so that any request of a legal size is in view."""
        if self._is_whole or len(self._text) - self._at > MAX_REQUEST_BYTES:
            return
        parts = [self._text[self._at :]]
        length = len(parts[0])
        while not self._is_whole and length < 1.5 * MAX_REQUEST_BYTES:
            chunk = await anext(self._body, None)
            self._is_whole = chunk is None
            parts.append(self._decoder.decode(chunk or b"", final=self._is_whole))
            length += len(parts[-1])
        self._text, self._at, self._dropped = "".join(parts), 0, self._dropped + self._at

    def skip(self, pattern: re.Pattern[str]) -> bool:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found is not None

    def is_at(self, text: str) -> bool:
        return self._text.startswith(text, self._at)

    def take_value(self) -> tuple[str, Any]:
        start = self._at
        try:
            value, self._at = self._parser.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            is_cut_off = error.msg.startswith("Unterminated") and not self._is_whole
            if not is_cut_off and error.pos - start < MAX_REQUEST_BYTES:
                self._refuse_at(error.pos)
        else:
            if self._at - start <= MAX_REQUEST_BYTES:
                return self._text[start : self._at], value
        raise HTTPException(413, REQUEST_TOO_LARGE)

    def require_end(self) -> None:
        if self.skip(_ANOTHER_FIELD):
            raise HTTPException(422, _SHAPE)
        if not (self._is_whole and self.skip(_CLOSING)):
            self._refuse_at(self._at)

    def _refuse_at(self, place: int) -> NoReturn:
        raise HTTPException(
            422, f"The body is not valid JSON, at character {self._dropped + place}."
        )
