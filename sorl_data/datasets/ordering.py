"""Numbers the episodes of a shard, and puts its rows in order of episode and time."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sorl_data.support.arrays import Ints


class Ordered(NamedTuple):
    rows: pa.Table
    """With each row's `episode`, `policy` and `position`."""
    episodes: pa.Table
    """The `day` and `campaign_id` of each `episode`, which are numbered in that order."""
    policies: pa.Table
    """The `policy_id` of each `policy`, likewise."""


def in_order(rows: pa.Table, days: Sequence[date]) -> Ordered:
    """`rows` have coded ids, and a `day` unless there is only one.

    Logs come nearly in order of time, which makes numpy's stable sorts several times quicker here
    than DuckDB's ORDER BY.
    """
    key, campaign_ids = _numbered(rows["campaign_id"])
    policy, policy_ids = _numbered(rows["policy_id"])
    dates = pa.array(days, pa.date32())
    if len(days) > 1:
        key = pc.index_in(rows["day"], dates).to_numpy() * len(campaign_ids) + key
    sizes = np.bincount(key)
    keys = np.flatnonzero(sizes)
    order = _order(key.astype(np.min_scalar_type(len(sizes))), rows)
    day, campaign = np.divmod(keys, max(len(campaign_ids), 1))
    # A stored row group lists all the ids, so those of other shards are left out.
    present, campaign = np.unique(campaign, return_inverse=True)
    campaign_ids = campaign_ids.take(present)
    episodes = {
        "episode": np.arange(len(keys), dtype=np.int32),
        "day": dates.take(day),
        "campaign_id": campaign_ids.take(campaign),
    }

    def by_row(numbers: Ints) -> pa.Array:
        return pa.array(numbers.astype(np.int32).repeat(sizes[keys]))

    replaced = ("day", "campaign_id", "policy_id", "ingest_id", "line")
    kept = (name for name in rows.column_names if name not in replaced)
    columns = {
        **{name: pc.take(rows[name], order, boundscheck=False) for name in kept},
        "episode": by_row(np.arange(len(keys))),
        "day": by_row(dates.view(pa.int32()).to_numpy()[day]).view(pa.date32()),
        "campaign_id": pa.DictionaryArray.from_arrays(by_row(campaign), campaign_ids, safe=False),
        "policy": policy[order],
        "position": np.arange(len(order), dtype=np.int32),
    }
    policies = {"policy": np.arange(len(policy_ids), dtype=np.int32), "policy_id": policy_ids}
    return Ordered(pa.table(columns), pa.table(episodes), pa.table(policies))


def _numbered(ids: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """Each row's place among the distinct ids in order, and those."""
    coded = ids.unify_dictionaries().combine_chunks()
    order = pc.sort_indices(coded.dictionary).to_numpy()
    places = order.argsort().astype(np.int32)
    return places.take(coded.indices.to_numpy()), coded.dictionary.take(order)


def _order(episode: Ints, rows: pa.Table) -> Ints:
    times = [rows["line"].to_numpy(), rows["ingest_id"].to_numpy()]
    times.append(rows["ts"].cast(pa.int64()).to_numpy())
    in_time = np.True_
    for time in times:
        in_time = (time[1:] > time[:-1]) | ((time[1:] == time[:-1]) & in_time)
    return np.lexsort([episode] if in_time.all() else [*times, episode])
