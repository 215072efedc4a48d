"""The pandera schema of a contract, and the rows that fail it."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from functools import lru_cache

import pandera.polars as pandera
import polars as pl

from sorl_data.contracts.tables import Column, Contract

DTYPES: dict[str, pl.DataType] = {
    "text": pl.String(),
    "number": pl.Float64(),
    "integer": pl.Int64(),
    "boolean": pl.Boolean(),
    "timestamp": pl.Datetime("us", "UTC"),
    "date": pl.Date(),
    "dates": pl.List(pl.Date),
}
# A time outside these years is a placeholder or a misread, such as 0 seconds since 1970.
FIRST_YEAR, LAST_YEAR = 1971, 2099
# The server's limit: a campaign that it would refuse cannot be served.
_MAX_CAMPAIGN_ID_LENGTH = 256
# pandera takes milliseconds a call, which is most of what a file of this many rows costs.
_MIN_ROWS_FOR_PANDERA = 10_000


@lru_cache(maxsize=16)
def pandera_schema(contract: Contract) -> pandera.DataFrameSchema:
    """Holds the columns that a file supplies, once typed, to the contract."""
    all_hold = _all_hold(contract)
    return pandera.DataFrameSchema(
        {
            column.name: pandera.Column(DTYPES[column.type], nullable=not column.required)
            for column in contract.inputs
        },
        # One check for all conditions: each costs pandera a pass of its own.
        checks=pandera.Check(lambda data: data.lazyframe.select(all_hold), name="contract"),
        name=contract.name,
    )


def faults(contract: Contract, rows: pl.DataFrame) -> pl.Series | None:
    """What is wrong with each row, null for a good one; None if all are good."""
    types = rows.schema
    is_typed = all(types.get(column.name) == DTYPES[column.type] for column in contract.inputs)
    # Bad rows are not left to pandera, whose report on a batch of them takes gigabytes.
    if is_typed and not rows.select(_all_hold(contract).all()).item():
        return rows.select(_first_fault(contract)).to_series()
    if not is_typed or rows.height >= _MIN_ROWS_FOR_PANDERA:
        pandera_schema(contract).validate(rows, lazy=True)
    return None


@lru_cache(maxsize=16)
def _all_hold(contract: Contract) -> pl.Expr:
    return pl.all_horizontal(holds for _, holds in _conditions(contract)).fill_null(True)


def _first_fault(contract: Contract) -> pl.Expr:
    return pl.coalesce(
        pl.when(~holds).then(pl.lit(fault)) for fault, holds in _conditions(contract)
    )


def _conditions(contract: Contract) -> Iterator[tuple[str, pl.Expr]]:
    for column in contract.inputs:
        for fault, holds in _column_conditions(column):
            yield f"{column.name} {fault}", holds
    for fault, condition in contract.rules.items():
        yield fault, pl.sql_expr(condition)


def _column_conditions(column: Column) -> Iterator[tuple[str, pl.Expr]]:
    cell = pl.col(column.name)
    if column.required:
        yield "is empty", cell.is_not_null()
    if column.name == "campaign_id":
        limit = _MAX_CAMPAIGN_ID_LENGTH
        yield f"is longer than {limit} characters", cell.str.len_chars() <= limit
        yield "has a control character", ~cell.str.contains(r"[\x00-\x1f]")
    if column.type == "number":
        yield "is not finite", cell.is_finite()
    if column.min is not None:
        yield "is negative" if column.min == 0 else f"is below {column.min}", cell >= column.min
    if column.max is not None:
        yield f"is above {column.max}", cell <= column.max
    if column.choices:
        yield f"is not {' or '.join(column.choices)}", cell.is_in(list(column.choices))
    if column.type in ("timestamp", "date"):
        low, high = (
            datetime(year, 1, 1, tzinfo=UTC) if column.type == "timestamp" else date(year, 1, 1)
            for year in (FIRST_YEAR, LAST_YEAR + 1)
        )
        yield f"is not in {FIRST_YEAR} to {LAST_YEAR}", cell.is_between(low, high, "left")
