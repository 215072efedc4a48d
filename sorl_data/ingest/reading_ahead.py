"""Checks runs of small files together, since most of what a small file costs is per call.

This only saves time. A file with anything to report is left to be read alone, in its turn.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sorl_data.ingest.deliveries import FileDelivery
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.rows import checked_together
from sorl_data.storage.files import temporary_folder
from sorl_data.workspace import Workspace

# All chosen by hand: larger files gain little, and a run holds at most 640,000 rows.
_FILES_PER_RUN = 64
_MAX_BYTES = 512 << 10
_MAX_ROWS = 10_000


def read_ahead(workspace: Workspace, files: Iterable[FileDelivery]) -> Iterator[FileDelivery]:
    """Yields the files in order, the small and clean ones with their rows already read."""
    waiting = iter(files)
    while run := list(islice(waiting, _FILES_PER_RUN)):
        if len(run) > 1:
            with temporary_folder(workspace.scratch) as scratch:
                _read(run, workspace.settings.timezone, scratch)
        yield from run


def _read(run: list[FileDelivery], zone: str, scratch: Path) -> None:
    alike: dict[object, list[tuple[FileDelivery, ReadingPlan, Batch]]] = defaultdict(list)
    for file in run:
        with suppress(RefusedError, OSError):
            if file.path.stat().st_size <= _MAX_BYTES:
                plan = file.open(zone, scratch)
                if batch := _only_batch(plan):
                    types = tuple((name, cells.dtype) for name, cells in batch.cells.items())
                    alike[plan.table, plan.as_json(), types].append((file, plan, batch))
    for files in alike.values():
        with suppress(RefusedError):
            checked = checked_together(files[0][1], [batch for _, _, batch in files])
            for (file, plan, _), rows in zip(files, checked, strict=True):
                file.read_ahead = rows and (plan, rows)


def _only_batch(plan: ReadingPlan) -> Batch | None:
    parses = list(islice(plan.reader.batches(plan.wanted), 2))
    batch = parses[0]() if len(parses) == 1 else None
    return batch if batch and 0 < len(batch.lines) <= _MAX_ROWS else None
