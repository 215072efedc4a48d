"""Finds the campaigns with too few auctions for a daily curve, and a sample to stand for them.

A replay costs as much for a day of five auctions as for one of a thousand. So a night replays only
the sample, which is drawn by money and weighed to make up for the others.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.datasets.catalog import read_catalog
from sorl_data.storage.cache import fetch
from sorl_data.support.arrays import TINY, Floats

# All were chosen by hand. With so many auctions for each step, over all days, a campaign's own
# curve errs by about a sixth, which is less than campaigns differ.
_AUCTIONS_PER_STEP = 5
# Fewer thin campaigns make no pool, and cost little.
_SMALLEST_POOL = 20
_SAMPLED_CAMPAIGNS = 400


def thin_campaigns(folders: Iterable[Path], steps: int) -> pl.DataFrame:
    """Each one's `campaign_id`, and its `weight` in the sample, which is 0 if it is left out.

    Those that share auctions are all kept, since a joint replay needs every rival.
    """
    files = fetch(folder / "episodes.parquet" for folder in folders)
    thin = (
        pl.scan_parquet(files, glob=False, hive_partitioning=False)
        .group_by("campaign_id")
        # Rounded, since the order of a sum must not change the sample.
        .agg(pl.sum("auctions"), pl.any("shared"), money=pl.sum("optimal_spend").round_sig_figs(6))
        .filter(pl.col("auctions") < _AUCTIONS_PER_STEP * steps)
        .sort("campaign_id")
        .collect()
    )
    thin = thin if len(thin) >= _SMALLEST_POOL else thin.clear()
    weight, alone = np.ones(len(thin)), ~thin["shared"].to_numpy()
    weight[alone] = _priority_weights(thin.filter(alone))
    return thin.select("campaign_id", weight=weight)


def days_with_weights(folders: Mapping[date, Path], thin: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Each day's catalog, with `thin` and `weight` set by a table of `thin_campaigns`."""
    for day, folder in sorted(folders.items()):
        yield read_catalog({day: folder}).update(thin.with_columns(thin=True), on="campaign_id")


def lots_of(keys: Iterable[str]) -> Floats:
    """Numbers up to 1 that look random and stay the same, so that nights sample alike."""
    digests = (hashlib.sha256(key.encode()).digest() for key in keys)
    return np.array([(int.from_bytes(digest[:7]) + 1) / 2**56 for digest in digests])


def _priority_weights(campaigns: pl.DataFrame) -> Floats:
    """Priority sampling (Duffield, Lund and Thorup, 2007): weighed sums of money are unbiased."""
    if len(campaigns) <= _SAMPLED_CAMPAIGNS:
        return np.ones(len(campaigns))
    money = campaigns["money"].to_numpy() + TINY
    priority = money / lots_of(campaigns["campaign_id"])
    threshold = np.sort(priority)[-_SAMPLED_CAMPAIGNS - 1]
    return np.asarray((priority > threshold) * np.maximum(threshold / money, 1))
