"""What the checks of `sorl doctor` share."""

from collections.abc import Callable
from typing import Any, Literal

import pyarrow as pa

from sorl_data.errors import SorlError

State = Literal["ok", "warning", "problem"]
Remark = tuple[State, str, str]
"""How grave it is, what was found, and what to do."""

RESTORE = "Restore it from a backup."
READ_ERRORS = (SorlError, OSError, ValueError, pa.ArrowException)


def fault_of(read: Callable[..., object], *arguments: Any) -> str | None:
    """The error that `read(*arguments)` meets, or None."""
    try:
        read(*arguments)
    except READ_ERRORS as error:
        return str(error)
    return None
