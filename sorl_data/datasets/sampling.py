"""Which auctions the price model is fitted on.

A sample at a lower rate lies within one at a higher rate. So a build can store a day's sample
once, and every later night can take its own from that.
"""

import numpy as np
import polars as pl

from sorl_data.support.arrays import Flags, Floats, Ints

# The fit reads a sample of about this many auctions, shared evenly among the campaigns.
_SAMPLED_AUCTIONS, _MIN_SAMPLED_PER_CAMPAIGN = 400_000, 1_000
# An explored day may be all that shows the slope, so it is sampled this much more densely.
_EXPLORED_DAY_WEIGHT = 5.0
# What one explored day among a night's 24 gives of its campaign's sample, and a little more.
_STORED_SHARE = 0.2
# Multiples of the golden ratio spread evenly over (0, 1), and keep step with no pattern in a log.
_GOLDEN_RATIO, _SHIFT_A_DAY = (5**0.5 - 1) / 2, 2**0.5


def sample_rates(catalog: pl.DataFrame) -> pl.Series:
    """The share of each episode's auctions that a fit to `catalog` reads."""
    wanted = _per_campaign(catalog["campaign_id"].n_unique())
    weight = pl.when(pl.col("explored_steps") > 0).then(_EXPLORED_DAY_WEIGHT).otherwise(1.0)
    rate = weight * wanted / (weight * pl.col("auctions")).sum().over("campaign_id")
    return catalog.select(rate.clip(upper_bound=1)).to_series()


def stored_sample_rate(auctions: Ints, campaigns: int) -> Floats:
    """For each episode of a shard. It is 0 if the sample would save little reading."""
    rate = np.minimum(_STORED_SHARE * _per_campaign(campaigns) / auctions, 1)
    return np.asarray(rate * (rate @ auctions < auctions.sum() / 4))


def in_sample(day: Ints, arrival: Ints, rate: Floats) -> Flags:
    """Whether each auction is in the sample. `day` counts from 1970."""
    place = arrival * _GOLDEN_RATIO + day * _SHIFT_A_DAY
    return np.asarray(place - np.floor(place) < rate)


def _per_campaign(campaigns: int) -> float:
    return max(_SAMPLED_AUCTIONS / max(campaigns, 1), _MIN_SAMPLED_PER_CAMPAIGN)
