"""Takes what is new in the workspace's inbox, and leaves the files where they are."""

import fcntl
import hashlib
import signal
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sorl_data import lake
from sorl_data.contracts import DELIVERED_TABLES
from sorl_data.errors import SorlError
from sorl_data.ingest.batching import in_batches
from sorl_data.ingest.deliveries import FileDelivery
from sorl_data.ingest.finding import outcomes_last, signature, sources_under
from sorl_data.ingest.mappings import formats_to_try
from sorl_data.ingest.results import UNREADABLE, IngestResult
from sorl_data.ingest.sources import Source
from sorl_data.lake.layout import FORMAT_VERSION
from sorl_data.lake.transactions import transaction
from sorl_data.lake.writing.migration import apply_revisions
from sorl_data.storage import objects
from sorl_data.storage.files import discard_staged, read_record, write_json
from sorl_data.storage.locations import Url
from sorl_data.storage.locks import Lock
from sorl_data.support.progress import track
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
    digest = hashlib.sha256(repr(settings).encode()).hexdigest()
    with workspace.lock(Lock.INBOX):
        # It finishes a write that was cut short, even with nothing new.
        with transaction(workspace) as writing:
            discard_staged(workspace.lake)
            lake.snapshot(workspace, "impressions")
            apply_revisions(writing)
        inbox = workspace.place_of(workspace.inbox)
        sources = {_name_in(inbox, source): source for source in sources_under(workspace, inbox)}
        present = {name: _state(source) for name, source in sources.items()}
        memory = _remembered(workspace, present)
        results, fresh = [], []
        for name, state in present.items():
            seen = memory.get(name, {})
            if seen.get("state") != state or seen.get("settings", digest) != digest:
                fresh.append(name)
            elif "refusal" in seen:
                message = f"Refused before, and unchanged since. {seen['refusal']}"
                results.append(IngestResult(sources[name].name, None, "skipped", message=message))

        if isinstance(inbox, Path):  # An object appears whole.
            seconds = workspace.settings.ingest.settle_seconds
            _let_settle([present[name] for name in fresh], seconds)
        fresh.sort(key=lambda name: present[name][1])
        ordered = [
            _name_in(inbox, source)
            for source in outcomes_last((sources[name] for name in fresh), formats)
        ]
        offered: deque[str] = deque()

        def settled() -> Iterator[FileDelivery]:
            for name in track(ordered, "Ingesting the inbox"):
                source = sources[name]
                if source.url or (
                    _state(source) == present[name] and not _is_open_for_writing(source.path)
                ):
                    table = _table_of(name)
                    file = FileDelivery(source, table=table, formats=formats, is_from_inbox=True)
                    files = file.for_each_table(workspace)
                    offered.extend([name] * len(files))
                    yield from files

        taken: dict[str, list[IngestResult]] = defaultdict(list)
        for batch in in_batches(workspace, settled()):
            for result in batch:
                name = offered.popleft()
                if result.status != "refused" or _is_as_listed(sources[name], present[name]):
                    taken[name].append(result)
                if taken[name] and not (offered and offered[0] == name):
                    refusal = " ".join(r.message for r in taken[name] if r.status == "refused")
                    if not refusal:
                        memory[name] = {"state": present[name]}
                    elif not refusal.startswith(UNREADABLE):
                        memory[name] = {
                            "state": present[name],
                            "settings": digest,
                            "refusal": refusal,
                        }
            write_json(workspace.inbox_record, {"format_version": FORMAT_VERSION, "files": memory})
    return results + [each for name in ordered for each in taken[name] or [_waiting(sources[name])]]


def _waiting(source: Source) -> IngestResult:
    return IngestResult(source.name, None, "waiting", message="It is still being written.")


def _remembered(workspace: Workspace, present: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Saves reading old files again. Losing it costs only time, since `ingests` has checksums."""
    with suppress(SorlError, KeyError):
        files = (read_record(workspace.inbox_record, FORMAT_VERSION) or {})["files"]
        return {name: files[name] for name in present if name in files}
    return {}


def _name_in(inbox: Path | Url, source: Source) -> str:
    return source.path.relative_to(inbox.key if isinstance(inbox, Url) else inbox).as_posix()


def _state(source: Source) -> list[int]:
    """Its size, when it was written, and a number that changes whenever it does."""
    if stored := source.stored:
        return [stored.size, int(stored.modified * 1e9), zlib.crc32(stored.etag.encode())]
    try:
        return [0, 0, 0] if source.url else signature(source.path)
    except SorlError:
        return [0, 0, 0]


def _is_as_listed(source: Source, state: list[int]) -> bool:
    """An object may have gone meanwhile, as a server's do when it joins them."""
    if source.stored:
        with suppress(SorlError):  # One that may not be read has not gone.
            return objects.stat(source.stored.url) is not None
    return _state(source) == state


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


def _table_of(file: str) -> str | None:
    folders = file.lower().split("/")[:-1]
    return next((name for name in reversed(folders) if name in DELIVERED_TABLES), None)
