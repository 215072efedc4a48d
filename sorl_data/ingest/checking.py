"""Reads and checks one delivery whole. It changes nothing in the lake, so it can run anywhere."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import polars as pl

from sorl_data.contracts import EVENT_TABLES, contract
from sorl_data.ingest import staging
from sorl_data.ingest.deliveries import Delivery
from sorl_data.ingest.plans import Reading, ReadingPlan
from sorl_data.ingest.quarantine import Faults
from sorl_data.ingest.reshaping import reshaped
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.staging import Stage, by_day
from sorl_data.lake.transactions import DataFile
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


class TooManyBadRowsError(RefusedError):
    """The delivery was read to its end, so its checksum is known."""


@dataclass(frozen=True)
class Checked:
    """A delivery that the lake may take. Each part of its rows comes with the name of its table."""

    reading: Reading
    checksum: str
    rows_read: int
    quarantined: int
    notes: list[str]
    frames: list[tuple[str, pl.DataFrame]]
    """The rows of a small delivery, which will share a data file with others."""
    files: list[tuple[str, DataFile]]
    """Those of a large one, written as the lake stores them."""
    ingest_id: int
    """The id that the rows in `files` carry."""


def check(
    workspace: Workspace, delivery: Delivery, plan: ReadingPlan, ingest_id: int, folder: Path
) -> Checked:
    """Raises `RefusedError` if the lake cannot take it. Any files are written to `folder`."""
    faults = Faults(workspace.settings.ingest, delivery.max_bad_share)
    frames: list[tuple[str, pl.DataFrame]] = []
    stages: dict[str, Stage] = {}

    def stage(table: str, rows: pl.DataFrame) -> None:
        if table not in stages:
            stages[table] = Stage(folder, contract(table).with_context(rows.columns), table)
        rows = rows.with_columns(ingest_id=pl.lit(ingest_id, pl.Int64))
        if table in EVENT_TABLES:  # An event's day is that of its bid, which is found later.
            stages[table].write(rows)
        else:
            for day, part in by_day(rows, stages[table].table, workspace.settings.timezone):
                stages[table].write(part, day)

    for frame in _frames(workspace, delivery, plan, faults, folder):
        frames.append(frame)
        while frames and faults.rows_read >= staging.LARGE_ROWS:
            stage(*frames.pop(0))
    return Checked(
        plan.reading,
        delivery.checksum(plan),
        faults.rows_read,
        faults.bad_rows,
        plan.notes + faults.notes(),
        frames,
        [(table, file) for table, each in stages.items() for file in each.flush()],
        ingest_id,
    )


def _frames(
    workspace: Workspace, delivery: Delivery, plan: ReadingPlan, faults: Faults, scratch: Path
) -> Iterator[tuple[str, pl.DataFrame]]:
    """The delivery's rows, each frame with the table that it is for."""
    bad: list[pl.DataFrame] = []

    def good_rows() -> Iterator[pl.DataFrame]:
        last_line = monotonic()
        for rows in delivery.rows(plan):
            faults.count(rows)
            bad.append(rows.bad)
            if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                logger.info(f"Reading {Path(delivery.name).name!r}: {faults.rows_read:,} rows")
                last_line = monotonic()
            yield rows.good
        if refusal := faults.refusal():
            raise TooManyBadRowsError(refusal)

    def quarantined() -> Iterator[tuple[str, pl.DataFrame]]:
        while bad:
            if (rows := bad.pop(0)).height:
                source = {"table_name": pl.lit(plan.table), "file": pl.lit(delivery.name)}
                yield "quarantine", rows.with_columns(**source)

    if plan.built_in:
        for table, rows in reshaped(workspace, plan.built_in, good_rows(), scratch):
            faults.count_bad(rows.bad)
            bad.append(rows.bad)
            yield table, rows.good
            yield from quarantined()
    else:
        for good in good_rows():
            yield plan.table, good
            yield from quarantined()
    yield from quarantined()
