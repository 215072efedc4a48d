"""Stores the checked rows of a batch of deliveries, in all the tables that they fill."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby

import polars as pl

from sorl_data.contracts import AUCTION_TABLES, EVENT_TABLES, contract
from sorl_data.lake.transactions import DataFile, Transaction
from sorl_data.lake.writing.editing import TableEdit
from sorl_data.lake.writing.linking import Linker
from sorl_data.lake.writing.matching import Scope
from sorl_data.lake.writing.merging import Merge, Merged
from sorl_data.lake.writing.retimed import retimed_rows
from sorl_data.lake.writing.staging import Stage
from sorl_data.storage.files import delete

# The rows of small deliveries are staged together, since each call to Polars has a fixed cost.
_ROWS_STAGED_AT_ONCE = 250_000


class Store:
    """Give it rows with `add`, call `merge` once, and then `commit`."""

    def __init__(self, writing: Transaction, first_ingest_id: int) -> None:
        self._writing, self._first_id = writing, first_ingest_id
        self._edits: dict[str, TableEdit] = {}
        self._merges: dict[str, Merge] = {}
        self._unplaced: dict[str, Stage] = {}
        self._held: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._rows_held = 0
        self._scopes: dict[int, Scope] = {}

    def add(
        self,
        ingest_id: int,
        scope: Scope,
        frames: Sequence[tuple[str, pl.DataFrame]],
        files: Sequence[tuple[str, DataFile]],
        id_in_files: int,
    ) -> None:
        """Takes a delivery's rows, each part with its table's name, in the order of delivery."""
        self._scopes[ingest_id] = scope
        numbered = pl.lit(ingest_id, pl.Int64).alias("ingest_id")
        for table, rows in frames:
            self._held[table].append(rows.with_columns(numbered))
            self._rows_held += rows.height
        if self._rows_held >= _ROWS_STAGED_AT_ONCE or files:
            self._stage_held()
        for table, file in files:
            target = self._target(table)
            if id_in_files == ingest_id:
                target.adopt(file)
            else:
                rows = pl.read_parquet(file.path.read_bytes())
                target.write(rows.with_columns(numbered), file.day)
                delete(file.path)

    def merge(self) -> dict[str, dict[int, Merged]]:
        """Merges all that was added. Returns what became of each ingest's rows in each table."""
        self._stage_held()
        merged = {}
        for table, merge in self._merges.items():
            auctions = self._auctions if table in AUCTION_TABLES else []
            merged[table] = merge.finish(auctions)
        for table in EVENT_TABLES:
            self._relink(table)
            if table in self._unplaced:
                merged[table] = self._merge_events(table)
        if "conversions" in self._edits:
            for ingest_id, note in self._linker("conversions").settle_orders(self._first_id):
                merged["conversions"][ingest_id].notes.add(note)
        for ingest_id, note in self._stored_twice():
            for table in merged.keys() & AUCTION_TABLES:
                if ingest_id in merged[table]:
                    merged[table][ingest_id].notes.add(note)
        return merged

    def _stored_twice(self) -> Iterator[tuple[int, str]]:
        """Names each new ingest's impression ids that are now stored with more than one time."""
        merges = [self._merges[table] for table in AUCTION_TABLES if table in self._merges]

        def is_distinct(day: date) -> bool:
            """A merge searched the day before the other table's new rows were written."""
            delivering = [merge for merge in merges if day in merge.spans]
            return len(delivering) == 1 and day in delivering[0].distinct_days

        near = (
            retimed_rows(self._auctions, self._writing.staging, day, span, is_distinct(day))
            for merge in merges
            for day, span in merge.spans.items()
            if day
        )
        found = [rows for rows in near if rows.height]
        for (ingest_id,), rows in pl.concat(found).group_by("ingest_id") if found else ():
            others = f" (and {rows.height - 1:,} like it)" if rows.height > 1 else ""
            note = (
                f"The impression_id {rows['impression_id'][0]!r}{others} came before with another "
                "ts, so it is stored twice, as two auctions. A row that corrects another must have "
                "exactly its ts."
            )
            yield ingest_id, note

    def commit(self, ingests: pl.DataFrame) -> None:
        """Commits the merged rows, with the deliveries' rows for the table `ingests`."""
        self._edit("ingests").write(ingests)
        for edit in self._edits.values():
            edit.flush()
            for day in {file.day for file in edit.added}:
                edit.compact(day)
            edit.finish()
        self._writing.commit()

    @property
    def _auctions(self) -> list[TableEdit]:
        return [self._edit(table) for table in AUCTION_TABLES]

    def _edit(self, table: str) -> TableEdit:
        if table not in self._edits:
            self._edits[table] = TableEdit(self._writing, table, self._first_id)
        return self._edits[table]

    def _stage_held(self) -> None:
        for table, parts in self._held.items():
            target = self._target(table)
            stage = self._merges[table].add if table in self._merges else target.write
            for _, alike in groupby(parts, key=lambda rows: rows.schema):
                stage(pl.concat(alike, rechunk=True))
        self._held.clear()
        self._rows_held = 0

    def _target(self, table: str) -> TableEdit | Stage:
        """Where the table's delivered rows are staged."""
        if table in EVENT_TABLES:
            if table not in self._unplaced:
                folder = self._writing.staging
                self._unplaced[table] = Stage(folder, contract(table), f"unplaced-{table}")
            return self._unplaced[table]
        if table != "quarantine" and table not in self._merges:
            self._merges[table] = Merge(self._writing, self._edit(table), self._scopes)
        return self._edit(table)

    def _relink(self, table: str) -> None:
        delivered = [name for name in AUCTION_TABLES if name in self._merges]
        new = [file.path for name in delivered for file in self._edit(name).added]
        if new:
            times = [
                t for name in delivered for span in self._merges[name].spans.values() for t in span
            ]
            self._linker(table).relink(new, min(times), max(times))

    def _merge_events(self, table: str) -> dict[int, Merged]:
        merge = Merge(self._writing, self._edit(table), self._scopes)
        if unplaced := [file.path for file in self._unplaced[table].flush()]:
            for rows in self._linker(table).linked(unplaced):
                merge.add(rows)
        return merge.finish()

    def _linker(self, table: str) -> Linker:
        return Linker(self._writing.workspace, self._edit(table), self._auctions)
