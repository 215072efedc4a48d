"""Tells the optional webhook of failures, promotions and rollbacks."""

import html
import json
import logging
import os
import time
import uuid
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


_TIMEOUT_SECONDS = 10
# Chosen by hand. A webhook is tried for about a minute. One that stays down then gets each event
# once for a while, so that a night with a hundred refused files does not wait a hundred minutes.
_PAUSES_SECONDS, _RETRY_SECONDS, _DOWN_SECONDS = (1, 4, 15, 30), 60, 600
_down_until: dict[str, float] = {}


class _Fault(NamedTuple):
    cause: str
    may_pass: bool
    asked_pause: int | None = None


def notify(workspace: Workspace, event: str, message: str, **fields: Any) -> bool:
    """Posts the event as JSON, and returns whether the webhook took it. Never raises."""
    configured = workspace.settings.operations.webhook_url
    url = os.environ.get("SORL_WEBHOOK_URL") or (configured and configured.get_secret_value())
    if not url:
        return False
    body = fields | {
        "event": event,
        "event_id": uuid.uuid4().hex,  # A POST whose answer was lost arrives twice.
        "message": message,
        # Chat tools show this one, and would read a log's <!channel> as markup.
        "text": html.escape(f"sorl {event}: {message}", quote=False),
        "workspace": workspace.location,
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    if fault := _deliver(url, json.dumps(body, default=str)):
        logger.warning(f"the webhook was not told of this {event} event: {fault.cause}.")
    return fault is None


def _deliver(url: str, body: str) -> _Fault | None:
    started = time.monotonic()
    pauses = [] if started < _down_until.get(url, started) else list(_PAUSES_SECONDS)
    while (fault := _post(url, body)) and fault.may_pass:
        left = started + _RETRY_SECONDS - time.monotonic()
        if not pauses or left <= 0:
            _down_until[url] = time.monotonic() + _DOWN_SECONDS
            return fault
        usual = pauses.pop(0)
        pause = min(usual if fault.asked_pause is None else fault.asked_pause, left)
        logger.info(f"The webhook failed ({fault.cause}), and is tried again in {pause:.0f} s.")
        time.sleep(pause)
    _down_until.pop(url, None)
    return fault


def _post(url: str, body: str) -> _Fault | None:
    import httpx

    def hides_url(record: logging.LogRecord) -> bool:
        return url not in record.getMessage()

    # httpx logs the URL of each request at INFO.
    logging.getLogger("httpx").addFilter(hides_url)
    try:
        headers = {"Content-Type": "application/json"}
        answer = httpx.post(url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS)
    except Exception as error:
        passing = httpx.TimeoutException | httpx.NetworkError | httpx.RemoteProtocolError
        # The URL is often the secret itself, and an error's text may quote it.
        return _Fault(type(error).__name__, isinstance(error, passing | httpx.ProxyError))
    finally:
        logging.getLogger("httpx").removeFilter(hides_url)
    if answer.is_success:
        return None
    may_pass = answer.is_server_error or answer.status_code in (408, 429)
    asked = answer.headers.get("Retry-After", "")
    pause = int(asked) if asked.isdecimal() and len(asked) < 10 else None
    return _Fault(f"it answered {answer.status_code}", may_pass, pause)
