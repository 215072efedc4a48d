"""Finds auctions that are stored twice because they were delivered with two different times."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.ingest.collisions import repeated
from sorl_data.ingest.editing import TableEdit
from sorl_data.ingest.staging import lies_apart

# Rows are compared with those this near the delivered ones, so that an hourly file does not read
# its whole day. Across midnight, rows further apart are taken for an id that is used again.
_MARGIN = timedelta(minutes=5)
_MAX_IDS_COMPARED = 100_000
_ID = ["campaign_id", "impression_id"]
# Good within one process. Hashing a struct of the two takes several times as long.
_HASH = pl.col("campaign_id").hash(1).xor(pl.col("impression_id").hash(2))
_HAS_ID = pl.col("impression_id").is_not_null()


def note_ids(path: Path, keys: pl.DataFrame, folder: Path) -> None:
    """Spares `twins` from reading a staged file, whose keys are at hand."""
    keys.select(_HASH.filter(_HAS_ID)).to_series().to_numpy().tofile(folder / f"{path.stem}.ids")


def twins(
    auctions: Sequence[TableEdit], day: date, first: datetime, last: datetime, folder: Path
) -> pl.DataFrame:
    """Rows near those of `day` from `first` to `last` whose id came before with another time.

    Each has its `ingest_id` and `impression_id`. At most 100,000 ids are looked into.
    """
    start, end = first - _MARGIN, last + _MARGIN
    scans = {
        path: pl.scan_parquet(path, glob=False, hive_partitioning=False)
        .filter(pl.col("ts").is_between(start, end), _HAS_ID)
        .select(*_ID, "ts", "ingest_id", "line", day=near, hash=_HASH)
        for edit in auctions
        for near in (day - timedelta(1), day, day + timedelta(1))
        for path in edit.files.get(near, ())
        if not lies_apart(path, start, end)
    }
    of_day = {path for edit in auctions for path in edit.files.get(day, ())}
    hashes = {}
    for path, scan in scans.items():
        file = folder / f"{path.stem}.ids"
        if not (path in of_day and file.exists()):
            file = file.with_suffix(".near")
            scan.select("hash").collect()["hash"].to_numpy().tofile(file)
        hashes[path] = file
    found = [np.unique(part)[:_MAX_IDS_COMPARED] for part in repeated([*hashes.values()])]
    suspects = np.concatenate([np.empty(0, np.uint64), *found])[:_MAX_IDS_COMPARED]
    if not suspects.size:
        return pl.DataFrame()
    wanted = pl.Series(suspects).implode()
    parts = []
    for path, scan in scans.items():
        if pl.Series(np.fromfile(hashes[path], np.uint64)).is_in(wanted).any():
            parts.append(scan.filter(pl.col("hash").is_in(wanted)).collect())
    rows = pl.concat(parts)
    rows = rows.sort("ingest_id", "line")
    rows = rows.unique([*_ID, "ts"], keep="first", maintain_order=True)
    gap = (pl.col("ts") - pl.col("ts").first().over(_ID)).abs()
    is_twin = ~pl.struct(*_ID, "day").is_first_distinct() | gap.is_between(
        timedelta(0), _MARGIN, "right"
    )
    return rows.filter(is_twin, day=day).select("ingest_id", "impression_id")
