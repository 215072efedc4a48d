"""Finds logs in a bucket by the rules for a folder, and downloads one only when it is read.

The listing is laid out as a temporary folder. Only the objects that those rules read have their
content there, and each of the others is a blank file of the same name.
"""

import glob
import logging
import os
import re
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain, takewhile
from pathlib import Path

from sorl_data.errors import RetryableError, SorlError
from sorl_data.ingest.content import MAX_EMPTY_BYTES, Content
from sorl_data.ingest.results import UNREADABLE, RefusedError
from sorl_data.ingest.sources import Source
from sorl_data.storage import objects
from sorl_data.storage.files import discard, make_folder, temporary_folder
from sorl_data.storage.locations import Url
from sorl_data.storage.objects import StoredObject

logger = logging.getLogger(__name__)

# What `table_folders` looks for, and what it reads.
_TABLE_LOGS = ("_delta_log", "_spark_metadata", ".hoodie", "metadata")
_IS_READ = re.compile(
    r"(^|/)(_delta_log/|_spark_metadata/|_committed_|deletion_vector_[^/]*\.bin$)|manifest$"
)
_DELTA_VERSION = re.compile(r"(.*_delta_log/)(\d{20})(\.checkpoint\.parquet$)?")


@dataclass(frozen=True)
class Outline:
    folder: Path
    """Stands for the top of the bucket."""
    bucket: Url
    stored: dict[Path, StoredObject]

    def in_bucket(self, source: Source) -> Source:
        """The object that a file of the outline stands for."""
        refusal = source.refusal and source.refusal.replace(str(self.folder), str(self.bucket))
        if found := self.stored.get(source.path):
            url = found.url
        elif source.path.is_relative_to(self.folder):
            url = self.bucket / "/".join(source.path.relative_to(self.folder).parts)
            refusal = (
                "It holds no log files." if source.path.is_dir() else "There is no such object."
            )
        else:
            url, refusal = self.bucket, "Its Delta table lists a file outside the bucket."
        return replace(source, path=Path(url.key), url=url, stored=found, refusal=refusal)


@contextmanager
def outline_of(url: Url, is_inbox: bool = False) -> Iterator[Outline]:
    """The objects that a URL may mean, as one object, a prefix or a glob. An inbox is a prefix."""
    if is_inbox:
        found = [each for each in objects.list_objects(url) if each.url != url]
    else:
        found, top = _listed(url)
        found += _logs_above(top)
    by_key = {each.url.key: each for each in found}
    # Some writers leave an empty object for each folder.
    folders = {str(parent) for key in by_key for parent in Path(key).parents}
    if clash := [key for key in folders & by_key.keys() if by_key[key].size]:
        raise SorlError(f"{by_key[clash[0]].url} is both an object and a prefix. Name one of them.")
    with temporary_folder() as folder:
        stored = {folder / key: by_key[key] for key in _still_needed(by_key.keys() - folders)}
        to_read = []
        for path, each in stored.items():
            make_folder(path.parent)
            path.touch()
            if 0 < each.size <= MAX_EMPTY_BYTES or _IS_READ.search(each.url.key):
                to_read.append(path)
            elif each.size:
                os.truncate(path, MAX_EMPTY_BYTES + 1)
        objects.in_parallel(lambda path: _copy(stored[path].url, path), to_read)
        yield Outline(folder, replace(url, key=""), stored)


def downloaded(source: Source, scratch: Path) -> Content:
    """The content of a source in a bucket. Its copy in `scratch` lasts as long as the result."""
    if source.refusal or not source.stored:
        raise RefusedError(source.refusal)
    folder = scratch / f"download-{uuid.uuid4().hex}"
    copy = replace(source, path=folder / source.path.name)
    try:
        etag = objects.download(source.stored.url, copy.path).etag
    except RetryableError:
        raise
    except (SorlError, FileNotFoundError) as error:
        raise RefusedError(f"{UNREADABLE}. {error}") from None
    if etag != source.stored.etag:
        raise RefusedError("It changed after it was listed. Ingest it again.")
    content = Content(copy)
    weakref.finalize(content, discard, folder)
    return content


def _copy(url: Url, path: Path) -> None:
    """A delivery that has gone since it was listed is left empty, and so is passed over."""
    try:
        path.write_bytes(objects.read(url))
    except FileNotFoundError:
        if _IS_READ.search(url.key):
            raise


def _listed(url: Url) -> tuple[list[StoredObject], Url]:
    """The objects, and the object or prefix that was listed for them."""
    if url.key and (one := objects.stat(url)) and one.size:
        return [one], url
    found = objects.list_objects(url)
    if found or not glob.has_magic(url.key):
        return found or ([one] if url.key and one else []), url
    names = url.key.split("/")
    plain = list(takewhile(lambda name: not glob.has_magic(name), names))
    top, pattern = replace(url, key="/".join(plain)), names[len(plain)]

    def may_matter(each: StoredObject) -> bool:
        first, _, rest = each.url.relative_to(top).partition("/")
        return not rest or first in _TABLE_LOGS or fnmatchcase(first, pattern)

    return list(filter(may_matter, objects.list_objects(top))), top


def _logs_above(url: Url) -> list[StoredObject]:
    """The logs of any table that `url` is inside, which say whether its files are current."""
    prefixes = []
    while url.key:
        url = url.parent
        prefixes += [url / name for name in _TABLE_LOGS]

    def listed(prefix: Url) -> list[StoredObject]:
        try:
            return objects.list_objects(prefix)
        except RetryableError:
            raise
        except SorlError:  # A role is often allowed only its own prefix.
            if prefix.name == _TABLE_LOGS[0]:
                logger.info(f"{prefix.parent} cannot be listed, and is taken not to be a table.")
            return []

    return list(chain.from_iterable(objects.in_parallel(listed, prefixes)))


def _still_needed(keys: set[str]) -> list[str]:
    """Leaves out the commits of a Delta table that its last checkpoint sums up."""
    commits = {key: found for key in sorted(keys) if (found := _DELTA_VERSION.match(key))}
    checkpoints = {found[1]: found[2] for found in commits.values() if found[3]}
    return sorted(keys - {key for key, at in commits.items() if at[2] < checkpoints.get(at[1], "")})
