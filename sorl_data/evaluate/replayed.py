"""Keeps the latest gate's replays, as the `replayed` rows of the `transitions` table."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from sorl_data.core.history import StepStats
from sorl_data.storage.frames import write_frame
from sorl_data.workspace import Workspace


def store_replayed_transitions(workspace: Workspace, scores: Mapping[str, pl.DataFrame]) -> None:
    """`scores` holds what `score_policies` returned for each policy id."""
    rows = pl.concat(_transitions(*item) for item in scores.items())
    write_frame(workspace.replayed / "gate.parquet", rows)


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
