"""Tells the optional webhook of failures, promotions and rollbacks."""

import html
import json
import logging
import os
from datetime import UTC, datetime
from typing import Any

from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


_TIMEOUT_SECONDS = 10


def notify(workspace: Workspace, event: str, message: str, **fields: Any) -> bool:
    """Posts the event as JSON, and returns whether the webhook took it. Never raises."""
    configured = workspace.settings.operations.webhook_url
    url = os.environ.get("SORL_WEBHOOK_URL") or (configured and configured.get_secret_value())
    if not url:
        return False
    import httpx

    body = fields | {
        "event": event,
        "message": message,
        # Chat tools show this one, and would read a log's <!channel> as markup.
        "text": html.escape(f"sorl {event}: {message}", quote=False),
        "workspace": workspace.location,
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
    }

    def hides_url(record: logging.LogRecord) -> bool:
        return url not in record.getMessage()

    # httpx logs the URL of each request at INFO.
    logging.getLogger("httpx").addFilter(hides_url)
    try:
        answer = httpx.post(
            url,
            content=json.dumps(body, default=str),
            headers={"Content-Type": "application/json"},
            timeout=_TIMEOUT_SECONDS,
        )
        fault = None if answer.is_success else f"it answered {answer.status_code}"
    except Exception as error:
        # The URL is often the secret itself, and an error's text may quote it.
        fault = type(error).__name__
    finally:
        logging.getLogger("httpx").removeFilter(hides_url)
    if fault:
        logger.warning(f"the webhook was not told of this {event} event: {fault}.")
    return fault is None
