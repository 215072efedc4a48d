"""Whether rows without an id that equal stored ones repeat them, or only look like them.

Several servers that log whole seconds write many equal rows for distinct auctions. But they also
write different ones in the same seconds, which a log that is delivered again does not.
"""

from collections.abc import Iterable

import polars as pl

# Where fewer of the stored rows have a twin, chance would match about a fifth of another log's.
_MAX_SHARE_OF_TWINS = 0.1


def separate_logs(rows: pl.DataFrame, new: Iterable[int]) -> set[int]:
    """The `new` ingests that repeat no earlier one. `rows` has `ingest_id`, `ts` and `_hash`."""
    parts = {number: part for (number,), part in rows.group_by("ingest_id")}
    numbers = sorted(parts.keys() & set(new))
    known, apart = rows.filter(~pl.col("ingest_id").is_in(numbers)), set()
    for number in numbers:
        own = parts[number]
        if own["_hash"].is_in(known["_hash"].implode()).any():
            if _repeats(own, known):
                own = _unmatched(own, known)
            else:
                apart.add(number)
        known = pl.concat([known, own])
    return apart


def _repeats(own: pl.DataFrame, known: pl.DataFrame) -> bool:
    mine, theirs = _in_common_time(own, known, "both")
    if 1 - theirs["_hash"].n_unique() / theirs.height < _MAX_SHARE_OF_TWINS < theirs.height / 200:
        return _matched(mine, theirs) > min(mine.height, theirs.height) / 2
    # Equal rows prove little here, so one delivery must hold all that the other does.
    for _, earlier in known.group_by("ingest_id"):
        mine, theirs = _in_common_time(own, earlier, "none")  # A file may end within a second.
        if mine.is_empty() or theirs.is_empty():
            mine, theirs = own, earlier
        if _matched(mine, theirs) == min(mine.height, theirs.height):
            return True
    return own["_hash"].is_unique().all() and _matched(own, known) == own.height


def _in_common_time(
    first: pl.DataFrame, second: pl.DataFrame, closed: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    start = max(rows.select(pl.col("ts").min()).item() for rows in (first, second))
    end = min(rows.select(pl.col("ts").max()).item() for rows in (first, second))
    within = pl.col("ts").is_between(start, end, "both" if closed == "both" else "none")
    return first.filter(within), second.filter(within)


def _matched(own: pl.DataFrame, known: pl.DataFrame) -> int:
    return own.height - _unmatched(own, known).height


def _unmatched(own: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    nth = pl.int_range(pl.len()).over("_hash").alias("_nth")
    numbered = own.with_columns(nth).join(known.with_columns(nth), ["_hash", "_nth"], "anti")
    return numbered.drop("_nth")
