"""Finds what a server follows and where it records, from what its user gave."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sorl_data.errors import SorlError
from sorl_data.server.books import Books
from sorl_data.serving.following import FolderSource, Source
from sorl_data.settings.serving import ServingSettings
from sorl_data.storage.locations import Url, locate

if TYPE_CHECKING:  # The light wheel has no workspace.
    from sorl_data.workspace import Workspace


class Parts(NamedTuple):
    source: Source
    books: Books
    settings: ServingSettings


def parts_of(
    workspace: "Workspace | None",
    folder: str | Path | None,
    records: str | Path | None,
    settings: ServingSettings | None,
) -> Parts:
    settings = settings or (workspace.settings.serving if workspace else ServingSettings())
    source = _source(workspace, folder)
    return Parts(source, Books(_records(workspace, records), settings.upload_seconds), settings)


def _source(workspace: "Workspace | None", folder: str | Path | None) -> Source:
    if folder:
        return FolderSource(_absolute(locate(folder, "The serving folder")))
    if workspace is None:
        raise SorlError("Without a workspace, the server needs a folder to follow.")
    from sorl_data.server.registry_source import RegistrySource

    return RegistrySource(workspace)


def _records(workspace: "Workspace | None", records: str | Path | None) -> Path | Url:
    if records:
        return _absolute(locate(records, "The records folder"))
    if workspace is None:
        raise SorlError("Without a workspace, the server needs a folder for its records.")
    return workspace.place_of(workspace.decisions_inbox)


def _absolute(place: Path | Url) -> Path | Url:
    return place if isinstance(place, Url) else place.absolute()
