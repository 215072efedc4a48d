"""Moves a workspace from a folder to a bucket, or back."""

import logging
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.storage import objects
from sorl_data.storage.cache import LostFileError, fetched
from sorl_data.storage.commit_log import STORE
from sorl_data.storage.files import STAGING_PREFIX, content_of, flush, make_folder, new_folder
from sorl_data.storage.layout import Layout
from sorl_data.storage.locations import Url, locate
from sorl_data.storage.locks import Lock
from sorl_data.storage.replica import COMMITTED, committed_files
from sorl_data.support.progress import track
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_WRITERS = (Lock.SCHEDULE, Lock.NIGHTLY, Lock.INBOX, Lock.LAKE, Lock.IMPACT, Lock.REGISTRY)


def move(workspace: Workspace, to: str | Path) -> Workspace:
    """Copies a workspace whole, and closes the original so that the two cannot drift apart.

    Nothing is deleted. A move that was cut short can be run again.

    Args:
        workspace: The workspace to move.
        to: A URL such as `s3://bucket/prefix` or, for a workspace in a bucket, a new folder.

    Returns:
        The workspace in its new place.

    Raises:
        RetryableError: A night, an ingest or a schedule is running.
        SorlError: `to` holds something else.
    """
    target = locate(to, "The new place")
    if isinstance(target, Url) == bool(workspace.bucket):
        raise SorlError("A workspace is moved from a folder to a bucket, or back.")
    with ExitStack() as locks:
        for name in _WRITERS:
            locks.enter_context(workspace.lock(name, wait_seconds=1))
        if isinstance(target, Url):
            _upload(workspace, Workspace.open(str(target)))
        else:
            _download(workspace, target.resolve())
        moved = Workspace.open(str(target))
        workspace.write_own_file(workspace.moved_to, f"{moved.location}\n".encode())
    serving = workspace.settings.serving.folder
    place = locate(serving, "The serving folder") if serving else None
    if isinstance(place, Path) and place.is_absolute() and moved.bucket:
        logger.warning(f"[serving] folder is still {place}, which only this machine has.")
    elif isinstance(place, Path) and not place.is_absolute():
        logger.warning(
            f"The serving folder has moved too. Point bidders at {moved.location}/{place}."
        )
    return moved


def _upload(source: Workspace, target: Workspace) -> None:
    assert target.bucket
    url, settings = target.bucket.url, target.settings_file
    with target.lock(Lock.NIGHTLY, wait_seconds=1), target.lock(Lock.LAKE, wait_seconds=1):
        held = _sizes(target.root)
        if held and held != _sizes(source.root):
            raise SorlError(f"{url} holds another workspace. Name an empty prefix.")
        if settings.exists() and content_of(settings) != content_of(source.settings_file):
            raise SorlError(f"{url} has other settings in its sorl.toml. Name an empty prefix.")
        tops = [path for path in source.root.iterdir() if _is_owners(source, path.name)]
        own = [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
        # Oldest first, which is the order in which the inbox's files are taken.
        own.sort(key=lambda path: path.stat().st_mtime_ns)
        for path in track(own, "Copying the inbox and the settings"):
            objects.write(url / path.relative_to(source.root).as_posix(), path)
        if not held:
            logger.info("Copying the lake, the registry and the nights")
            with target.bucket.replica.borrowing(source.root):
                target.commit()


def _download(source: Workspace, folder: Path) -> None:
    assert source.bucket
    if folder.is_dir() and _sizes(folder) == _sizes(source.root):
        return
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise SorlError(f"{folder} is not empty. Name a new folder.")
    url = source.bucket.url
    own = [
        (found, name)
        for found in objects.list_objects(url)
        if _is_owners(source, (name := found.url.relative_to(url)).partition("/")[0])
    ]
    with new_folder(folder) as staged:
        for found, name in track(own, "Copying the inbox and the settings"):
            if found.size:  # A console shows an empty object as a folder.
                objects.download(found.url, staged / name)
                os.utime(staged / name, (found.modified, found.modified))
        for name in track(sorted(_sizes(source.root)), "Copying the rest"):
            make_folder((staged / name).parent)
            try:
                flush(Path(shutil.copy2(fetched(source.root / name), staged / name)))
            except LostFileError as error:
                logger.warning(f"{error} The folder will lack it.")
            source.evict([source.root / name])


def _is_owners(layout: Layout, name: str) -> bool:
    """Whether a name at the top of a workspace is neither the log's nor one machine's own."""
    local = (layout.locks, layout.scratch, layout.prefect_home, layout.moved_to)
    return name not in (*COMMITTED, STORE, *(path.name for path in local)) and not name.startswith(
        STAGING_PREFIX
    )


def _sizes(root: Path) -> dict[str, int]:
    return {name: signature[0] for name, signature in committed_files(root)}
