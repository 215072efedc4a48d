"""Builds days for a night, which must not learn from a file that the disk has damaged."""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.progress import track
from sorl_data.replay.builder import (
    CHECKSUMS,
    Snapshots,
    build_day,
    checksums_of,
    damaged_inputs,
    day_folder,
)
from sorl_data.storage.files import discard
from sorl_data.storage.locks import build_lock
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


def build_checked(workspace: Workspace, days: Iterable[date], snapshots: Snapshots) -> list[Path]:
    """Builds each day that is missing or damaged, and returns all the days' folders."""
    folders = {day: day_folder(workspace, snapshots, day) for day in sorted(days)}
    for day, folder in track(list(folders.items()), "Building days"):
        with workspace.lock(build_lock(day)):
            if _is_sound(folder):
                continue
            _require_intact_lake(snapshots, day)
            if (folder / CHECKSUMS).exists():
                logger.warning(f"the derived data of {day} is damaged, and is being built again.")
            # Without checksums there is no telling a build from a damaged one.
            discard(folder)
            build_day(workspace, day, snapshots)
    return list(folders.values())


def damage_in(builds: Mapping[date, Path]) -> SorlError | None:
    """An error that names the first damaged day, if there is one."""
    for day, folder in builds.items():
        if (folder / CHECKSUMS).exists() and not _is_sound(folder):
            return SorlError(
                f"The derived data of {day} is damaged, in {folder}. The next run builds it again."
            )
    return None


def _is_sound(folder: Path) -> bool:
    with suppress(FileNotFoundError, ValueError):
        return bool(json.loads((folder / CHECKSUMS).read_bytes()) == checksums_of(folder))
    return False


def _require_intact_lake(snapshots: Snapshots, day: date) -> None:
    if damaged := damaged_inputs(snapshots, day):
        raise SorlError(
            f"The lake file {damaged[0]} is damaged or missing. Restore it from a backup, or "
            f"leave its day out: skip_days = [{day}] under [health] in sorl.toml."
        )
