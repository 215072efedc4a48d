"""How much each of a campaign's logged days counts toward its usual day."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from sorl_data.support.arrays import Ints

# All were chosen by hand, like those of `usual_days`.
_HALF_LIFE_DAYS = 7.0
_MIN_PAST_DAYS = 4
_MIN_SCATTER = 0.02
_SCATTERS_ALIKE = 3.0


class DayWeights(NamedTuple):
    """Each array has a row for each `known` target. The weights have a column per episode."""

    known: Ints
    """The targets that have any day to go by."""
    weights: csr_array
    recency: csr_array
    """These fade half as fast and ignore likeness, since weekends are few and unlike."""
    latest: pl.Series
    """The latest of its episodes."""

    @classmethod
    def of(
        cls, episodes: pl.DataFrame, targets: pl.DataFrame, borrow_later_days: bool
    ) -> "DayWeights":
        """Both have `campaign_id` and `day`, and `episodes` also `log_best`."""
        age = (pl.col("day") - pl.col("day_source")).dt.total_days()
        short_past = (age > 0).sum().over("target") < _MIN_PAST_DAYS
        alone = pl.len().over("target") == 1
        weight = pl.col("weight")
        sources = episodes.select("campaign_id", "day", "log_best").with_row_index("source")
        pairs = (
            targets.select("campaign_id", "day")
            .with_row_index("target")
            .join(sources, on="campaign_id", suffix="_source")
            .drop("campaign_id")
            .filter((age > 0) | (((age < 0) | alone) & short_past & borrow_later_days))
            .sort("target", "day_source")
            .with_columns(recency=0.5 ** (age.abs() / (2 * _HALF_LIFE_DAYS)))
            .with_columns(weight=pl.col("recency") ** 2 * _likeness_to_latest())
            .with_columns(weight=weight / weight.sum().over("target"))
        )
        known, row = np.unique(pairs["target"].to_numpy(), return_inverse=True)
        places, shape = (row, pairs["source"].to_numpy()), (len(known), len(episodes))
        weights, recency = (
            csr_array((pairs[name].to_numpy(), places), shape) for name in ("weight", "recency")
        )
        latest = pairs.unique("target", keep="last", maintain_order=True)["source"]
        return cls(known.astype(np.int64), weights, recency, latest)


def _likeness_to_latest() -> pl.Expr:
    """Near 1 for days within the usual scatter of the last three, and near 0 for the rest.

    So an odd day hardly counts, and after a lasting shift the days before it are soon forgotten.
    """
    level = pl.col("log_best")
    scatter = level.diff().abs().median().fill_null(1) + _MIN_SCATTER
    distance = (level - level.tail(3).median()) / (_SCATTERS_ALIKE * scatter)
    return (1 / (1 + distance**4)).over("target")
