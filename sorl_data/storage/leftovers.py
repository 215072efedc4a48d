"""Finds the staging files that killed processes left, without touching one that is in use."""

import time
from contextlib import suppress
from pathlib import Path

from sorl_data.storage.files import STAGING_PREFIX, discard
from sorl_data.storage.layout import Layout
from sorl_data.storage.locks import Lock, are_free

_STAGED = f"{STAGING_PREFIX}*"
# Chosen by hand. A page or a record is written in well under a second, and a query or a preview,
# which spills into scratch/ under no lock, ends within a day.
_FILE_SECONDS, _SCRATCH_SECONDS = 60, 86_400


def find_leftovers(layout: Layout) -> list[Path]:
    """The staging files and folders in a workspace that no process can still be writing."""
    guarded: dict[Path, list[str]] = {
        layout.derived: [Lock.NIGHTLY, "build-*"],
        layout.nights: [Lock.NIGHTLY, "trial-*"],
        layout.lake: [Lock.INBOX, Lock.LAKE],
        layout.registry: [Lock.IMPACT, Lock.REGISTRY],
    }
    found = []
    for area, locks in guarded.items():
        # Listed first. A writer holds its lock until its staging name is gone, so whatever is
        # still there once every lock has been seen free has lost its writer.
        staged = [path for path in area.rglob(_STAGED) if not _is_inside_staging(path, area)]
        if staged and all(are_free(layout, pattern) for pattern in locks):
            found += staged
    # A journal names the staged files that the next writer will commit.
    abandoned = layout.lake_staging.exists() and are_free(layout, Lock.LAKE)
    if abandoned and not layout.lake_journal.exists():
        found.append(layout.lake_staging)
    own = [*layout.root.glob(_STAGED), *layout.reports.glob(_STAGED), *layout.inbox.rglob(_STAGED)]
    found += [path for path in own if _is_older(path, _FILE_SECONDS)]
    spills = [*layout.scratch.glob(_STAGED), *layout.scratch.glob("spill-*")]
    found += [path for path in spills if _is_older(path, _SCRATCH_SECONDS)]
    return sorted(path for path in found if path.exists())


def clear_leftovers(layout: Layout) -> None:
    """Deletes those that need no lock. The lake's writers share one folder, and clear it."""
    for path in find_leftovers(layout):
        if path != layout.lake_staging:
            discard(path)


def _is_inside_staging(path: Path, area: Path) -> bool:
    return any(name.startswith(STAGING_PREFIX) for name in path.parent.relative_to(area).parts)


def _is_older(path: Path, seconds: float) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > seconds
    return False
