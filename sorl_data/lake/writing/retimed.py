"""Finds auctions that are stored twice because they were delivered with two different times."""

from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.lake.writing.collisions import repeated
from sorl_data.lake.writing.editing import TableEdit
from sorl_data.lake.writing.matching import hashed
from sorl_data.lake.writing.staging import Span, lies_apart

# Rows are compared with those this near the delivered ones, so that an hourly file does not read
# its whole day. Across midnight, rows further apart are taken for an id that is used again.
_MARGIN = timedelta(minutes=5)
_MAX_IDS_COMPARED = 100_000
ID = ["campaign_id", "impression_id"]
_HASH = hashed(ID)
_HAS_ID = pl.col("impression_id").is_not_null()


def note_ids(path: Path, ids: pl.DataFrame, folder: Path) -> None:
    """Spares a later search from reading a staged file, whose `ID` columns are at hand."""
    ids.select(_HASH.filter(_HAS_ID)).to_series().to_numpy().tofile(folder / f"{path.stem}.ids")


def ids_repeat(auctions: Sequence[TableEdit], folder: Path, day: date, span: Span) -> bool:
    """Whether an id may occur twice on `day`, in or near the rows that were delivered."""
    scans = _rows_near(auctions, [day], span)
    hashes = [_noted(path, folder) or _hashed(path, scan, folder) for path, scan in scans.items()]
    return any(part.size for part in repeated(hashes))


def retimed_rows(
    auctions: Sequence[TableEdit], folder: Path, day: date, span: Span, distinct: bool
) -> pl.DataFrame:
    """Rows near those delivered for `day` whose id came before with another time.

    Each has its `ingest_id` and `impression_id`. At most 100,000 ids are looked into. If the day's
    own ids are known to be `distinct`, only its first and last minutes can have a twin.
    """
    scans = _rows_near(auctions, [day - timedelta(1), day + timedelta(1)], span)
    own = _rows_near(auctions, [day], span)
    if distinct:
        if not scans:
            return pl.DataFrame()
        at_an_end = (pl.col("ts") <= span[0] + _MARGIN) | (pl.col("ts") >= span[1] - _MARGIN)
        own = {path: scan.filter(at_an_end) for path, scan in own.items()}
    noted = {} if distinct else {path: _noted(path, folder) for path in own}
    scans |= own
    hashes = {path: noted.get(path) or _hashed(path, scan, folder) for path, scan in scans.items()}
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
    rows = rows.unique([*ID, "ts"], keep="first", maintain_order=True)
    gap = (pl.col("ts") - pl.col("ts").first().over(ID)).abs()
    is_twin = ~pl.struct(*ID, "day").is_first_distinct() | gap.is_between(
        timedelta(0), _MARGIN, "right"
    )
    return rows.filter(is_twin, day=day).select("ingest_id", "impression_id")


def _rows_near(
    auctions: Sequence[TableEdit], days: list[date], span: Span
) -> dict[Path, pl.LazyFrame]:
    start, end = span[0] - _MARGIN, span[1] + _MARGIN
    return {
        path: pl.scan_parquet(path, glob=False, hive_partitioning=False)
        .filter(pl.col("ts").is_between(start, end), _HAS_ID)
        .select(*ID, "ts", "ingest_id", "line", day=near, hash=_HASH)
        for edit in auctions
        for near in days
        for path in edit.files.get(near, ())
        if not lies_apart(path, start, end)
    }


def _noted(path: Path, folder: Path) -> Path | None:
    file = folder / f"{path.stem}.ids"
    return file if file.exists() else None


def _hashed(path: Path, scan: pl.LazyFrame, folder: Path) -> Path:
    file = folder / f"{path.stem}.near"
    scan.select("hash").collect()["hash"].to_numpy().tofile(file)
    return file
