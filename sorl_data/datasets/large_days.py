"""Builds one large day in shards of whole campaigns, side by side."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import chain

import pyarrow as pa

from sorl_data import lake
from sorl_data.datasets import sharding
from sorl_data.datasets.ordering import in_order
from sorl_data.datasets.shard_build import Built, Inputs, build_shard, finish_day
from sorl_data.datasets.sharding import Shards
from sorl_data.datasets.stored import is_built
from sorl_data.storage.files import discard, discard_staged
from sorl_data.storage.locks import build_lock
from sorl_data.support.shards import has_cluster, spread
from sorl_data.workspace import Workspace

_MEGABYTES_PER_SHARD = 300
_LEAST_BYTES_PER_ROW = 50
_IN_TRANSIT = "pieces"


def build_in_shards(workspace: Workspace, inputs: Inputs) -> None:
    ((day, folder),) = inputs.folders.items()
    threads = workspace.settings.memory_limit_mb // _MEGABYTES_PER_SHARD
    parts = sharding.parts_of(inputs.snapshots["impressions"], inputs.days, inputs.shards)
    with workspace.lock(build_lock(day)):
        if is_built(folder):
            return
        discard_staged(folder)
        terms = (inputs.snapshots[table] for table in ("campaigns", "decisions"))
        if error := sharding.lake_damage(terms, [day]):
            raise error
        shards = Shards.of_day(workspace, inputs.snapshots["campaigns"], day, inputs.shards)
        build = _from_memory if _fits_in_memory(workspace, inputs) else _from_files
        try:
            built = build(workspace, inputs, shards, parts, threads)
        finally:
            discard(folder / _IN_TRANSIT)
        finish_day(
            folder,
            built,
            inputs.shards,
            inputs.steps,
            partial(sharding.connected, workspace, [day]),
        )


def _fits_in_memory(workspace: Workspace, inputs: Inputs) -> bool:
    """Whether the shards can wait for their turn in half of the memory limit, and need no files."""
    room = workspace.settings.memory_limit_mb * 1e6 / 2 / (inputs.shards * sharding.SHARD_ROWS)
    if has_cluster() or room < _LEAST_BYTES_PER_ROW:  # Without fetching a large day's files.
        return False
    try:
        return sharding.bytes_per_row(inputs.snapshots["impressions"], inputs.days) <= room
    except (OSError, pa.ArrowException):  # Splitting verifies the files, and names a damaged one.
        return False


def _from_memory(
    workspace: Workspace, inputs: Inputs, shards: Shards, parts: list[lake.Snapshot], threads: int
) -> list[Built]:
    (day,) = inputs.folders
    by_shard: dict[int, list[pa.Table]] = defaultdict(list)

    def split(part: lake.Snapshot) -> list[tuple[int, pa.RecordBatch]]:
        return list(sharding.split(workspace, inputs.days, shards, part))

    def build_one(shard: int) -> Built:
        return _build_rows(workspace, inputs, shard, lambda: sharding.joined(by_shard.pop(shard)))

    for shard, rows in chain.from_iterable(spread(split, parts, f"Splitting {day}", threads)):
        by_shard[shard].append(pa.table(rows))
    order = _largest_first({shard: sum(map(len, rows)) for shard, rows in by_shard.items()})
    return list(spread(build_one, order, f"Building {day}", threads))


def _from_files(
    workspace: Workspace, inputs: Inputs, shards: Shards, parts: list[lake.Snapshot], threads: int
) -> list[Built]:
    ((day, folder),), by_shard = inputs.folders.items(), defaultdict(list)
    named = [(folder / _IN_TRANSIT / f"part-{number}", part) for number, part in enumerate(parts)]
    split = partial(sharding.split_to_files, workspace, inputs.days, shards)
    for files in spread(split, named, f"Splitting {day}", threads):
        for shard, file in files.items():
            by_shard[shard].append(file)
    work = partial(_build_pieces, workspace, inputs)
    sizes = {shard: sum(file.rows for file in files) for shard, files in by_shard.items()}
    jobs = [(shard, by_shard[shard]) for shard in _largest_first(sizes)]
    built = list(spread(work, jobs, f"Building {day}", threads))
    workspace.refresh()
    return built


def _largest_first(rows_by_shard: dict[int, int]) -> list[int]:
    """The small shards go last, so that no worker is left long on its own at the end."""
    return sorted(rows_by_shard, key=lambda shard: (-rows_by_shard[shard], shard))


def _build_pieces(
    workspace: Workspace, inputs: Inputs, shard: tuple[int, list[sharding.Piece]]
) -> Built:
    number, files = shard
    built = _build_rows(workspace, inputs, number, partial(sharding.read_pieces, files))
    workspace.evict(file.path for file in files)
    return built


def _build_rows(
    workspace: Workspace, inputs: Inputs, shard: int, read: Callable[[], pa.Table]
) -> Built:
    """The rows are read here, so that they are let go of once they are in order."""
    (day,) = inputs.folders
    with (
        workspace.lock(build_lock(day, f"shard-{shard}")),
        sharding.connected(workspace, [day]) as connection,
    ):
        return build_shard(connection, inputs, shard, in_order(read(), [day]))[day]
