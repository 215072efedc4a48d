"""Pickles what passes between a flow and its workers, who each have their own view of a workspace.

In a bucket, every process keeps the workspace's files in another folder. So paths travel without
their root, and a temporary file, which no commit stores, travels through the bucket.
"""

import io
import pickle
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sorl_data.storage import objects
from sorl_data.storage.files import STAGING_PREFIX, delete
from sorl_data.storage.locations import Url
from sorl_data.workspace import Workspace

# A flow that is killed leaves its files in the bucket. No living one waits this long for a result.
_ABANDONED_SECONDS = 86_400


@dataclass(frozen=True)
class Transport:
    workspace: Workspace
    job: str | None = None
    """Given on a worker, whose temporary files then go with its result."""

    def pack(self, content: Any) -> bytes:
        class Pickler(pickle.Pickler):
            persistent_id = self._send

        Pickler(packed := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(content)
        return packed.getvalue()

    def unpack(self, packed: bytes) -> Any:
        class Unpickler(pickle.Unpickler):
            persistent_load = self._receive

        return Unpickler(io.BytesIO(packed)).load()

    def clear(self, job: str) -> None:
        """Deletes the files of `job` that nobody received, and those of flows that were killed."""
        if isinstance(place := self._in_transit, Url):
            for each in objects.list_objects(place):
                is_abandoned = time.time() - each.modified > _ABANDONED_SECONDS
                if each.url.name.startswith(job) or is_abandoned:
                    objects.delete(each.url)

    @property
    def _in_transit(self) -> Path | Url:
        return self.workspace.place_of(self.workspace.scratch / "in-transit")

    def _send(self, part: Any) -> tuple[Any, ...] | None:
        if isinstance(part, Workspace):
            return "workspace", part.settings
        if not (isinstance(part, Path) and part.is_relative_to(self.workspace.root)):
            return None
        name = part.relative_to(self.workspace.root).as_posix()
        is_temporary = self.job and f"/{STAGING_PREFIX}" in f"/{name}"
        if is_temporary and isinstance(place := self._in_transit, Url):
            url = place / f"{self.job}-{uuid.uuid4().hex}"
            objects.write(url, part)
            delete(part)
            return "file", name, url
        return "path", name

    def _receive(self, sent: tuple[Any, ...]) -> Workspace | Path:
        kind, *about = sent
        if kind == "workspace":
            return replace(self.workspace, settings=about[0])
        path: Path = self.workspace.root / about[0]
        if kind == "file":
            objects.download(about[1], path)
            objects.delete(about[1])
        return path
