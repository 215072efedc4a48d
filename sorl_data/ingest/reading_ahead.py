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
MAX_SMALL_BYTES = 512 << 10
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
    alike: dict[object, list[tuple[FileDelivery, ReadingPlan, list[Batch]]]] = defaultdict(list)
    for file in run:
        with suppress(RefusedError, OSError):
            if file.pin() <= MAX_SMALL_BYTES:
                plan = file.open(zone, scratch)
                batches = _all_if_small(plan)
                types = {tuple((n, cells.dtype) for n, cells in b.cells.items()) for b in batches}
                if len(types) == 1:
                    alike[plan.table, plan.as_json(), types.pop()].append((file, plan, batches))
    for files in alike.values():
        with suppress(RefusedError):
            together = [batch for _, _, batches in files for batch in batches]
            checked = iter(checked_together(files[0][1], together))
            for file, plan, batches in files:
                clean = [rows for rows in islice(checked, len(batches)) if rows]
                if len(clean) == len(batches):
                    file.read_ahead = plan, clean


def _all_if_small(plan: ReadingPlan) -> list[Batch]:
    """The file's batches, or none if it is not small once it is decompressed."""
    batches: list[Batch] = []
    for parse in plan.reader.batches(plan.wanted):
        batches.append(parse())
        if sum(len(batch.lines) + len(batch.broken) for batch in batches) > _MAX_ROWS:
            return []
    return batches
