"""A stored model: a JSON manifest and the files that it lists with their checksums.

Each file is first written under a name made from its content, and replacing the manifest switches
the model. So a reader of a folder that is being overwritten, or whose writer was killed, gets the
old model or the new one. A file that must have a fixed name is renamed to it after the switch.
A model in a bucket is read in the same way. `registry.bucket_exports` writes it.
"""

import hashlib
import io
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sorl_data.errors import SorlError
from sorl_data.serving.errors import ArtifactError
from sorl_data.storage.cache import fetch
from sorl_data.storage.files import (
    STAGING_PREFIX,
    delete,
    discard_staged,
    rename,
    write_atomically,
    write_json,
)
from sorl_data.storage.locations import Url, bucket_client
from sorl_data.support.arrays import NamedArrays

MANIFEST = "manifest.json"
FORMAT_VERSION = 3
"""What is written. Every earlier format is read too."""

Read = TypeVar("Read")


class Artifact(NamedTuple):
    manifest: dict[str, Any]
    files: dict[str, bytes]


def pack_arrays(arrays: NamedArrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack_arrays(content: bytes) -> NamedArrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def write_artifact(
    folder: Path,
    manifest: Mapping[str, Any],
    files: Mapping[str, bytes],
    fixed_names: Collection[str] = (),
) -> None:
    """Writes the model into `folder`, replacing one that is there and no other file."""
    superseded = _files_of_current_model(folder)
    listed, renames = {}, {}
    for name, content in files.items():
        checksum = hashlib.sha256(content).hexdigest()
        if name in fixed_names:
            stored, written = name, _name_before_renaming(checksum)
            renames[written] = name
        else:
            stored = written = Path(name).with_stem(f"{Path(name).stem}-{checksum[:12]}").name
        write_atomically(folder / written, content)
        listed[name] = {"path": stored, "sha256": checksum}
    write_json(folder / MANIFEST, sealed(manifest, listed))
    for written, name in renames.items():
        rename(folder / written, folder / name)
    # A writer that was killed after its switch left files that no manifest lists.
    for file in map(Path, files):
        earlier = folder.glob(f"{file.stem}-{'[0-9a-f]' * 12}{file.suffix}")
        superseded.update(path.name for path in earlier)
    for stored in superseded - {entry["path"] for entry in listed.values()}:
        delete(folder / stored)
    discard_staged(folder)


def sealed(manifest: Mapping[str, Any], listed: Mapping[str, Any]) -> dict[str, Any]:
    """The manifest as it is stored: with its format, its list of files and its own checksum."""
    complete: dict[str, Any] = json.loads(
        json.dumps({"format_version": FORMAT_VERSION, **manifest, "files": listed}, default=str)
    )
    return complete | {"sha256": _manifest_checksum(complete)}


def read_artifact(folder: Path | Url) -> Artifact:
    """Reads a model, checking its format version and every checksum."""

    def read() -> Artifact:
        manifest = read_manifest(folder)
        entries = manifest["files"].items()
        if isinstance(folder, Path):
            fetch(folder / Path(entry["path"]).name for _, entry in entries)
        return Artifact(manifest, {name: _read_file(folder, entry) for name, entry in entries})

    return read_steadily(folder, read)


def read_steadily(folder: Path | Url, read: Callable[[], Read]) -> Read:
    """Calls `read`, and again if it failed because the model was replaced meanwhile."""
    while True:
        before = revision_of(folder)
        try:
            return read()
        except ArtifactError:
            if revision_of(folder) == before:
                raise


def revision_of(folder: Path | Url) -> object:
    """Changes whenever a model is written into `folder`, even the same one again."""
    if isinstance(folder, Url):
        return bucket_client().stat(folder / MANIFEST)
    try:
        status = (folder / MANIFEST).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def read_manifest(folder: Path | Url) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest: dict[str, Any] = json.loads(read_bytes(path))
        version = manifest["format_version"]
    except (FileNotFoundError, NotADirectoryError):
        raise ArtifactError(f"{folder} holds no model: it has no {MANIFEST}.") from None
    except (ValueError, KeyError, TypeError):
        raise ArtifactError(f"{path} is damaged, or is not the manifest of a model.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise ArtifactError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade sorl-data."
        )
    if manifest.get("sha256") != _manifest_checksum(manifest):
        raise ArtifactError(f"{path} fails its checksum: it was edited or damaged.")
    return manifest


def read_bytes(file: Path | Url) -> bytes:
    content: bytes = bucket_client().read(file) if isinstance(file, Url) else file.read_bytes()
    return content


def refuse_foreign_manifest(folder: Path | Url) -> None:
    """A damaged model may be replaced. Another program's manifest may not."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        other = json.loads(read_bytes(folder / MANIFEST))
        if not (isinstance(other, dict) and "format_version" in other):
            raise SorlError(f"{folder} has a {MANIFEST} that is not a model's. Use another folder.")


def _read_file(folder: Path | Url, entry: Mapping[str, str]) -> bytes:
    path = folder / Path(entry["path"]).name
    unrenamed = [folder / _name_before_renaming(entry["sha256"])] * isinstance(folder, Path)
    for file in (*unrenamed, path):
        with suppress(FileNotFoundError):
            content = read_bytes(file)
            if hashlib.sha256(content).hexdigest() != entry["sha256"]:
                raise ArtifactError(f"{path} fails its checksum: it was edited or damaged.")
            return content
    raise ArtifactError(f"{path} is missing.")


def _name_before_renaming(checksum: str) -> str:
    return Path(f"{STAGING_PREFIX}{checksum[:12]}").name


def _files_of_current_model(folder: Path) -> set[str]:
    with suppress(ArtifactError):
        entries = read_manifest(folder)["files"].values()
        return {
            name
            for entry in entries
            for name in (Path(entry["path"]).name, _name_before_renaming(entry["sha256"]))
        }
    refuse_foreign_manifest(folder)
    return set()


def _manifest_checksum(manifest: Mapping[str, Any]) -> str:
    content = {name: value for name, value in manifest.items() if name != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
