"""Which files a user means."""

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sorl_data.contracts import DELIVERED_TABLES
from sorl_data.errors import SorlError
from sorl_data.ingest.mappings import Format, formats_to_try
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.sources import Source
from sorl_data.storage.locations import local_path
from sorl_data.workspace import Workspace

# Hidden and temporary files, the markers of Spark and Hadoop, and notes kept beside the logs.
_NOT_A_LOG = re.compile(
    r"^[.~]|^_(success|temporary|delta_log|started|committed|metadata|common_metadata|_macosx)"
    r"|^(thumbs\.db|desktop\.ini|readme(\.txt)?)$|~$"
    r"|\.(tmp|temp|part|partial|filepart|crdownload|download|swp|lock|_copying_|inprogress"
    r"|crc|md5|sha256|done|md|toml)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Request:
    source: Source
    table: str | None
    formats: Sequence[Format]
    max_bad_share: float | None = None
    force: bool = False

    @property
    def path(self) -> Path:
        return self.source.path

    def allowed_share(self, workspace: Workspace) -> float:
        share = self.max_bad_share
        return workspace.settings.ingest.max_bad_share if share is None else share


def requested(
    workspace: Workspace,
    paths: str | Path | Iterable[str | Path],
    table: str | None,
    format: str | Path | None,
    options: Mapping[str, Any],
) -> tuple[list[Format], list[Source]]:
    """The formats to try, and the files in the order to take them."""
    if table is not None and table not in DELIVERED_TABLES:
        raise SorlError(f"Files go into {', '.join(DELIVERED_TABLES)}; not into {table!r}.")
    formats = formats_to_try(workspace, format, options)
    given = [paths] if isinstance(paths, str | Path) else paths
    files = [file for path in given for file in _expanded(local_path(path, "A source"))]
    return formats, outcomes_last(map(Source, files), formats)


def sources_under(workspace: Workspace, folder: Path) -> list[Source]:
    return list(map(Source, files_under(folder)))


def files_under(folder: Path) -> list[Path]:
    """In the order of their names, with hour-2 before hour-10."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _NOT_A_LOG.search(name)]
        found += [Path(parent, name) for name in names if not _NOT_A_LOG.search(name)]
    return sorted(filter(Path.is_file, found), key=_natural_order)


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


def _expanded(path: Path) -> list[Path]:
    """A path that yields nothing stands for itself, to be refused in its turn."""
    matches = [path]
    if not path.exists():
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (may be absolute)
        matches = sorted((m for m in found if not _NOT_A_LOG.search(m.name)), key=_natural_order)
    files = [file for m in matches for file in (files_under(m) if m.is_dir() else [m])]
    return [Path(os.path.normpath(file.absolute())) for file in dict.fromkeys(files or [path])]


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
