"""What a fault is, wherever it strikes."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple


class Operation(NamedTuple):
    name: str
    path: str
    writes: bool


class Fault(NamedTuple):
    kind: str
    """kill: SIGKILL just before the operation. fail: it is not done, and gives an error.
    timeout: it is done, but its answer is lost."""
    at: int
    """The operation's place in the run, from 0."""


@dataclass
class Trace:
    """The storage operations of one run, and the fault that it is to meet."""

    fault: Fault | None = None
    operations: list[Operation] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def note(self, operation: Operation) -> str | None:
        """Returns the kind of the fault, if it strikes this operation."""
        with self._lock:
            self.operations.append(operation)
            strikes = self.fault and self.fault.at == len(self.operations) - 1
            return self.fault.kind if strikes else None
