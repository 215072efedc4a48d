"""The one folder that holds a user's settings, lake, derived data, registry and reports."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sorl_data.errors import RetryableError, SorlError
from sorl_data.settings import Settings, read_settings
from sorl_data.settings.reference import commented_toml
from sorl_data.storage.files import write_atomically, write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Workspace:
    root: Path
    settings: Settings

    @classmethod
    def open(cls, path: str | Path | None = None) -> "Workspace":
        """Opens `path`, else `$SORL_WORKSPACE`, else ./sorl-workspace, creating it if need be."""
        chosen = path or os.environ.get("SORL_WORKSPACE") or "sorl-workspace"
        root = Path(chosen).expanduser().resolve()
        if root.exists() and not root.is_dir():
            raise SorlError(f"The workspace {root} is a file, not a folder.")
        _check_format(root / "workspace.json")
        workspace = cls(root, read_settings(root / "sorl.toml"))
        workspace.inbox.mkdir(exist_ok=True)
        return workspace

    @property
    def inbox(self) -> Path:
        return self.root / "inbox"

    @property
    def lake(self) -> Path:
        return self.root / "lake"

    @property
    def derived(self) -> Path:
        return self.root / "derived"

    @property
    def registry(self) -> Path:
        return self.root / "registry"

    @property
    def nights(self) -> Path:
        return self.root / "nights"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def scratch(self) -> Path:
        """Temporary files. Safe to delete while nothing is running."""
        return self.root / "scratch"

    def write_settings_template(self) -> bool:
        """Writes a commented sorl.toml, unless there is one. Returns whether it did."""
        path = self.root / "sorl.toml"
        if path.exists():
            return False
        write_atomically(path, commented_toml())
        return True

    @contextmanager
    def lock(self, name: str, wait_seconds: float = 600) -> Iterator[None]:
        """Excludes other holders of `name`. The system frees it if the holder is killed."""
        lock = FileLock(self.root / "locks" / f"{name}.lock", is_singleton=True)
        try:
            lock.acquire(timeout=wait_seconds)
        except Timeout:
            raise RetryableError(
                f"Another process holds the {name} lock of {self.root}. Try again when it ends."
            ) from None
        try:
            yield
        finally:
            lock.release()


def _check_format(marker: Path) -> None:
    if not marker.exists():
        write_json(marker, {"format_version": FORMAT_VERSION})
    try:
        version = int(json.loads(marker.read_bytes())["format_version"])
    except (ValueError, KeyError, TypeError):
        raise SorlError(f"{marker} is damaged: it should hold a format_version.") from None
    if version > FORMAT_VERSION:
        raise SorlError(
            f"The workspace {marker.parent} has format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade sorl-data."
        )
