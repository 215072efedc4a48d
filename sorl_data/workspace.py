"""The one folder that holds a user's settings, lake, derived data, registry and reports."""

import json
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.settings import Settings, read_settings
from sorl_data.settings.reference import commented_toml
from sorl_data.storage.files import make_folder, write_atomically, write_json
from sorl_data.storage.layout import Layout
from sorl_data.storage.locations import local_path
from sorl_data.storage.locks import hold

FORMAT_VERSION = 2
"""The latest format that this release reads. A workspace has the earliest that holds its data."""
_DEFAULT_FOLDER = "sorl-workspace"


@dataclass(frozen=True)
class Workspace(Layout):
    """A workspace's paths, with its settings."""

    settings: Settings

    @classmethod
    def open(cls, path: str | Path | None = None) -> "Workspace":
        """Opens a workspace, and creates it if it does not exist.

        Args:
            path: Its folder. Default: `$SORL_WORKSPACE`, else ./sorl-workspace.

        Returns:
            The workspace, with the settings that its sorl.toml has now.

        Raises:
            SorlError: `path` is a URL or a file, a setting is wrong, or a later release wrote it.
        """
        chosen = path or os.environ.get("SORL_WORKSPACE") or _DEFAULT_FOLDER
        layout = Layout(local_path(chosen, "The workspace").resolve())
        if layout.root.exists() and not layout.root.is_dir():
            raise SorlError(f"The workspace {layout.root} is a file, not a folder.")
        _checked_format(layout.format_file)
        workspace = cls(layout.root, read_settings(layout.settings_file))
        make_folder(workspace.inbox)
        return workspace

    @classmethod
    def find(cls) -> "Workspace | None":
        """Opens the default workspace if `$SORL_WORKSPACE` names it or its folder exists."""
        wanted = os.environ.get("SORL_WORKSPACE") or Path(_DEFAULT_FOLDER).is_dir()
        return cls.open() if wanted else None

    def write_settings_template(self) -> bool:
        """Writes a commented sorl.toml, unless there is one. Returns whether it did."""
        if self.settings_file.exists():
            return False
        write_atomically(self.settings_file, commented_toml())
        return True

    def require_format(self, version: int) -> None:
        """Shuts out earlier releases. Call it before storing what they would misread."""
        if _checked_format(self.format_file) < version:
            write_json(self.format_file, {"format_version": version})

    def lock(self, name: str, wait_seconds: float = 600) -> AbstractContextManager[None]:
        """Holds one of the locks that `storage.locks` names, or raises `RetryableError`."""
        return hold(self, name, wait_seconds)


def _checked_format(marker: Path) -> int:
    if not marker.exists():
        write_json(marker, {"format_version": 1})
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
