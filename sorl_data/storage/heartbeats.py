"""Shows that the holder of a lease is alive, by rewriting one object.

A heartbeat only decides when a lease may be taken over. That its old holder can then commit nothing
is the commit log's doing, so a wrong clock or a long pause costs a job and never the data.
"""

import threading
import time
import uuid
from contextlib import suppress

from sorl_data.errors import SorlError
from sorl_data.storage import objects
from sorl_data.storage.commit_log import STORE
from sorl_data.storage.locations import Url

# Chosen by hand: a killed job holds up a rollback this long, and a live one may miss five beats.
LEASE_SECONDS = 60.0
_BEATS_PER_LEASE = 6


class Heartbeat:
    """Beats in a thread from now until `stop`, for a new holder."""

    def __init__(self, workspace: Url) -> None:
        self.holder = uuid.uuid4().hex
        self._url = _folder(workspace) / self.holder
        self._stopped = threading.Event()
        objects.write(self._url, b"")
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Any lease that the holder still has expires at once."""
        self._stopped.set()
        self._thread.join()
        with suppress(SorlError):
            objects.delete(self._url)

    def _beat(self) -> None:
        while not self._stopped.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
            with suppress(SorlError, OSError):
                objects.write(self._url, b"")


def live_holders(workspace: Url, own: Heartbeat | None = None) -> set[str]:
    """Those that beat lately. Our `own` last beat gives the time by the bucket's clock."""
    beats = {found.url.name: found.modified for found in heartbeats_of(workspace)}
    now = beats.get(own.holder if own else "", time.time())
    return {holder for holder, beat in beats.items() if now - beat <= LEASE_SECONDS}


def heartbeats_of(workspace: Url) -> list[objects.StoredObject]:
    return objects.list_objects(_folder(workspace))


def _folder(workspace: Url) -> Url:
    return workspace / STORE / "heartbeats"
