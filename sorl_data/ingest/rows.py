"""Sorts a file's rows into the good, typed, and the bad, each with its reason."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from sorl_data.contracts import Contract
from sorl_data.contracts.validation import DTYPES, faults
from sorl_data.ingest.cells import as_text, read_cells
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.readers.base import Batch

_THREADS = min(os.cpu_count() or 1, 4)
_BAD_ROWS = {"line": pl.Int64, "reason": pl.String, "record": pl.String}
_BLANK = re.compile(r'[\s,;|"]*')
_TOTALS = re.compile(r'(?i)[\s,;|"]*((grand |sub-?)?totals?|sum):?"?[,;|\t]')
TOTALS = "it is a row of totals"
_EXPECTED = {
    "text": "whole, for a spreadsheet has rounded it",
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
    """The file's batches in order. Only a few are in memory at a time."""

    def work(parse: Callable[[], Batch]) -> Rows:
        return _sort_out(plan, parse())

    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[Rows]] = deque()
        for parse in plan.reader.batches(plan.wanted):
            pending.append(pool.submit(work, parse))
            if len(pending) > _THREADS or pending[0].done():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def completed(contract: Contract, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with every input column of the contract, in order and with defaults filled in."""
    rows = rows.select(
        *(
            pl.col(column.name) if column.name in rows else _nulls(column.name, column.type)
            for column in contract.inputs
        ),
        "line",
    )
    return rows.with_columns(
        pl.col(column.name).fill_null(pl.sql_expr(column.default))
        for column in contract.inputs
        if column.default and rows[column.name].has_nulls()
    )


def _nulls(name: str, type: str) -> pl.Expr:
    return pl.lit(None, DTYPES[type]).alias(name)


def _sort_out(plan: ReadingPlan, batch: Batch) -> Rows:
    reasons = dict(batch.broken)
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
            for line, text in zip(batch.lines.gather(cells.unreadable), texts, strict=True):
                reasons.setdefault(line, f"{name} is not {expected}: {text!r}")
    rows = pl.DataFrame(columns).with_columns(
        pl.lit(value).first().alias(name) for name, value in plan.constants.items()
    )
    rows = completed(plan.contract, rows)
    if (found := faults(plan.contract, rows)) is not None:
        for line, fault in zip(
            rows["line"].filter(found.is_not_null()), found.drop_nulls(), strict=True
        ):
            reasons.setdefault(line, fault)
    if not reasons:
        return Rows(rows, pl.DataFrame(schema=_BAD_ROWS), repeated)
    lines = sorted(reasons)
    bad = [
        (line, TOTALS if _TOTALS.match(record) else reasons[line], record)
        for line, record in zip(lines, batch.records(lines), strict=True)
        if not _BLANK.fullmatch(record)
    ]
    good = rows.filter(~pl.col("line").is_in(lines))
    return Rows(good, pl.DataFrame(bad, schema=_BAD_ROWS, orient="row"), repeated)
