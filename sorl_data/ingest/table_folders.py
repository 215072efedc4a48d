"""Folders that are tables: which of their files count, and which columns their paths give."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from sorl_data.ingest.sources import Source

logger = logging.getLogger(__name__)

PARTITION_FOLDER = re.compile(r"([^=.~][^=]*)=(.*)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These keep the files of old versions beside the current ones, and we cannot read their logs.
_UNSUPPORTED_TABLES = {"Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie/hoodie.properties"}


@dataclass(frozen=True)
class _Folder:
    """What a folder and those above it say about the files in it."""

    partitions: dict[str, str | None] = field(default_factory=dict)
    table: dict[Path, Source] | None = None
    """Within a table that has a log, the table's current files."""
    committed: set[str] | None = None
    """Within the output of Spark's streaming, the names of the files that it committed."""


class TableFolders:
    """Looks at each folder once. Nothing above `boundary` says anything of the files within it."""

    def __init__(self, boundary: Path) -> None:
        self._folders = {boundary: _Folder()}
        self._roots: set[Path] = set()
        self._stale_names = cache(lambda folder: set(_stale_names(folder)))

    def sources_of(self, file: Path) -> list[Source]:
        """The file as a source, or nothing if it is no part of the table around it."""
        folder = self._folder(file.parent)
        if folder.table is not None:
            refusals = (source for source in folder.table.values() if source.refusal)
            return [folder.table[file]] if file in folder.table else list(refusals)
        is_committed = folder.committed is None or file.name in folder.committed
        is_current = is_committed and file.name not in self._stale_names(file.parent)
        return [Source(file, folder.partitions)] if is_current else []

    def table_at(self, folder: Path) -> list[Source] | None:
        """The current files of the table whose top folder this is, oldest first."""
        table = self._folder(folder).table
        return list(table.values()) if table is not None and folder in self._roots else None

    def _folder(self, path: Path) -> _Folder:
        if path not in self._folders:
            above = _Folder() if path.parent == path else self._folder(path.parent)
            table = _logged_table(path)
            if table is not None:
                self._roots.add(path)
            committed = _streamed_names(path)
            self._folders[path] = _Folder(
                above.partitions | _partition(path.name),
                above.table if table is None else {source.path: source for source in table},
                above.committed if committed is None else committed,
            )
        return self._folders[path]


def _partition(folder_name: str) -> dict[str, str | None]:
    if not (match := PARTITION_FOLDER.fullmatch(folder_name)):
        return {}
    return {unquote(match[1]): None if match[2] == _HIVE_NULL else unquote(match[2])}


def _logged_table(folder: Path) -> list[Source] | None:
    """A table that cannot be read stands as one file of its log, with the reason."""
    for kind, pattern in _UNSUPPORTED_TABLES.items():
        if marker := min(folder.glob(pattern), default=None):
            refusal = (
                f"The {kind} table {folder.name} also holds the files of its old versions, which "
                "ingest cannot tell apart. Export its rows as Parquet, or as a Delta table."
            )
            return [Source(marker, refusal=refusal)]
    if not (commit := max(folder.glob("_delta_log/*.json"), default=None)):
        return None
    try:
        return _delta_files(folder)
    except (DeltaError, OSError, pa.ArrowException) as error:
        return [Source(commit, refusal=f"The Delta table {folder.name} cannot be read: {error}")]


def _delta_files(folder: Path) -> list[Source]:
    table = DeltaTable(folder)
    schema = json.loads(table.schema().to_json())
    actions = pa.table(table.get_add_actions())
    live_rows = {}
    if "deletion_vector" in actions.column_names:
        for vectors in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for uri, rows in zip(vectors["filepath"], vectors["selection_vector"], strict=True):
                live_rows[Path(unquote(urlparse(uri.as_py()).path)).resolve()] = rows.values
    needed = {"path", "partition", "modification_time"} & set(actions.column_names)
    ordered = actions.select(needed).sort_by(
        [("modification_time", "ascending"), ("path", "ascending")]
    )
    sources = []
    for action in ordered.to_pylist():
        path = folder / unquote(re.sub("^file:(//)?", "", action["path"]))
        partitions = {name: _text(value) for name, value in action.get("partition", {}).items()}
        live = live_rows.get(path.resolve()) if live_rows else None
        sources.append(Source(path, partitions, schema, live))
    return sources


def _text(value: Any) -> str | None:
    if isinstance(value, date):
        return value.isoformat()
    return None if value is None else str(value)


def _streamed_names(folder: Path) -> set[str] | None:
    """Each file of Spark's log is a version line, then one JSON object for each data file."""
    logs = list(folder.glob("_spark_metadata/[0-9]*"))
    uris = (
        uri
        for log in logs
        for uri in re.findall(r'"path":\s*"([^"]+)"', log.read_text(errors="replace"))
    )
    return {_file_name(uri) for uri in uris} if logs else None


def _stale_names(folder: Path) -> Iterator[str]:
    """The files that a manifest or a commit marker in the same folder rules out."""
    try:
        names = {path.name for path in folder.iterdir()}
    except OSError:  # A file can be readable in a folder that cannot be listed.
        return
    for name in names:
        # A file of such a name that is not Redshift's or Databricks' says nothing.
        with suppress(OSError, ValueError, LookupError, TypeError):
            if name.endswith("manifest"):
                yield from _left_out_by_redshift(folder / name, names)
            elif name.startswith("_committed_"):
                yield from json.loads((folder / name).read_bytes())["removed"]
            elif name.startswith("_started_") and name.replace("started", "committed") not in names:
                job = f"-tid-{name.removeprefix('_started_')}-"
                yield from (other for other in names if job in other)


def _left_out_by_redshift(manifest: Path, names: set[str]) -> set[str]:
    """An UNLOAD over an earlier, larger one leaves that one's last parts behind."""
    urls = [entry["url"] for entry in json.loads(manifest.read_bytes())["entries"]]
    listed = {_file_name(url) for url in urls if "=" not in url.rsplit("/", 2)[-2]}
    if listed & names and (absent := listed - names):
        logger.warning(
            f"{manifest.name} lists {len(absent)} absent file(s), such as {min(absent)}."
        )
    prefix = re.escape(manifest.name.removesuffix("manifest"))
    part = re.compile(rf"{prefix}\d{{3,4}}(_part_\d+)?(\.\w+)*")
    return {name for name in names - listed if part.fullmatch(name)} if listed & names else set()


def _file_name(uri: str) -> str:
    return unquote(uri.rpartition("/")[2])
