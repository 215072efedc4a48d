"""Builds days for a night, which must not learn from a file that the disk has damaged."""

import logging
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path

from sorl_data.datasets.builder import Snapshots, build, day_folder
from sorl_data.datasets.stored import CONTENTS, damaged_files, is_built
from sorl_data.errors import SorlError
from sorl_data.storage.files import discard
from sorl_data.storage.locks import build_lock
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


def build_checked(workspace: Workspace, days: Iterable[date], snapshots: Snapshots) -> list[Path]:
    """Builds each day that is missing or damaged, and returns all the days' folders."""
    days = sorted(days)
    for day in days:
        if _discard_if_damaged(workspace, day, day_folder(workspace, snapshots, day), False):
            logger.warning(f"the derived data of {day} is damaged, and is being built again.")
    return list(build(workspace, days, snapshots).values())


def discard_damaged(workspace: Workspace, builds: Mapping[date, Path]) -> SorlError | None:
    """Verifies every byte, and deletes the damaged days. Returns an error that names the first."""
    damaged = []
    for day, folder in builds.items():
        if _discard_if_damaged(workspace, day, folder, True):
            damaged.append(day)
        workspace.evict(folder.glob("*.parquet"))  # A job's disk need not have room for all days.
    if not damaged:
        return None
    return SorlError(
        f"The derived data of {damaged[0]} is damaged, in {builds[damaged[0]]}. "
        "The next run builds it again."
    )


def _discard_if_damaged(workspace: Workspace, day: date, folder: Path, thorough: bool) -> bool:
    if not is_built(folder) or not damaged_files(folder, thorough):
        return False
    with workspace.lock(build_lock(day)):
        # This goes first, so that what a kill leaves is not taken for a whole day.
        discard(folder / CONTENTS)
        discard(folder)
    return True
