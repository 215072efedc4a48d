"""Logs the progress of long loops, and shows the product's log on standard error."""

import logging
import sys
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import TypeVar

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 5.0


def track(items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yields the items, with a line now and then: readable on a terminal and in a log file."""
    last_line = monotonic()
    for done, item in enumerate(items):
        if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            logger.info(f"{label}: {done:,} of {len(items):,}")
            last_line = monotonic()
        yield item


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        print(level + record.getMessage(), file=sys.stderr, flush=True)


_CONSOLE = _Console()


def log_to_stderr() -> None:
    """Shows progress and warnings as the command does. Standard output is left to data."""
    package = logging.getLogger("sorl_data")
    package.setLevel(logging.INFO)
    package.addHandler(_CONSOLE)
    # Prefect puts a handler on the root logger, which would print each line again.
    package.propagate = False
