"""Compares the objects in a workspace's bucket with what its commit log says is there."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from sorl_data.storage import objects
from sorl_data.storage.bucket import Bucket
from sorl_data.storage.heartbeats import heartbeats_of, live_holders
from sorl_data.storage.locations import Url
from sorl_data.storage.objects import StoredObject
from sorl_data.storage.replica import FILES, is_copied, is_lake_data
from sorl_data.upkeep.remarks import RESTORE, Remark
from sorl_data.workspace import Workspace

ORPHAN_SECONDS = 86_400
"""Chosen by hand: no commit takes this long from its first upload to its entry."""


@dataclass(frozen=True)
class Inventory:
    lost: dict[str, Url]
    """Files whose object is missing or has another size, with that object."""
    uncopied: list[str]
    """Files that other tools do not find at their plain names."""
    unknown_commits: list[Url]
    """Delta commits that the log does not have. They show that it is not the whole truth."""
    orphans: list[StoredObject]
    """What killed jobs had uploaded, or had yet to delete. A recent object is not among them: a
    query that builds a day takes no lease, so its uploads look the same until it commits."""


def take_inventory(bucket: Bucket) -> Inventory:
    """Others may commit meanwhile, so the log is read both before and after the listing."""
    url = bucket.url
    bucket.refresh()
    before = dict(bucket.state.files)
    listed = {
        found.url.relative_to(url): found
        for prefix in (FILES, "lake", "reports")
        for found in objects.list_objects(url / prefix)
    }
    heartbeats = heartbeats_of(url)
    bucket.refresh()
    files = bucket.state.files
    lasting = {name: file for name, file in before.items() if files.get(name) == file}
    sizes = {key: found.size for key, found in listed.items()}
    alive = live_holders(url)
    used = {file.key for file in files.values()}
    unused = [
        found
        for key, found in listed.items()
        if (key.startswith(FILES) or is_lake_data(key)) and key not in used
    ] + [found for found in heartbeats if found.url.name not in alive]
    return Inventory(
        {name: url / f.key for name, f in lasting.items() if f.key and sizes.get(f.key) != f.size},
        [name for name, f in lasting.items() if is_copied(name) and sizes.get(name) != f.size],
        [url / key for key in listed if "/_delta_log/0" in key and key not in files],
        [found for found in unused if time.time() - found.modified > ORPHAN_SECONDS],
    )


def check_bucket(workspace: Workspace) -> Iterator[Remark]:
    assert workspace.bucket
    inventory = take_inventory(workspace.bucket)
    for name, url in inventory.lost.items():
        is_derived = name.startswith("derived/")
        advice = "`sorl gc` clears it, and it is rebuilt." if is_derived else RESTORE
        yield "problem", f"The object of {name} is missing or cut short: {url}", advice
    if unknown := inventory.unknown_commits:
        finding = f"{unknown[0]} is a Delta commit that the workspace's own log does not have."
        advice = "If another tool wrote it, delete it. If not, restore _store/log from a backup."
        yield "problem", finding, advice
    if gap := workspace.bucket.replica.log.first_gap():
        yield "problem", f"{gap} is missing. No entry of the log may be deleted.", RESTORE
    if uncopied := inventory.uncopied:
        finding = f"Other tools do not see {len(uncopied):,} files, such as {uncopied[0]}."
        yield "warning", finding, "`sorl gc` puts them in place."
    if orphans := inventory.orphans:
        finding = f"Killed runs left {len(orphans):,} objects, such as {orphans[0].url}."
        yield "warning", finding, "`sorl gc` clears them."
