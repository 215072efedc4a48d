"""Sends the product's log to Prefect, so that its UI shows each message under its task."""

import logging
from functools import cache

from sorl_data.support.progress import log_to_stderr


@cache
def send_log_to_prefect() -> None:
    """Adds the handler, once. A level that the program has chosen for `sorl_data` stays."""
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.logging.handlers import APILogHandler

    handler = APILogHandler()
    handler.addFilter(lambda _: bool(TaskRunContext.get() or FlowRunContext.get()))
    package = logging.getLogger("sorl_data")
    package.addHandler(handler)
    if package.level == logging.NOTSET:
        package.setLevel(logging.INFO)


def prepare_log() -> None:
    """Sets up logging in a scheduled run's process or a Dask worker, which no command started."""
    if not send_log_to_prefect.cache_info().currsize:
        log_to_stderr()
        send_log_to_prefect()
