"""Finds the rows of one delivery that share a key and differ, so that none is merged in silence."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.contracts import AUCTION_TABLES, Contract
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.results import RefusedError
from sorl_data.lake.writing.collisions import repeated
from sorl_data.lake.writing.matching import hashed

# Chosen by hand, so that an ingest of any size stays under 1 GB.
_KEYS_COMPARED_AT_ONCE = 500_000
_OUTCOMES = ("conversions", "revenue", "converted_at")
_IN_THE_ID = (
    "make the difference part of the id in a mapping file, such as "
    'impression_id = { from = ["request_id", "placement"] }'
)


class KeyCheck:
    """Give it every good row with `add`, and then ask for its `notes`."""

    def __init__(self, plan: ReadingPlan, folder: Path, prefix: str) -> None:
        self._plan, self._table = plan, plan.contract
        self._stem = folder / prefix
        self._hashes: list[Path] = []
        self._has_id = pl.col(self._table.id).is_not_null() if self._table.id else pl.lit(True)

    def add(self, rows: pl.DataFrame) -> None:
        if self._table.id and rows[self._table.id].has_nulls():
            rows = rows.filter(self._has_id)
        self._hashes.append(self._stem.with_suffix(f".{len(self._hashes)}"))
        rows.select(hashed(self._table.key)).to_series().to_numpy().tofile(self._hashes[-1])

    def notes(self, parts: Sequence[pl.LazyFrame | pl.DataFrame]) -> list[str]:
        """Takes the same rows again. Refuses them if which one holds cannot be told."""
        notes: dict[str, str] = {}
        for hashes in map(np.unique, repeated(self._hashes)):
            for start in range(0, len(hashes), _KEYS_COMPARED_AT_ONCE):
                wanted = pl.Series(hashes[start : start + _KEYS_COMPARED_AT_ONCE]).implode()
                is_suspect = self._has_id & hashed(self._table.key).is_in(wanted)
                found = (part.lazy().filter(is_suspect).collect() for part in parts)
                rows = pl.concat(found, how="diagonal")
                notes = self._judge(rows.sort("line")) | notes
        return list(notes.values())

    def _judge(self, rows: pl.DataFrame) -> dict[str, str]:
        table, notes = self._table, {}
        last_wins = self._plan.reading.scope.last_row_wins
        apart = () if last_wins else table.told_apart_by
        same = [*table.key, *apart]
        read = [name for name in (*self._plan.rules, "record") if name in rows and name not in same]
        # A later row may bring an outcome, but not another one for the same conversions.
        outcomes = [name for name in read if name in _OUTCOMES and name in table.late]
        settled = (_difference(rows, same, name) for name in read if name not in outcomes)
        brought = (
            _difference(rows.filter(pl.col(name).to_physical() > 0), [*same, "conversions"], name)
            for name in outcomes
            if name != "conversions"
        )
        if not last_wins and (found := _first(chain(settled, brought))):
            raise RefusedError(f"{found}. {_advice(table)}")
        kept = (_difference(rows, table.key, name) for name in apart)
        if table.name in AUCTION_TABLES and (found := _first(kept)):
            notes["kept"] = f"{found}. Each is kept. To tell their events apart, {_IN_THE_ID}."
        if found := _first(_difference(rows, same, name) for name in read):
            notes["last"] = f"{found}. Of such rows, the last counts."
        elif self._plan.ignored and rows.select(same).is_duplicated().any():
            notes["equal"] = "Rows that are equal in all the columns that are read count once."
        return notes


def _first(findings: Iterable[str | None]) -> str | None:
    return next(filter(None, findings), None)


def _difference(rows: pl.DataFrame, key: Sequence[str], name: str) -> str | None:
    """Describes the first two rows with one key that differ in a column."""
    versions = rows[[*key, name, "line"]].unique([*key, name], keep="first", maintain_order=True)
    versions = versions.filter(versions.select(key).is_duplicated())
    if versions.is_empty():
        return None
    first, second = versions.join(versions[:1], key, "semi", nulls_equal=True)[:2].to_dicts()
    shared = ", ".join(f"{part} {str(first[part])[:40]}" for part in key if first[part])
    lines = " and line ".join(dict.fromkeys(str(row["line"]) for row in (first, second)))
    how = f"{name} ({str(first[name])[:40]} and {str(second[name])[:40]})"
    return f"Two rows (line {lines}) have the same key ({shared}) but differ in " + (
        "a column that is not read" if name == "record" else how
    )


def _advice(table: Contract) -> str:
    if "impression_id" in table.key and table.name != "conversions":
        apart = f"If they are separate auctions, {_IN_THE_ID}."
    else:
        apart = "If they are parts of one amount, add them up in one row, or choose with where."
    return f"{apart} If a later row corrects an earlier one, use --last-row-wins."
