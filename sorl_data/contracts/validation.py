"""Holds typed rows to a contract, and says what is wrong with those that fail it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache, partial

import pandera.polars as pandera
import polars as pl
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError

from sorl_data.bidding.hours import EXAMPLES, minute_of, weekly_spans
from sorl_data.contracts.dtypes import DTYPES
from sorl_data.contracts.tables import Column, Contract
from sorl_data.support.zones import known_zone

# A time outside these years is a placeholder or a misread, such as 0 seconds since 1970.
FIRST_YEAR, LAST_YEAR = 1971, 2099
# The server's limit: a campaign that it would refuse cannot be served.
_MAX_CAMPAIGN_ID_LENGTH = 256
_FORMS: dict[str, tuple[Callable[[str], object], str]] = {
    "hours": (weekly_spans, EXAMPLES),
    "timezone": (known_zone, "Europe/Paris"),
    "time": (minute_of, "14:00"),
}

_Searched = Callable[[pl.Expr], pl.Expr]


def faults(contract: Contract, rows: pl.DataFrame) -> pl.Series | None:
    """What is wrong with each row, null for a good one; None if all are good."""
    # Otherwise PANDERA_… variables, set for another program, could let bad rows into the lake.
    with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
        _check_types(contract, tuple(rows.schema.items()))
        try:
            _values_schema(contract).validate(rows)
        except SchemaError:
            # pandera's own list of failing cells takes gigabytes for a batch that is all bad.
            return rows.select(_first_fault(contract)).to_series()
    return None


@lru_cache(maxsize=16)
def _check_types(contract: Contract, types: tuple[tuple[str, pl.DataType], ...]) -> None:
    columns = {column.name: pandera.Column(DTYPES[column.type]) for column in contract.inputs}
    schema = pandera.DataFrameSchema(columns, name=contract.name)
    schema.validate(pl.DataFrame(schema=types), lazy=True)


@lru_cache(maxsize=16)
def _values_schema(contract: Contract) -> pandera.DataFrameSchema:
    """All conditions as one check. A check for each would double the time that small files take."""
    # One search of all the cells joined is several times quicker than a search of each.
    conditions = _conditions(contract, searched=lambda cell: cell.str.join(""))
    all_hold = pl.all_horizontal(holds.all() for _, holds in conditions)

    def holds_for_every_row(data: pandera.PolarsData) -> bool:
        return bool(data.lazyframe.select(all_hold).collect(engine="in-memory").item())

    return pandera.DataFrameSchema(checks=pandera.Check(holds_for_every_row), name=contract.name)


def _first_fault(contract: Contract) -> pl.Expr:
    return pl.coalesce(
        pl.when(~holds).then(pl.lit(fault)) for fault, holds in _conditions(contract)
    )


def _conditions(
    contract: Contract, searched: _Searched = lambda cell: cell
) -> Iterator[tuple[str, pl.Expr]]:
    for column in contract.inputs:
        for fault, holds in _column_conditions(column, searched):
            yield f"{column.name} {fault}", holds
    for fault, condition in contract.rules.items():
        yield fault, pl.sql_expr(condition)


def _are_readable(read: Callable[[str], object], cells: pl.Series) -> pl.Series:
    readable = []
    for text in cells.drop_nulls().unique():
        with suppress(ValueError):
            read(text)
            readable.append(text)
    return cells.is_in(readable) | cells.is_null()


def _column_conditions(column: Column, searched: _Searched) -> Iterator[tuple[str, pl.Expr]]:
    cell = pl.col(column.name)
    if column.required:
        yield "is empty", cell.is_not_null()
    if column.name == "campaign_id":
        limit = _MAX_CAMPAIGN_ID_LENGTH
        yield f"is longer than {limit} characters", cell.str.len_chars() <= limit
        yield "has a control character", ~searched(cell).str.contains(r"[\x00-\x1f]")
    if column.type == "number":
        yield "is not finite", cell.is_finite()
    if column.min is not None:
        yield "is negative" if column.min == 0 else f"is below {column.min}", cell >= column.min
    if column.max is not None:
        yield f"is above {column.max}", cell <= column.max
    if column.choices:
        yield f"is not {' or '.join(column.choices)}", cell.is_in(list(column.choices))
    if column.form in _FORMS:
        read, example = _FORMS[column.form]
        yield f"is not like {example}", cell.map_batches(partial(_are_readable, read), pl.Boolean)
    if column.type in ("timestamp", "date"):
        low, high = (
            datetime(year, 1, 1, tzinfo=UTC) if column.type == "timestamp" else date(year, 1, 1)
            for year in (FIRST_YEAR, LAST_YEAR + 1)
        )
        yield f"is not in {FIRST_YEAR} to {LAST_YEAR}", cell.is_between(low, high, "left")
