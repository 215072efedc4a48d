"""Whether rows without an id that equal stored ones repeat them, or only look like them.

Several servers that log whole seconds write many equal rows for distinct auctions. But they also
write different ones in the same seconds, which a log that is delivered again does not.
"""

from collections.abc import Iterable
from typing import Literal

import polars as pl

from sorl_data.lake.writing.staging import span

# Where fewer of the stored rows have a twin, chance would match about a fifth of another log's.
_MAX_SHARE_OF_TWINS = 0.1
# Chosen by hand: fewer rows than this can agree by chance.
_MIN_ROWS = 20


def separate_logs(rows: pl.DataFrame, new: Iterable[int]) -> dict[int, list[int]]:
    """For each of the `new` ingests, the earlier ones whose rows only look like its own.

    `rows` has `ingest_id`, `ts` and `_hash`.
    """
    parts = {number: part for (number,), part in rows.group_by("ingest_id")}
    numbers = sorted(parts.keys() & set(new))
    known, separate = rows.filter(~pl.col("ingest_id").is_in(numbers)), {}
    for number in numbers:
        own = parts[number]
        alike = known.filter(pl.col("_hash").is_in(own["_hash"].implode()))
        others = _others(own, known, alike["ingest_id"].unique().to_list()) if alike.height else []
        own = _unmatched(own, alike.filter(~pl.col("ingest_id").is_in(others)))
        if others and own["_hash"].is_in(alike["_hash"].implode()).any():
            separate[number] = others
        known = pl.concat([known, own])
    return separate


def _others(own: pl.DataFrame, known: pl.DataFrame, earlier: list[int]) -> list[int]:
    mine, theirs = _in_common_time(own, known, "both")
    if 1 - theirs["_hash"].n_unique() / theirs.height < _MAX_SHARE_OF_TWINS:
        return [] if _share_matched(mine, theirs) > 0.5 else earlier
    # Here equal rows prove little, unless they are all that a file of distinct rows has.
    if own["_hash"].is_unique().all() and _unmatched(own, known).is_empty():
        return []
    return [number for number in earlier if not _nested(own, known.filter(ingest_id=number))]


def _nested(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    """Whether one holds all that the other does, in the time that both cover."""
    inner = _in_common_time(first, second, "none")  # A file may end within a second.
    is_telling = min(rows.height for rows in inner) >= _MIN_ROWS
    return _share_matched(*(inner if is_telling else (first, second))) == 1


def _in_common_time(
    first: pl.DataFrame, second: pl.DataFrame, closed: Literal["both", "none"]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    spans = [span(first), span(second)]
    within = pl.col("ts").is_between(max(s[0] for s in spans), min(s[1] for s in spans), closed)
    return first.filter(within), second.filter(within)


def _share_matched(first: pl.DataFrame, second: pl.DataFrame) -> float:
    """Of the one that has fewer rows."""
    return (first.height - _unmatched(first, second).height) / min(first.height, second.height)


def _unmatched(own: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    if known.is_empty():
        return own
    nth = pl.int_range(pl.len()).over("_hash").alias("_nth")
    numbered = own.with_columns(nth).join(known.with_columns(nth), ["_hash", "_nth"], "anti")
    return numbered.drop("_nth")
