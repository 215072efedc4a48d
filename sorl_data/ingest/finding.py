"""Finds the files that a user means by some paths, URLs, folders and globs."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sorl_data.contracts import DELIVERED_TABLES
from sorl_data.errors import SorlError
from sorl_data.ingest.bucket_sources import outline_of
from sorl_data.ingest.content import is_empty
from sorl_data.ingest.mappings import Format, formats_to_try
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.sources import Source
from sorl_data.ingest.table_folders import PARTITION_FOLDER, TableFolders
from sorl_data.storage.files import make_folder
from sorl_data.storage.locations import Url, locate
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# What Spark, Hadoop, Hive, Impala, Athena and Redshift write beside the data.
_WRITERS_OWN = re.compile(
    r"^_(success|temporary|delta_log|change_data|started|committed|metadata|common_metadata"
    r"|spark_metadata|symlink_format_manifest|checkpoint|orc_acid_version|impala_insert_staging"
    r"|(task_)?tmp\.|logs$)|_\$folder\$$|manifest(\.csv|\.json)?$|\.(crc|metadata|avsc)$",
    re.IGNORECASE,
)
# Hidden and temporary files, and notes kept beside the logs.
_NOT_A_LOG = re.compile(
    r"^[.~]|^__macosx|^(thumbs\.db|desktop\.ini|readme(\.txt)?)$|~$"
    r"|\.(tmp|temp|part|partial|filepart|crdownload|download|swp|lock|_copying_|inprogress"
    r"|md5|sha256|done|md|toml)$",
    re.IGNORECASE,
)
_NOT_CURRENT = (
    "Its table's log or manifest does not list it: it was replaced, or never committed. To ingest "
    "it anyway, copy it out of the table's folder."
)


def requested(
    workspace: Workspace,
    paths: str | Path | Iterable[str | Path],
    table: str | None,
    format: str | Path | None,
    options: Mapping[str, Any],
) -> tuple[list[Format], list[Source]]:
    """The formats to try, and the files in the order to take them.

    A path that yields nothing stands for itself, to be refused in its turn. But the shell turns
    `logs/*` into every name in the folder, so a named leftover is dropped if there are logs too.
    """
    if table is not None and table not in DELIVERED_TABLES:
        raise SorlError(f"Files go into {', '.join(DELIVERED_TABLES)}; not into {table!r}.")
    formats = formats_to_try(workspace, format, options)
    folders = TableFolders(workspace.root)
    sources: list[Source] = []
    leftovers: list[Source] = []
    for given in [paths] if isinstance(paths, str | Path) else paths:
        place = locate(given, "A source")
        if isinstance(place, Url):
            with outline_of(place) as outline:
                found, is_leftover = _at(outline.folder / place.key, TableFolders(outline.folder))
                found = list(map(outline.in_bucket, found))
        else:
            found, is_leftover = _at(Path(os.path.normpath(place.absolute())), folders)
        if is_leftover:
            leftovers += found
        else:
            sources += (source for source in found if not (source.refusal and source in sources))
    if sources and leftovers:
        _say_passed_over(leftovers, "empty, out of date or a writer's own")
    return formats, outcomes_last(sources or leftovers, formats)


def sources_under(workspace: Workspace, folder: Path | Url) -> list[Source]:
    """The logs in one of the workspace's folders and its subfolders."""
    if isinstance(folder, Url):
        with outline_of(folder, is_inbox=True) as outline:
            top = make_folder(outline.folder / folder.key)
            return list(map(outline.in_bucket, _filled(_walk(top, TableFolders(top.parent)))))
    return _filled(_walk(folder, TableFolders(workspace.root)))


def outcomes_last(files: Iterable[Source], formats: Sequence[Format]) -> list[Source]:
    """A file of clicks comes after the impressions that it refers to."""
    built_in = formats[0].built_in
    return sorted(files, key=lambda file: bool(built_in and built_in.for_file(file.path).outcome))


def signature(path: Path) -> list[int]:
    """Changes whenever the file does."""
    if not path.is_file():
        raise RefusedError(
            "It holds no log files."
            if path.is_dir()
            else "It is not a regular file."
            if path.exists()
            else "There is no such file."
        )
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise RefusedError("Its name is not valid UTF-8. Rename it.") from None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _at(path: Path, folders: TableFolders) -> tuple[list[Source], bool]:
    """The sources that a path means, and whether it is only a writer's leftover."""
    if not path.exists():
        found = _matching(path, folders) or [Source(path)]
    elif path.is_dir():
        found = _filled(_walk(path, folders)) or [Source(path)]
    else:
        found = folders.sources_of(path) or [Source(path, refusal=_NOT_CURRENT)]
    return found, _is_leftover(path, found)


def _walk(folder: Path, folders: TableFolders) -> Iterator[Source]:
    """In the order of their names, with hour-2 before hour-10."""
    if (table := folders.table_at(folder)) is not None:
        yield from table
        return
    try:
        entries = sorted(folder.iterdir(), key=_natural_order)
    except (PermissionError, FileNotFoundError) as error:
        logger.warning(f"The folder {folder} cannot be read: {error.strerror}.")
        return
    for path in entries:
        if path.is_file() and not _is_passed_over(path.name):
            yield from folders.sources_of(path)
        elif path.is_dir() and not path.is_symlink() and not _hides_its_files(path.name):
            yield from _walk(path, folders)


def _matching(pattern: Path, folders: TableFolders) -> list[Source]:
    """Whatever a folder would pass over, a wildcard passes over too, at any depth."""
    matches = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207 (it is absolute)
    found: list[Source] = []
    for path in sorted(matches, key=_natural_order):
        above = path.parts if path.is_dir() else path.parent.parts
        if any(name not in pattern.parts and _hides_its_files(name) for name in above):
            continue
        if path.is_dir():
            found += _walk(path, folders)
        elif not _is_passed_over(path.name):
            found += folders.sources_of(path)
    return _filled(found)


def _filled(sources: Iterable[Source]) -> list[Source]:
    """Each source once, less the empty parts that a task with no rows leaves."""
    distinct = {source.path: source for source in sources}
    if empty := [source for source in distinct.values() if is_empty(source)]:
        _say_passed_over(empty, "empty")
    for source in empty:
        del distinct[source.path]
    return list(distinct.values())


def _say_passed_over(sources: Sequence[Source], why: str) -> None:
    logger.info(f"Passed over {len(sources):,} file(s) as {why}, such as {sources[0].path.name!r}.")


def _is_leftover(named: Path, found: Sequence[Source]) -> bool:
    if not named.exists():
        return False
    if _WRITERS_OWN.search(named.name) or {"_temporary", "_delta_log"} & set(named.parts):
        return True
    return named.is_file() and (found[0].refusal == _NOT_CURRENT or is_empty(found[0]))


def _is_passed_over(name: str) -> bool:
    return bool(_NOT_A_LOG.search(name) or _WRITERS_OWN.search(name))


def _hides_its_files(folder_name: str) -> bool:
    """A partition's value is data, even when it looks temporary, as in site=news.md."""
    return _is_passed_over(folder_name) and not PARTITION_FOLDER.fullmatch(folder_name)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
