"""Every request that the package makes of a bucket.

The library repeats a request that met throttling, a server's error or a dropped connection. What
still fails is raised as `RetryableError`, and a refusal as `SorlError`. A missing object is
`FileNotFoundError`, as on disk. Credentials and the endpoint come from the environment.
"""

import errno
import mimetypes
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import obstore
from obstore import exceptions
from obstore.store import from_url

from sorl_data.errors import RetryableError, SorlError
from sorl_data.storage.files import new_file
from sorl_data.storage.locations import Url

if TYPE_CHECKING:
    from obstore import Attributes, ObjectMeta, UpdateVersion
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

T = TypeVar("T")
R = TypeVar("R")

# Chosen by hand. A silent server is given up on after half a minute, and a slow download is not.
_CLIENT: "ClientConfig" = {"allow_http": True, "read_timeout": "30s", "timeout": "1h"}
_RETRIES: "RetryConfig" = {"max_retries": 10, "retry_timeout": timedelta(minutes=1)}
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
    return request("read", url, lambda store: bytes(obstore.get(store, url.key).bytes()))


def download(url: Url, target: Path) -> StoredObject:
    """Copies the object to a file, which a reader sees whole or not at all."""

    def get(store: "ObjectStore") -> StoredObject:
        answer = obstore.get(store, url.key)
        found = _stored(url, answer.meta)
        with new_file(target) as staged, staged.open("wb") as file:
            file.writelines(answer.stream(2**20))
        return found

    return request("read", url, get)


def write(url: Url, content: bytes | Path) -> None:
    """Stores bytes or a file's content, over any object there. Readers see one or the other."""
    if isinstance(content, Path):
        content.stat()  # The library would not say which of the two is missing.
    kind, encoding = mimetypes.guess_type(url.name)
    attributes: Attributes = {"Content-Type": kind} if kind and not encoding else {}

    def put(store: "ObjectStore") -> None:
        obstore.put(store, url.key, content, attributes=attributes, max_concurrency=4)

    request("write", url, put)


def create(url: Url, content: bytes) -> bool:
    """Stores `content` unless the object exists, and returns whether it now holds `content`.

    A request whose answer was lost may have succeeded, so the object is read back. Writers that
    must be told apart therefore need contents that differ.
    """
    failure = RetryableError(f"Cannot create {url}: other writers kept getting in the way.")
    for _ in range(_CREATE_ATTEMPTS):
        try:
            request("create", url, lambda s: obstore.put(s, url.key, content, mode="create"))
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
        request("write", url, lambda store: obstore.put(store, url.key, content, mode=mode))
    except FileExistsError:
        return read(url) == content
    return True


def stat(url: Url) -> StoredObject | None:
    try:
        return _stored(url, request("read", url, lambda store: obstore.head(store, url.key)))
    except FileNotFoundError:
        return None


def list_objects(prefix: Url, after: Url | None = None) -> list[StoredObject]:
    """Every object at any depth under `prefix`, or those that sort after `after`, by key."""

    def pages(store: "ObjectStore") -> list[StoredObject]:
        found = obstore.list(store, prefix.key or None, offset=after.key if after else None)
        return [_stored(prefix, meta) for meta in found.collect()]

    return sorted(request("list", prefix, pages), key=lambda found: found.url)


def delete(url: Url) -> None:
    """Deletes one object. It need not exist."""
    with suppress(FileNotFoundError):
        request("delete", url, lambda store: obstore.delete(store, url.key))


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Maps `action` over `items` in threads, since a request spends its time waiting."""
    if len(items := list(items)) < 2:
        return [action(item) for item in items]
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(action, items))


def request(verb: str, url: Url, send: Callable[["ObjectStore"], R]) -> R:
    """Makes one request. `verb` is read, write, create, list or delete."""
    try:
        return send(_store(url.scheme, url.bucket, _configuration()))
    except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
        raise FileExistsError(errno.EEXIST, "The object exists", str(url)) from None
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        if isinstance(error, OSError) and error.filename:
            raise  # It is about a local file.
        failure = _explained(verb, url, error)
    # Raised outside the handler, so that the library's error does not travel with it.
    raise failure


def _explained(verb: str, url: Url, error: Exception) -> Exception:
    """Repeats only the status and its code: the rest can hold a key's id, a token or a password."""
    text = str(error)
    status = re.search(r"status(?: code)?: (\d{3})\b", text)
    code = re.search(r"<Code>(\w{1,60})</Code>", text)
    answer = " ".join(found[1] for found in (status, code) if found)
    start = f"Cannot {verb} {url}"
    if code and code[1] in ("NoSuchBucket", "ContainerNotFound"):
        return SorlError(f"{start}: the bucket {url.bucket} does not exist.")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, "No such object", str(url))
    if isinstance(error, ValueError | exceptions.InvalidPathError):
        return SorlError(f"{start}: the store cannot use this name.")
    if status and int(status[1]) not in (408, 409, 429, 500, 502, 503, 504):
        return SorlError(
            f"{start}: the store answered {answer}. Check the credentials, their permissions, "
            "the region and the endpoint."
        )
    if answer:
        return RetryableError(f"{start}: the store kept answering {answer}. Try again later.")
    return RetryableError(
        f"{start}: no answer from the store, or no credentials for it. Check the network, and the "
        "endpoint, region and credentials in the environment."
    )


def _configuration() -> tuple[tuple[str, str], ...]:
    names = ("AWS_", "GOOGLE_", "AZURE_")
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith(names))


@lru_cache(maxsize=16)
def _store(scheme: str, bucket: str, _environment: object) -> "ObjectStore":
    """A client, which keeps its connections open. The library reads the environment itself."""
    return from_url(f"{scheme}://{bucket}", client_options=_CLIENT, retry_config=_RETRIES)


def _stored(bucket: Url, meta: "ObjectMeta") -> StoredObject:
    modified, etag = meta["last_modified"].timestamp(), (meta["e_tag"] or "").strip('"')
    url = replace(bucket, key=meta["path"])
    return StoredObject(url, meta["size"], modified, etag, meta["version"])
