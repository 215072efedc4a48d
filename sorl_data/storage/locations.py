"""Turns a location that a user gave into a local path or a place in a bucket."""

import re
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from sorl_data.errors import SorlError

SCHEMES = ("s3", "gs", "az")
# One slash is enough, because `Path("s3://logs")` is `s3:/logs`. One letter would be a drive.
_URL = re.compile(r"\s*([A-Za-z][\w+.:-]+):(/+|$)")
_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]*")
_QUERY = re.compile(r"\?[^/]*=")


@dataclass(frozen=True, order=True)
class Url:
    """An object in a bucket, or a prefix of objects. It never holds a credential."""

    scheme: str
    bucket: str
    key: str = ""
    """With no slash at either end. It is taken as written: `%20` is three characters."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> "Url":
        return replace(self, key=f"{self.key}/{name}".strip("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2] or self.bucket

    @property
    def parent(self) -> "Url":
        return replace(self, key=self.key.rpartition("/")[0])

    def relative_to(self, prefix: "Url") -> str:
        return self.key.removeprefix(prefix.key).lstrip("/")


def locate(location: str | Path | Url, role: str) -> Path | Url:
    """Returns the URL, or the path with `~` expanded. Errors name it by `role`: "The workspace"."""
    if isinstance(location, Url):
        return location
    if not (url := _URL.match(str(location))):
        return local_path(location, role)
    # Errors repeat only the scheme, since the rest of a URL can hold a password.
    scheme, rest = url[1].lower(), str(location)[url.end() :]
    if scheme not in SCHEMES:
        raise SorlError(
            f"{role} cannot be a URL that starts with {url[1]}://. "
            "Give a local path, or a URL that starts with s3://, gs:// or az://."
        )
    bucket, *names = rest.split("/")
    if not _BUCKET.fullmatch(bucket) or _QUERY.search(rest):
        raise SorlError(
            f"{role} must have the form {scheme}://bucket/prefix, with no user, password, port or "
            "query. Credentials and the endpoint come from the environment."
        )
    if {".", ".."} & set(names) or not rest.isprintable():
        raise SorlError(f"{role} cannot have `.`, `..` or a control character in its URL.")
    return Url(scheme, bucket, "/".join(filter(None, names)))


def local_path(location: str | Path, role: str) -> Path:
    """Like `locate`, for what only a local disk can hold."""
    if url := _URL.match(str(location)):
        raise SorlError(
            f"{role} cannot be a URL ({url[1]}://…): only local files and folders are supported. "
            "Give a local path, and copy to or from the remote store yourself."
        )
    try:
        return Path(location).expanduser()
    except RuntimeError:
        raise SorlError(f"{role} {location} starts at a home folder that is not known.") from None


def bucket_client() -> ModuleType:
    """`storage.objects`, for the light wheel, which has its library only as an extra."""
    try:
        return import_module("sorl_data.storage.objects")
    except ModuleNotFoundError:
        raise SorlError("A bucket needs the light wheel's `bucket` extra.") from None
