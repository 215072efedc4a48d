"""Keeps the latest gate's replays, as the `replayed` rows of the `transitions` table."""

from collections.abc import Mapping
from itertools import chain

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from sorl_data.bidding.history import StepStats
from sorl_data.storage.files import new_file
from sorl_data.workspace import Workspace

# All the steps of 2,000 campaigns' test days would take 300 MB.
_EPISODES_AT_ONCE = 1000
_CODED = ["campaign_id", "policy_id", "source", "end_reason"]


def store_replayed_transitions(workspace: Workspace, scores: Mapping[str, pl.DataFrame]) -> None:
    """`scores` holds what `score_policies` returned for each policy id."""
    parts = (
        _transitions(policy_id, some).to_arrow()
        for policy_id, own in scores.items()
        for some in own.iter_slices(_EPISODES_AT_ONCE)
    )
    first = next(parts)
    with (
        new_file(workspace.replayed / "gate.parquet") as staged,
        pq.ParquetWriter(staged, first.schema, compression="zstd", use_dictionary=_CODED) as writer,
    ):
        for part in chain([first], parts):
            writer.write_table(part)


def _transitions(policy_id: str, scores: pl.DataFrame) -> pl.DataFrame:
    stats = scores["steps"].to_numpy()
    episodes, steps, columns = stats.shape
    episode = "day", "campaign_id"
    left = pl.col("budget") - pl.col("spend").cum_sum().over(episode)
    ran_dry = left.last().over(episode) <= 0.01 * pl.col("budget")
    return (
        scores.select(*episode, "budget")[np.repeat(np.arange(episodes), steps)]
        .hstack(pl.from_numpy(stats.reshape(-1, columns), ["action", *StepStats._fields[1:]]))
        .with_columns(
            pl.col("auctions", "wins").round().cast(pl.Int64),
            pl.col("mean_market_price").fill_nan(None),
            step=pl.int_range(pl.len(), dtype=pl.Int32).over(episode),
            policy_id=pl.lit(policy_id),
            source=pl.lit("replayed"),
            behaviour_action="action",
            money_left=left + pl.col("spend"),
            next_money_left=left,
            end_reason=pl.when(ran_dry).then(pl.lit("budget_spent")).otherwise(pl.lit("day_over")),
        )
        .with_columns(done=pl.col("step") == steps - 1)
    )
