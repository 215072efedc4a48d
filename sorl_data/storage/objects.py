"""Every request that the package makes of a bucket.

A request that meets throttling, a server's error or a dropped connection is repeated for a minute.
What still fails is raised as `RetryableError`, and a refusal as `SorlError`. A missing object is
`FileNotFoundError`, as on disk.
"""

import errno
import logging
import mimetypes
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import obstore
from obstore import exceptions

from sorl_data.errors import RetryableError
from sorl_data.storage.clients import client
from sorl_data.storage.failures import UnusableKeyError, explained
from sorl_data.storage.files import new_file
from sorl_data.storage.locations import Url

if TYPE_CHECKING:
    from obstore import Attributes, ObjectMeta, PutMode, UpdateVersion

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

RETRY_SECONDS = 60.0
# The library's own retries end within seconds. Ours lie around them, where Ctrl-C is heard.
_PAUSE_SECONDS = 1.0
_PART_BYTES = 5 << 20
_CREATE_ATTEMPTS = 4
_PARALLEL_REQUESTS = 8


@dataclass(frozen=True)
class StoredObject:
    url: Url
    size: int
    modified: float
    """In seconds since 1970, by the bucket's clock."""
    etag: str
    """Changes whenever the content does."""
    version: str | None = None
    """Google's store tells writes apart by this, and not by the etag."""


def read(url: Url) -> bytes:
    return request("read", url, lambda: bytes(obstore.get(client(url), url.key).bytes()))


def download(url: Url, target: Path) -> StoredObject:
    """Copies the object to a file, which a reader sees whole or not at all."""

    def get() -> StoredObject:
        answer = obstore.get(client(url), url.key)
        found = _stored(url, answer.meta)
        with new_file(target) as staged, staged.open("wb") as file:
            file.writelines(answer.stream(2**20))
        return found

    return request("read", url, get)


def write(url: Url, content: bytes | Path) -> None:
    """Stores bytes or a file's content, over any object there. Readers see one or the other."""
    size = content.stat().st_size if isinstance(content, Path) else len(content)
    kind, encoding = mimetypes.guess_type(url.name)
    attributes: Attributes = {"Content-Type": kind} if kind and not encoding else {}

    def put() -> None:
        store = client(url, sending=min(size, _PART_BYTES))
        obstore.put(
            store,
            url.key,
            content,
            attributes=attributes,
            chunk_size=_PART_BYTES,
            max_concurrency=4,
        )

    request("write", url, put)


def create(url: Url, content: bytes) -> bool:
    """Stores `content` unless the object exists, and returns whether it now holds `content`.

    A request whose answer was lost may have succeeded, so the object is read back. Writers that
    must be told apart therefore need contents that differ.
    """
    failure = RetryableError(f"Cannot create {url}: other writers kept getting in the way.")
    for _ in range(_CREATE_ATTEMPTS):
        try:
            request("create", url, lambda: _put_if(url, content, "create"))
            return True
        except FileExistsError:
            pass  # S3 also says so while another's write, which may yet fail, is under way.
        except RetryableError as error:
            failure = error
        try:
            return read(url) == content
        except FileNotFoundError:
            continue
    raise failure


def swap(url: Url, content: bytes, expected: StoredObject | None) -> bool:
    """Like `create`, but stores `content` only if the object is still as `stat` found it."""
    if expected is None:
        return create(url, content)
    mode: UpdateVersion = {"e_tag": f'"{expected.etag}"'}
    if expected.version:
        mode["version"] = expected.version
    try:
        request("write", url, lambda: _put_if(url, content, mode))
    except FileExistsError:
        return read(url) == content
    return True


def stat(url: Url) -> StoredObject | None:
    try:
        return _stored(url, request("read", url, lambda: obstore.head(client(url), url.key)))
    except FileNotFoundError:
        return None


def list_objects(prefix: Url, after: Url | None = None) -> list[StoredObject]:
    """Every object at any depth under `prefix`, or those that sort after `after`, by key."""

    offset = after.key if after else None

    def pages() -> "Sequence[ObjectMeta]":
        return obstore.list(client(prefix), prefix.key or None, offset=offset).collect()

    try:
        listed = request("list", prefix, pages)
    except UnusableKeyError:
        if prefix.scheme != "s3":
            raise
        from sorl_data.storage.lenient_listing import list_usable

        listed = request("list", prefix, lambda: list_usable(prefix, offset))
    return sorted((_stored(prefix, meta) for meta in listed), key=lambda found: found.url)


def delete(url: Url) -> None:
    """Deletes one object. It need not exist."""
    with suppress(FileNotFoundError):
        request("delete", url, lambda: obstore.delete(client(url), url.key))


def delete_all(folder: Url, names: Sequence[str]) -> None:
    """Deletes these objects of `folder`, with as few requests as the store allows."""
    keys = [(folder / name).key for name in names]
    with suppress(FileNotFoundError):
        request("delete", folder, lambda: obstore.delete(client(folder), keys))


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Maps `action` over `items` in threads, since a request spends its time waiting."""
    if len(items := list(items)) < 2:
        return [action(item) for item in items]
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(action, items))


def request(verb: str, url: Url, send: Callable[[], R]) -> R:
    """Makes one request. `verb` is read, write, create, list or delete."""
    deadline = None
    while True:
        try:
            return send()
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise FileExistsError(errno.EEXIST, "The object exists", str(url)) from None
        except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
            if isinstance(error, OSError) and error.filename:
                raise  # It is about a local file.
            failure = explained(verb, url, error)
        # Raised outside the handler, so that the library's error does not travel with it.
        if not isinstance(failure, RetryableError):
            raise failure
        is_first, deadline = deadline is None, deadline or time.monotonic() + RETRY_SECONDS
        if time.monotonic() >= deadline:
            raise failure
        if is_first:
            logger.warning(f"{failure} Trying for {RETRY_SECONDS:g} s more.")
        time.sleep(_PAUSE_SECONDS)


def _put_if(url: Url, content: bytes, mode: "PutMode") -> None:
    obstore.put(client(url, sending=len(content)), url.key, content, mode=mode)


def _stored(bucket: Url, meta: "ObjectMeta") -> StoredObject:
    modified, etag = meta["last_modified"].timestamp(), (meta["e_tag"] or "").strip('"')
    url = replace(bucket, key=meta["path"])
    return StoredObject(url, meta["size"], modified, etag, meta["version"])
