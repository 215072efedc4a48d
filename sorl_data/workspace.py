"""The one folder, or prefix in a bucket, that holds a user's settings, data, models and reports."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sorl_data.errors import SorlError, shown
from sorl_data.settings import Settings, read_settings
from sorl_data.settings.reference import commented_toml
from sorl_data.storage.cache import is_cached
from sorl_data.storage.files import make_folder, write_atomically, write_json
from sorl_data.storage.layout import Layout
from sorl_data.storage.locations import Url, locate
from sorl_data.storage.locks import are_free, hold, is_leased

if TYPE_CHECKING:
    from sorl_data.storage.bucket import Bucket

FORMAT_VERSION = 3
"""The latest format that this release reads. A workspace has the earliest that holds its data."""
_DEFAULT_FOLDER = "sorl-workspace"
_FOR_HOLDER = re.compile(r"(\w+://.*)#([0-9a-f]{32})")


class NoWorkspaceError(SorlError):
    """There is no workspace where one was to be read."""


@dataclass(frozen=True)
class Workspace(Layout):
    """A workspace's paths, with its settings. For one in a bucket, `root` is a local cache."""

    settings: Settings
    bucket: "Bucket | None" = field(default=None, repr=False, compare=False)

    @classmethod
    def open(cls, path: str | Path | None = None, *, create: bool = True) -> "Workspace":
        """Opens a workspace.

        Args:
            path: Its folder, or a URL such as `s3://bucket/prefix`. Default: `$SORL_WORKSPACE`,
                else ./sorl-workspace.
            create: Whether to make the workspace if there is none.

        Returns:
            The workspace, with the settings that its sorl.toml has now.

        Raises:
            SorlError: `path` is a file, a setting is wrong, a later release wrote it, or there is
                no workspace and none is to be made.
            RetryableError: The bucket does not answer.
        """
        chosen = path or os.environ.get("SORL_WORKSPACE") or _DEFAULT_FOLDER
        root, bucket = _reach(chosen)
        layout = Layout(root)
        if bucket:
            bucket.copy_down(layout.settings_file.name, layout.moved_to.name)
        _require_not_moved(layout)
        if not create and not _exists(layout, bucket):
            raise NoWorkspaceError(
                f"There is no workspace at {shown(root)}. Check --workspace or $SORL_WORKSPACE, "
                "or make one with `sorl init`."
            )
        if not bucket and not layout.format_file.exists():
            write_json(layout.format_file, {"format_version": 1})
        _checked_format(layout.format_file)
        workspace = cls(root, read_settings(layout.settings_file), bucket)
        make_folder(workspace.inbox)
        return workspace

    @classmethod
    def find(cls) -> "Workspace | None":
        """Opens the default workspace if `$SORL_WORKSPACE` names it or its folder exists."""
        wanted = os.environ.get("SORL_WORKSPACE") or Path(_DEFAULT_FOLDER).is_dir()
        return cls.open() if wanted else None

    @property
    def location(self) -> str:
        """Its URL or its folder, by which `open` finds it again."""
        return shown(self.root)

    def with_settings(self, **changes: dict[str, Any]) -> "Workspace":
        """The same workspace with these changes to each named table. sorl.toml stays as it is."""
        tables = {
            name: getattr(self.settings, name).model_copy(update=changes[name]) for name in changes
        }
        return replace(self, settings=self.settings.model_copy(update=tables))

    def place_of(self, path: Path) -> Path | Url:
        """Where a path under `root` is for its owner: the path itself, or its URL in the bucket."""
        if self.bucket and path.is_relative_to(self.root):
            return self.bucket.url / "/".join(path.relative_to(self.root).parts)
        return path

    def write_own_file(self, path: Path, content: bytes) -> None:
        """Writes one of the files that are its owner's to change: the settings, or a log."""
        write_atomically(path, content)
        if isinstance(url := self.place_of(path), Url):
            from sorl_data.storage import objects

            objects.write(url, content)

    def write_settings_template(self) -> bool:
        """Writes a commented sorl.toml, unless there is one. Returns whether it did."""
        if self.settings_file.exists():
            return False
        self.write_own_file(self.settings_file, commented_toml().encode())
        return True

    def require_format(self, version: int) -> None:
        """Shuts out earlier releases. Call it before storing what they would misread."""
        if _checked_format(self.format_file) < version:
            write_json(self.format_file, {"format_version": version})

    def require_folder(self, task: str) -> None:
        """Refuses a `task` that keeps files which a bucket does not hold."""
        if self.bucket:
            raise SorlError(f"{task} needs a workspace in a local folder, not {self.location}.")

    @contextmanager
    def lock(self, name: str, wait_seconds: float = 600) -> Iterator[None]:
        """Holds one of the locks that `storage.locks` names, or raises `RetryableError`.

        In a bucket, it refreshes the cache on entry and commits on exit.
        """
        remote = self.bucket and self.bucket.hold(name, is_leased(name), wait_seconds)
        with hold(self, name, wait_seconds), remote or nullcontext():
            _require_not_moved(self)
            yield

    def is_free(self, name: str) -> bool:
        """Whether no other process holds this lock. It changes nothing in a bucket."""
        return are_free(self, name) and (self.bucket is None or self.bucket.are_free(name))

    def refresh(self, max_age: float = 0) -> None:
        """In a bucket, takes in others' commits, unless that was done within `max_age` seconds."""
        if self.bucket:
            self.bucket.refresh(max_age)

    def commit(self) -> None:
        """In a bucket, stores what has been written. Raises `SorlError` if a lease was lost."""
        if self.bucket:
            self.bucket.commit()

    def evict(self, paths: Iterable[Path]) -> None:
        """In a bucket, frees the disk that these files take since they were fetched."""
        if self.bucket:
            self.bucket.evict(paths)

    def for_workers(self) -> str:
        """Commits, and returns what a worker opens. It can commit only while our locks last."""
        self.commit()
        holder = self.bucket and (self.bucket.holder or self.bucket.on_behalf_of)
        return f"{self.location}#{holder}" if holder else self.location


