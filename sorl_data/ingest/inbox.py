"""Takes what is new in the workspace's inbox, and leaves the files where they are."""

import fcntl
import hashlib
import json
import signal
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sorl_data import lake
from sorl_data.contracts import DELIVERED_TABLES
from sorl_data.errors import SorlError
from sorl_data.ingest.batching import in_batches
from sorl_data.ingest.deliveries import FileDelivery
from sorl_data.ingest.finding import Request, outcomes_last, signature, sources_under
from sorl_data.ingest.mappings import formats_to_try
from sorl_data.ingest.reading_ahead import read_ahead
from sorl_data.ingest.results import IngestResult
from sorl_data.lake.layout import FORMAT_VERSION, read_record
from sorl_data.lake.transactions import transaction
from sorl_data.progress import track
from sorl_data.storage.files import write_json
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace


def ingest_inbox(workspace: Workspace) -> list[IngestResult]:
    """Ingests the inbox's new and changed files, oldest first.

    Args:
        workspace: The workspace, whose [ingest] settings say how to read them.

    Returns:
        What became of each file. One taken before has no result, one refused before is `skipped`
        until it or the ingest settings change, and one that is still being written is `waiting`.

    Raises:
        SorlError: The format is wrong, or the lake is damaged.
        RetryableError: The lake could not be written, or another writer held it for too long.
    """
    formats = formats_to_try(workspace, None, {})
    settings = [workspace.settings.ingest, *(format.mapping for format in formats)]
    digest = hashlib.sha256(json.dumps([s.model_dump() for s in settings]).encode()).hexdigest()
    with transaction(workspace):  # Finishes a write that was cut short, even with nothing new.
        lake.snapshot(workspace, "impressions")
    with workspace.lock(Lock.INBOX):
        sources = {source.path: source for source in sources_under(workspace, workspace.inbox)}
        present = {path: _state(path) for path in sources}
        memory = _Memory(workspace, list(present))
        results, fresh = [], []
        for path, state in present.items():
            seen = memory.recall(path)
            if seen.get("state") != state or seen.get("settings", digest) != digest:
                fresh.append(path)
            elif "refusal" in seen:
                message = f"Refused before, and unchanged since. {seen['refusal']}"
                results.append(IngestResult(str(path), None, "skipped", message=message))

        _let_settle([present[path] for path in fresh], workspace.settings.ingest.settle_seconds)
        fresh.sort(key=lambda path: present[path][1])
        ordered = outcomes_last((sources[path] for path in fresh), formats)
        offered: deque[Path] = deque()

        def settled() -> Iterator[FileDelivery]:
            for source in track(ordered, "Ingesting the inbox"):
                path = source.path
                if _state(path) == present[path] and not _is_open_for_writing(path):
                    offered.append(path)
                    table = _table_of(workspace, path)
                    yield FileDelivery(Request(source, table, formats, is_from_inbox=True))

        taken: dict[Path, IngestResult] = {}
        for batch in in_batches(workspace, read_ahead(workspace, settled())):
            for result in batch:
                path = offered.popleft()
                if result.status != "refused":
                    taken[path] = result
                    memory.remember(path, state=present[path])
                elif _state(path) == present[path]:
                    taken[path] = result
                    memory.remember(
                        path, state=present[path], settings=digest, refusal=result.message
                    )
            memory.save()
    return results + [taken.get(source.path) or _waiting(source.path) for source in ordered]


def _waiting(path: Path) -> IngestResult:
    return IngestResult(str(path), None, "waiting", message="It is still being written.")


class _Memory:
    """Saves reading old files again. Losing it costs only time, since `ingests` has checksums."""

    def __init__(self, workspace: Workspace, present: list[Path]) -> None:
        self._inbox = workspace.inbox
        self._path = workspace.inbox_record
        self._files: dict[str, dict[str, Any]] = {}
        with suppress(SorlError, KeyError):
            files = (read_record(self._path) or {})["files"]
            self._files = {name: files[name] for name in map(self._name, present) if name in files}

    def recall(self, path: Path) -> dict[str, Any]:
        return self._files.get(self._name(path), {})

    def remember(self, path: Path, **facts: Any) -> None:
        self._files[self._name(path)] = facts

    def save(self) -> None:
        write_json(self._path, {"format_version": FORMAT_VERSION, "files": self._files})

    def _name(self, path: Path) -> str:
        return path.relative_to(self._inbox).as_posix()


def _state(path: Path) -> list[int]:
    try:
        return signature(path)
    except SorlError:
        return [0, 0, 0]


def _let_settle(states: list[list[int]], seconds: float) -> None:
    """Waits until the newest file has had that long to change again."""
    if states:
        age = time.time() - max(changed for _, _, changed in states) / 1e9
        time.sleep(min(max(seconds - age, 0), seconds))


def _is_open_for_writing(path: Path) -> bool:
    """Catches a copy that has stalled. Only Linux can tell, by refusing a read lease."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        with path.open("rb") as file:
            # A writer arriving during the lease signals us, by default with a fatal SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError) and _grants_leases(path.parent)
    return False


def _grants_leases(folder: Path) -> bool:
    """NFS refuses a lease in the same words when it merely has none to give."""
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    holding = [mount for mount in mounts if folder.resolve().is_relative_to(mount[0])]
    kind = max(reversed(holding), key=lambda mount: len(mount[0]), default=["", ""])[1]
    return not kind.startswith(("nfs", "cifs", "smb"))


def _table_of(workspace: Workspace, path: Path) -> str | None:
    folders = [name.lower() for name in path.relative_to(workspace.inbox).parent.parts]
    return next((name for name in reversed(folders) if name in DELIVERED_TABLES), None)
