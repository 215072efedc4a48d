"""Sorts a file's rows into the good, typed, and the bad, each with its reason."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import polars as pl

from sorl_data.contracts import Contract
from sorl_data.contracts.validation import DTYPES, faults
from sorl_data.ingest.cells import as_text, read_cells
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.readers.base import Batch
from sorl_data.support.shards import in_threads

# One thread reads and checksums a file about as fast as this many parse it.
_MAX_THREADS = 4
_BAD_ROWS = {"line": pl.Int64, "reason": pl.String, "record": pl.String}
_NO_BAD_ROWS = pl.DataFrame(schema=_BAD_ROWS)
_BLANK = r'^[\s,;|\x01"]*$'
_TOTALS = r'(?i)^[\s,;|"]*((grand |sub-?)?totals?|sum):?"?[,;|\t]'
TOTALS = "it is a row of totals"
_EXPECTED = {
    "text": "whole, since a spreadsheet or a float column has rounded it",
    "number": "a number",
    "integer": "a whole number",
    "boolean": "true or false",
    "timestamp": "a time",
    "date": "a date",
}


@dataclass(frozen=True)
class Rows:
    good: pl.DataFrame
    """The contract's input columns, and `line`."""
    bad: pl.DataFrame
    """`line`, `reason` and `record`."""
    in_repeated_hour: int = 0


def checked_rows(plan: ReadingPlan) -> Iterator[Rows]:
    """Parses and checks the file's batches, in order. Only a few are in memory at a time."""

    def work(parse: Callable[[], Batch]) -> Rows:
        return _sort_out(plan, parse())

    parses = plan.reader.batches(plan.wanted)
    yield from map(work, islice(parses, 1))  # A small file needs no threads.
    yield from in_threads(work, parses, min(pl.thread_pool_size(), _MAX_THREADS))


def checked_together(plan: ReadingPlan, batches: Sequence[Batch]) -> list[Rows | None]:
    """Checks in one pass the batches of several files that `plan` reads alike.

    A batch with a bad row, or with anything else to report, gets None and is to be checked alone.
    """
    heights = [len(batch.lines) for batch in batches]
    cells = {
        name: pl.concat([batch.cells[name] for batch in batches], rechunk=True)
        for name in batches[0].cells
    }
    numbers = pl.int_range(sum(heights), eager=True)
    rows = _sort_out(plan, Batch(cells, numbers, lambda lines: ["?"] * len(lines)))
    kept = rows.good["line"]
    good = rows.good.with_columns(line=pl.concat([batch.lines for batch in batches]).gather(kept))
    ends = kept.to_numpy().searchsorted(np.cumsum([0, *heights]))
    return [
        Rows(good[start:end], _NO_BAD_ROWS)
        if end - start == height and not batch.broken and not rows.in_repeated_hour
        else None
        for batch, height, (start, end) in zip(batches, heights, pairwise(ends), strict=True)
    ]


def completed(contract: Contract, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with every input column of the contract, in order and with defaults filled in."""
    absent = {c.name: pl.lit(None, DTYPES[c.type]) for c in contract.inputs if c.name not in rows}
    rows = rows.with_columns(**absent).select(*(column.name for column in contract.inputs), "line")
    return rows.with_columns(
        pl.col(column.name).fill_null(pl.sql_expr(column.default))
        for column in contract.inputs
        if column.default and rows[column.name].has_nulls()
    )


def _sort_out(plan: ReadingPlan, batch: Batch) -> Rows:
    reasons: dict[int, str] = {}  # By the row's position in the batch.
    columns = {"line": batch.lines}
    repeated = 0
    for name, rule in plan.rules.items():
        column, raw = plan.contract.columns[name], plan.raw(batch, name)
        cells = read_cells(raw, column, rule, plan.style)
        columns[name] = cells.values
        repeated += cells.in_repeated_hour
        if cells.unreadable.len():
            expected = _EXPECTED[column.type]
            if column.type == "timestamp" and plan.style.zone != "UTC":
                expected += f" in {plan.style.zone}"
            texts = as_text(raw.gather(cells.unreadable)).str.slice(0, 60)
            for position, text in zip(cells.unreadable, texts, strict=True):
                reasons.setdefault(position, f"{name} is not {expected}: {text!r}")
    rows = pl.DataFrame(columns).with_columns(
        pl.lit(value).first().alias(name) for name, value in plan.constants.items()
    )
    rows = completed(plan.contract, rows)
    if (found := faults(plan.contract, rows)) is not None:
        for position, fault in zip(found.is_not_null().arg_true(), found.drop_nulls(), strict=True):
            reasons.setdefault(position, fault)
    if not reasons and not batch.broken:
        return Rows(rows, _NO_BAD_ROWS, repeated)
    positions = pl.Series(list(reasons), dtype=pl.UInt32)
    lines = [*batch.broken, *batch.lines.gather(positions)]
    bad = pl.DataFrame(
        [lines, [*batch.broken.values(), *reasons.values()], batch.records(lines)],
        schema=_BAD_ROWS,
        orient="col",
    )
    record = pl.col("record")
    bad = bad.filter(~record.str.contains(_BLANK)).with_columns(
        reason=pl.when(record.str.contains(_TOTALS)).then(pl.lit(TOTALS)).otherwise("reason")
    )
    is_good = pl.repeat(True, rows.height, eager=True).scatter(positions, False)
    return Rows(rows.filter(is_good), bad.sort("line"), repeated)