def _reach(location: str | Path) -> "tuple[Path, Bucket | None]":
    delegated = _FOR_HOLDER.fullmatch(str(location))
    place = locate(delegated[1] if delegated else location, "The workspace")
    if isinstance(place, Path):
        place = locate(shown(place.resolve()), "The workspace")
    if isinstance(place, Url):
        from sorl_data.storage.bucket import open_bucket

        bucket = open_bucket(place, delegated[2] if delegated else None)
        return bucket.root, bucket
    if place.exists() and not place.is_dir():
        raise SorlError(f"The workspace {place} is a file, not a folder.")
    if (place / "_store").is_dir() or is_cached(place):
        raise SorlError(
            f"{place} is a copy of a workspace in a bucket, and cannot be opened as a folder. "
            "Give the bucket's URL, or bring the workspace here with `sorl move`."
        )
    return place, None


def _exists(layout: Layout, bucket: "Bucket | None") -> bool:
    """Whether there is a workspace, if only one that its owner has begun by hand."""
    if bucket:
        return bucket.state.number > 0 or layout.settings_file.exists()
    return any(path.exists() for path in (layout.format_file, layout.settings_file, layout.inbox))


def _require_not_moved(layout: Layout) -> None:
    if layout.moved_to.exists():
        raise SorlError(
            f"The workspace {layout.root} has moved to {layout.moved_to.read_text().strip()}. To "
            f"use what is left here as a workspace of its own, delete {layout.moved_to}."
        )


def _checked_format(marker: Path) -> int:
    if not marker.exists():
        return 1
    try:
        version = int(json.loads(marker.read_bytes())["format_version"])
    except (ValueError, KeyError, TypeError):
        raise SorlError(f"{marker} is damaged: it should hold a format_version.") from None
    if version > FORMAT_VERSION:
        raise SorlError(
            f"The workspace {marker.parent} has format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade sorl-data."
        )
    return version
