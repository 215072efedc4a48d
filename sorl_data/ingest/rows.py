"""Sorts a file's rows into the good, typed; the bad, each with its reason; and the unwanted."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from sorl_data.contracts import TERMS_TABLES, Contract
from sorl_data.contracts.dtypes import DTYPES
from sorl_data.contracts.validation import faults
from sorl_data.ingest.cells import as_text, read_cells
from sorl_data.ingest.expressions import expression
from sorl_data.ingest.flight_times import with_times_of_day
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.readers.arrow import as_series
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.totals import STARTS_WITH_LABEL, TOTALS, is_total

SIGN = "_currency of "
"""Begins the name of a column that holds the currencies written beside another's amounts."""
_BAD_ROWS = {"line": pl.Int64, "reason": pl.String, "record": pl.String}
_NO_BAD_ROWS = pl.DataFrame(schema=_BAD_ROWS)
_BLANK = r'^[\s,;|\x01"]*$'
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
    """The contract's input columns, `line`, any `SIGN` columns and, for terms, `record`."""
    bad: pl.DataFrame
    """`line`, `reason` and `record`."""
    filtered: int = 0
    in_repeated_hour: int = 0


@dataclass(frozen=True)
class SourceCells:
    """What the mapping takes from some rows, before it is given its types."""

    positions: pl.Series
    """The rows that `where` lets through."""
    columns: dict[str, pl.Series]
    """Their cells for each of our columns."""
    failures: dict[int, str]
    """The rows on which some SQL fails."""


def source_cells(plan: ReadingPlan, cells: Mapping[str, pl.Series], height: int) -> SourceCells:
    positions = pl.Series(np.arange(height))
    failures: dict[int, str] = {}

    def computed(name: str, sql: str) -> pl.Series:
        values, failed = expression(sql).evaluate(cells, len(positions), plan.style.zone)
        for position in positions.gather(failed):
            failures.setdefault(position, f"the SQL for {name} fails on it")
        return as_series(name, values)

    if where := plan.format.mapping.where:
        is_taken = computed("where", where)
        if is_taken.dtype != pl.Boolean:
            raise RefusedError(f"where = {where!r} must be true or false for each row.")
        positions = positions.filter(is_taken)
        cells = {name: column.filter(is_taken) for name, column in cells.items()}
    columns = {}
    for name, rule in plan.rules.items():
        first, *others = (
            [computed(name, rule.sql)] if rule.sql else map(cells.__getitem__, rule.source)
        )
        for other in others:
            first = as_text(first) + " " + as_text(other)
        is_number = plan.contract.columns[name].type == "number" and len(rule.source) == 1
        if is_number and plan.reader.has_bare_numbers(first.name):
            with suppress(pl.exceptions.InvalidOperationError):
                first = first.cast(pl.Float64)
        columns[name] = first
    return SourceCells(positions, columns, failures)


def sorted_out(plan: ReadingPlan, batches: Sequence[Batch]) -> list[Rows]:
    """The rows of each batch. They may be from several files that `plan` reads alike."""
    bounds = list(accumulate((len(batch.lines) for batch in batches), initial=0))
    cells = {name: _joined([b.cells[name] for b in batches]) for name in batches[0].cells}
    source = source_cells(plan, cells, bounds[-1])
    lines = _joined([batch.lines for batch in batches])
    reasons, positions = source.failures, source.positions
    columns, repeated = {"line": lines.gather(positions)}, 0
    for name, raw in source.columns.items():
        column, rule = plan.contract.columns[name], plan.rules[name]
        read = read_cells(raw, column, rule, plan.style)
        columns[name] = read.values
        repeated += read.in_repeated_hour
        if read.currencies is not None:
            columns[SIGN + name] = read.currencies
        if read.unreadable.len():
            expected = _EXPECTED[column.type]
            if column.type == "timestamp" and plan.style.zone != "UTC":
                expected += f" in {plan.style.zone}"
            texts = as_text(raw.gather(read.unreadable)).str.slice(0, 60)
            for position, text in zip(positions.gather(read.unreadable), texts, strict=True):
                reasons.setdefault(position, f"{name} is not {expected}: {text!r}")
    if repeated and len(batches) > 1:  # Each file is told its own count.
        return [sorted_out(plan, [batch])[0] for batch in batches]
    columns |= {
        name: cell.new_from_index(0, len(positions)) for name, cell in plan.constants.items()
    }
    rows = completed(plan.contract, pl.DataFrame(columns))
    if plan.contract.name == "flights":
        rows = with_times_of_day(rows, source.columns, plan)
    if (found := faults(plan.contract, rows)) is not None:
        for position, why in zip(
            positions.filter(found.is_not_null()), found.drop_nulls(), strict=True
        ):
            reasons.setdefault(position, why)
    bad, kept = sorted(reasons), positions.to_numpy()
    if bad:
        is_good = ~np.isin(kept, bad)
        rows, kept = rows.filter(is_good), kept[is_good]
    results = []
    for batch, (start, end) in zip(batches, pairwise(bounds), strict=True):
        good = rows[slice(*kept.searchsorted([start, end]).tolist())]
        own = bad[bisect_left(bad, start) : bisect_left(bad, end)]
        faulty = [*batch.broken.items()]
        faulty += zip(lines.gather(own), map(reasons.__getitem__, own), strict=True) if own else ()
        filtered = end - start - good.height - len(own)
        if plan.contract.name in TERMS_TABLES:
            good = good.with_columns(
                record=pl.Series(batch.records(list(good["line"])), dtype=pl.String)
            )
        if plan.contract.name in (*TERMS_TABLES, "customers"):
            totals = is_total(good)
            faulty += ((line, TOTALS) for line in good["line"].filter(totals))
            good = good.filter(~totals)
        results.append(Rows(good, _bad_rows(batch, faulty), filtered, repeated))
    return results


def completed(contract: Contract, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with every input column of the contract, and with defaults filled in."""
    columns = [column for column in contract.columns.values() if column.default or not column.added]
    present = set(rows.columns)
    absent = {c.name: pl.lit(None, DTYPES[c.type]) for c in columns if c.name not in present}
    rows = rows.with_columns(**absent)
    return rows.with_columns(
        pl.col(column.name).fill_null(pl.sql_expr(column.default))
        for column in columns
        if column.default and rows[column.name].has_nulls()
    )


def _joined(parts: list[pl.Series]) -> pl.Series:
    return pl.concat(parts, rechunk=True) if len(parts) > 1 else parts[0]


def _bad_rows(batch: Batch, faulty: list[tuple[int, str]]) -> pl.DataFrame:
    if not faulty:
        return _NO_BAD_ROWS
    lines, reasons = map(list, zip(*sorted(faulty), strict=True))
    bad = pl.DataFrame([lines, reasons, batch.records(lines)], schema=_BAD_ROWS, orient="col")
    record = pl.col("record")
    return bad.filter(~record.str.contains(_BLANK)).with_columns(
        reason=pl.when(record.str.contains(STARTS_WITH_LABEL))
        .then(pl.lit(TOTALS))
        .otherwise("reason")
    )
