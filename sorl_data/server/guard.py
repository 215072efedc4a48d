"""Turns a request away before its body is read: a missing token, a foreign host, too many bytes."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sorl_data.errors import SorlError
from sorl_data.server.batch_reading import MAX_REQUEST_BYTES, REQUEST_TOO_LARGE

_OPEN_PATHS = ("/health", "/docs", "/openapi.json")
_SHORTEST_TOKEN = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise SorlError(
            f"Other machines could reach {host or 'every address'}, so it needs a token. "
            "Set SORL_TOKEN, or serve on 127.0.0.1."
        )
    if token is not None and not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", token):
        raise SorlError(
            f"A token has at least {_SHORTEST_TOKEN} ASCII characters and no spaces. "
            "`openssl rand -hex 16` makes one."
        )


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, max_body_mb: float) -> None:
        self._app, self._token = app, token
        self._max_body = max_body_mb * 1e6

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if too_large := self._too_large(scope, received):
                raise HTTPException(413, too_large)
            return message

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive_within_limit, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self._token is None:
            # Else a web page could point its own name at this machine, and write decisions.
            host = re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")
            if not is_loopback(host):
                detail = "Without a token, only requests addressed to localhost are answered."
                return JSONResponse({"detail": detail}, 403)
        elif scope["path"] not in _OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.encode(), self._token.encode())
            if scheme.lower() != "bearer" or not matches:
                detail = "Send the server's token as `Authorization: Bearer TOKEN`."
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if too_large := self._too_large(scope, float(headers.get("content-length", 0))):
            return JSONResponse({"detail": too_large}, 413)
        return None

    def _too_large(self, scope: Scope, size: float) -> str | None:
        if size > self._max_body:
            return f"A request may hold {self._max_body / 1e6:g} MB. Send smaller batches."
        if size > MAX_REQUEST_BYTES and not scope["path"].endswith("/decide_many"):
            return REQUEST_TOO_LARGE
        return None
