"""Writes a model to a bucket, where no lock keeps out a writer that has stalled and wakes later.

A publication gives its objects names that no other will use, and then switches the manifest with
a conditional write. So a late writer cannot replace a newer manifest, nor delete what one lists.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any

from sorl_data.errors import RetryableError
from sorl_data.serving.artifact import (
    MANIFEST,
    Artifact,
    read_artifact,
    refuse_foreign_manifest,
    revision_of,
    sealed,
)
from sorl_data.storage import objects
from sorl_data.storage.locations import Url

_OF_A_PUBLICATION = re.compile(r"sorl-[0-9a-f]{16}-")
_ATTEMPTS = 3


def write_to_bucket(
    folder: Url,
    model: Artifact,
    confirm: Callable[[], None],
    beside: Mapping[str, Artifact] | None = None,
    fixed_names: Collection[str] = (),
) -> None:
    """Switches `folder` to `model`, in one step for its readers.

    Args:
        folder: The prefix to write under. Objects that no publication wrote are left alone.
        model: The manifest and its files.
        confirm: Raises if the caller has lost the right to publish.
        beside: The canary and the shadow, by their keys in the manifest.
        fixed_names: Files to copy to their own names too, or to delete if the model lacks them.
    """
    refuse_foreign_manifest(folder)
    for _ in range(_ATTEMPTS):
        # In this order, whoever takes over after the confirmation makes our switch fail. And no
        # publication that can still succeed after ours has begun by the time of the listing.
        before = objects.stat(folder / MANIFEST)
        confirm()
        stored = [found.url for found in objects.list_objects(folder)]
        manifest = _upload(folder, model, beside or {})
        if objects.swap(folder / MANIFEST, manifest, before):
            _copy_to_fixed_names(folder, fixed_names)
            earlier = [url for url in stored if _OF_A_PUBLICATION.match(url.relative_to(folder))]
            objects.in_parallel(objects.delete, earlier)
            return
    raise RetryableError(f"Another process keeps publishing to {folder}. Try again when it ends.")


def _upload(folder: Url, model: Artifact, beside: Mapping[str, Artifact]) -> bytes:
    """Stores everything but the manifest, and returns that."""
    publication = f"sorl-{uuid.uuid4().hex[:16]}"
    # With the name in it, no two manifests have the same etag, even for the same model.
    manifest: dict[str, Any] = model.manifest | {"publication": publication}
    contents = {f"{publication}-{name}": content for name, content in model.files.items()}
    for role, other in beside.items():
        path = f"{publication}-{manifest[role]['path']}"
        manifest[role] = manifest[role] | {"path": path}
        files = other.files | {MANIFEST: _listing(other.manifest, other.files, "")}
        contents |= {f"{path}/{name}": content for name, content in files.items()}
    objects.in_parallel(lambda name: objects.write(folder / name, contents[name]), contents)
    return _listing(manifest, model.files, f"{publication}-")


def _listing(manifest: Mapping[str, Any], files: Mapping[str, bytes], prefix: str) -> bytes:
    listed = {
        name: {"path": prefix + name, "sha256": hashlib.sha256(content).hexdigest()}
        for name, content in files.items()
    }
    return json.dumps(sealed(manifest, listed), indent=2, allow_nan=False).encode() + b"\n"


def _copy_to_fixed_names(folder: Url, names: Collection[str]) -> None:
    """Copies from whichever model is live, and again if another was published meanwhile."""
    settled = None
    while names and (revision := revision_of(folder)) != settled:
        files = read_artifact(folder).files
        for name in names:
            if name in files:
                objects.write(folder / name, files[name])
            else:
                objects.delete(folder / name)
        settled = revision
