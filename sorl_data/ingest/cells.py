"""Gives a column of cells its type. What cannot be read becomes null, and is reported."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from sorl_data.contracts import Column
from sorl_data.contracts.tables import NA
from sorl_data.ingest import times
from sorl_data.ingest.currencies import MARK
from sorl_data.ingest.mappings import ColumnRule
from sorl_data.ingest.readers.base import any_match
from sorl_data.ingest.results import RefusedError

_TEXT_NULLS = ["", "null", "NULL", "\\N", "NaN", "nan", "None", "<NA>", "NA", "N/A", "n/a", "#N/A"]
_CONTEXT_NULLS = [text for text in _TEXT_NULLS if text != NA]
_NULLS = [*_TEXT_NULLS, "Na", "na", "Null", "none", "NaT", "-", "–", "—"]
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1,0"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0", "0,0"], False
)
_PLAIN_BOOLEANS = [("true", "false"), ("1", "0"), ("True", "False"), ("TRUE", "FALSE")]
WHOLE_WITH_ZEROS = r"^(-?(?:0|[1-9]\d*))\.0+$"
# A float holds every whole number below these. Above them, different ids become one.
_MAX_EXACT_FLOAT, _MAX_EXACT_FLOAT32 = 2**53, 2**24
# A spreadsheet writes six digits of a long number. Java and Python write all that a float has.
_SPREADSHEET_FLOAT = r"^\d([.,]\d+)?E\+\d\d$"
_JAVA_FLOAT = r"^-?\d\.\d+E\d\d?$"
_FLOAT = r"^-?(\d+\.0|\d(\.\d+)?[eE]\+?\d\d)$"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CURRENCY = rf"^([+-]?)({MARK})\s*|\s*({MARK})$"
_NEGATIVE = r"^\((.+)\)$|^(.+)-$"  # As accounts write a refund.
_NO_CENTS = r"(\d[.,])[-–]+"  # 49,- is no refund.
# An exchange leaves a macro that it does not know as it is.
_MACRO = r"^(?:(?:\$|%24)(?:\{|%7B)[\w:]+(?:\}|%7D)|%%\w+%%)$"


@dataclass(frozen=True)
class Conventions:
    """How one file writes its cells."""

    zone: str
    nulls: tuple[str, ...] = ()
    decimal: str | None = None
    """None while nothing has shown it: then a point is the mark, and nothing groups digits."""
    date_order: str | None = None


@dataclass(frozen=True)
class Cells:
    values: pl.Series
    unreadable: pl.Series
    """The positions of cells that hold something, but not a value of the column's type."""
    in_repeated_hour: int = 0
    currencies: pl.Series | None = None
    """The sign or code beside each amount, if any has one."""


def read_cells(raw: pl.Series, column: Column, rule: ColumnRule, style: Conventions) -> Cells:
    if rule.values:
        spellings = {old: str(new) for old, new in rule.values.items()}
        raw = as_text(raw).str.strip_chars().replace(spellings)
    if style.nulls:
        raw = _without(raw, as_text(raw).str.strip_chars().is_in(style.nulls))
    if column.type == "text":
        return _text_cells(raw, column, rule, style)
    if column.type == "timestamp":
        if not column.required and not raw.dtype.is_temporal():
            raw = _without(raw, as_text(raw) == "-1")  # As logs write "never".
        return _timestamps(raw, rule, style)
    if column.type == "date":
        text = _cleaned(as_text(raw))
        return _cells(
            times.days(text, rule.format, style.date_order, column.form == "moment"), text
        )
    if column.type == "boolean":
        if raw.dtype == pl.Boolean:
            return _cells(raw, raw)
        return _booleans(as_text(raw))
    cells = _numbers(raw, column, style.decimal, 1 if rule.divisor == 100 else 100)
    values = cells.values
    if column.type == "integer":
        whole = _without(values, values != values.floor()).cast(pl.Int64, strict=False)
        return Cells(whole, pl.concat([cells.unreadable, _cells(whole, values).unreadable]))
    if rule.scale != 1 or rule.divisor != 1:
        # Polars divides by multiplying with the reciprocal, which misses 70 / 1000 = 0.07.
        values = pl.Series(values.to_numpy() * rule.scale / rule.divisor, nan_to_null=True)
    return replace(cells, values=values)


def as_text(raw: pl.Series) -> pl.Series:
    if raw.dtype == pl.String:
        return raw
    if raw.dtype.is_float():
        return raw.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    try:
        if not raw.dtype.is_nested():
            return raw.cast(pl.String)
        encoded = raw.to_frame("_").to_struct().struct.json_encode()
        return _without(encoded.str.strip_prefix('{"_":').str.strip_suffix("}"), raw.is_null())
    except pl.exceptions.PolarsError:
        raise RefusedError(f"Its column {raw.name} holds {raw.dtype}, which is not text.") from None


def find_decimal_mark(columns: Iterable[pl.Series], delimiter: str | None) -> str | None:
    """The decimal mark that the numbers show. 1,234 alone shows nothing: it may be a thousand.

    Refuses the file if some number depends on a mark that none shows.
    """
    cells = pl.concat([pl.Series(dtype=pl.String), *columns])
    if cells.is_empty():
        return None
    if any_match(cells, r"^0\.\d+$") and not any_match(cells, r"[^\d.eE+-]|\..*\."):
        return "."  # The usual case, which spares a small file the work below.
    # Where these are paid, a point is the decimal mark. Elsewhere it may group thousands.
    marks = _currencies(cells := cells.str.strip_chars()).drop_nulls()
    is_foreign = not marks.str.contains(r"^(\$|US|£|GBP|¥|JPY)").all()
    cells = cells.str.replace(_NO_CENTS, "${1}0").str.replace_all(_CURRENCY, "$1")
    cells = cells.str.strip_chars_end("% ")
    either = cells.str.contains(r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
    shown = {
        mark: cells.filter(~either).str.contains(rf"^[^{mark}]*[{mark}]\d+([eE][+-]?\d+)?$").sum()
        for mark in ".,"
    }
    for mark, group in (".,", ",."):
        grouped = cells.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}}){{2,}}$")
        shown[mark] = int(shown[mark]) + int(grouped.sum())
    if any(shown.values()):
        return max(shown, key=lambda mark: shown[mark])
    # A program that wrote 1.500 to three places would not write a bare 800.
    has_bare = delimiter and cells.str.contains(r"^[1-9]\d{0,2}$").any()
    for cell in cells.filter(either).unique(maintain_order=True):
        like_thousands = has_bare and (delimiter != "," or cell.endswith("0"))
        if "," in cell or delimiter == ";" or is_foreign or like_thousands:
            raise RefusedError(
                f"The number {cell} is ambiguous: its mark may be decimal or group thousands. "
                "Give the decimal mark with --decimal . or --decimal ,"
            )
    return None


def is_numeric_id(column: Column, rule: ColumnRule) -> bool:
    """Whether 101.0 in this column means 101. A policy may well be called 2.0."""
    return column.name.endswith("_id") and column.name != "policy_id" and not rule.verbatim


def _text_cells(raw: pl.Series, column: Column, rule: ColumnRule, style: Conventions) -> Cells:
    text = as_text(raw)
    if text.null_count() == len(text):
        return _cells(text, text)
    # One search of all the cells' bytes is several times quicker than a search of each cell.
    letters = b"".join(part.to_arrow().buffers()[-1] for part in text.get_chunks())
    # Bytes beyond ASCII count as negative, and may be white space too.
    may_be_padded = np.frombuffer(letters, np.int8).min(initial=127) <= ord(" ")
    text = _texts(text.str.strip_chars() if may_be_padded else text.clone(), column)
    if not column.required and (b"$" in letters or b"%" in letters):
        text = _without(text, text.str.contains(_MACRO))
    if column.name.startswith("x_"):  # The user's own, which may hold numbers.
        # Only with a fraction is a grouped number certain: 10.100.200.250 may be an address.
        mark, group = (",", ".") if style.decimal == "," else (".", ",")
        text = _ungrouped(text, group, rf"[{mark}]\d+")
        if style.decimal == ",":
            text = text.str.replace(r"^([+-]?\d+),(\d+)$", "$1.$2")
        return _cells(text, text)
    if raw.dtype.is_float():
        limit = _MAX_EXACT_FLOAT32 if raw.dtype == pl.Float32 else _MAX_EXACT_FLOAT
        rounded = (raw.fill_nan(None).abs() >= limit).arg_true()
        whole = _without(raw, raw != raw.floor()).cast(pl.Int64, strict=False)
        return Cells(whole.cast(pl.String).fill_null(text), rounded)
    if rule.verbatim or not (b"." in letters or b"+" in letters):
        return _cells(text, text)
    suspects = text.str.contains_any([".", "E+", "e+"]).arg_true()
    if suspects.is_empty():
        return _cells(text, text)
    cells = text.gather(suspects)
    is_large = cells.cast(pl.Float64, strict=False).abs().fill_null(0) >= _MAX_EXACT_FLOAT
    is_rounded = cells.str.contains(_SPREADSHEET_FLOAT) | (is_large & cells.str.contains(_FLOAT))
    if is_numeric_id(column, rule):
        java = _without(cells, ~cells.str.contains(_JAVA_FLOAT)).cast(pl.Float64)
        whole = _without(java, java != java.floor()).cast(pl.Int64, strict=False).cast(pl.String)
        text.scatter(suspects, whole.fill_null(cells.str.replace(WHOLE_WITH_ZEROS, "$1")))
    return Cells(text, suspects.filter(is_rounded))


def _texts(text: pl.Series, column: Column) -> pl.Series:
    if column.choices:
        text = _cleaned(text).str.to_lowercase().str.replace_all("[ -]", "_")
    # A campaign may well be called NA or None, so only an optional column has such spellings.
    if column.required:
        return _without(text, (text == "") | (text == "\\N"))
    may_have_nulls = (text.str.len_bytes() <= max(map(len, _TEXT_NULLS))).any()
    nulls = _CONTEXT_NULLS if column.name.startswith("x_") else _TEXT_NULLS
    return _without(text, text.is_in(nulls)) if may_have_nulls else text


def _timestamps(raw: pl.Series, rule: ColumnRule, style: Conventions) -> Cells:
    if rule.origin or (rule.format == "%s" and raw.dtype != pl.Datetime):
        counts = _numbers(raw, Column(raw.name, "number"), style.decimal)
        return Cells(
            times.from_origin(counts.values * rule.scale, rule.origin or _EPOCH, style.zone),
            counts.unreadable,
        )
    if raw.dtype == pl.Datetime:
        written = times.from_datetimes(raw)
    else:
        raw = as_text(raw)
        written = times.clock_times(raw, rule.format, style.date_order)
        if written["clock"].null_count() > raw.null_count():
            raw = _cleaned(raw)
            written = times.clock_times(raw, rule.format, style.date_order)
    values, repeated = times.instants(written, style.zone)
    return Cells(values, _cells(values, raw).unreadable, repeated)


def _booleans(text: pl.Series) -> Cells:
    first = (text.head(1).to_list() or [None])[0]
    yes, no = next((pair for pair in _PLAIN_BOOLEANS if first in pair), _PLAIN_BOOLEANS[0])
    is_yes = text == yes
    return _mended(_without(is_yes, ~is_yes & (text != no)), text, _flags)


def _flags(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


def _numbers(raw: pl.Series, column: Column, decimal: str | None, percent: int = 100) -> Cells:
    """A number with a percent sign is divided by `percent`."""
    if raw.dtype.is_numeric():
        values = raw.cast(pl.Float64)
        values = _without(values, values.is_nan())
        return _cells(values, values)
    text = as_text(raw)
    mark, group = (",", ".") if decimal == "," else (".", ",")

    def lenient(rest: pl.Series) -> pl.Series:
        rest, divisors = rest.str.replace("−", "-", literal=True), np.ones(1)
        if column.unit == "money":
            rest = rest.str.replace(_NO_CENTS, "${1}0").str.replace(_NEGATIVE, "-$1$2")
            rest = rest.str.replace_all(_CURRENCY, "$1")
        elif column.type == "number":
            divisors = np.where(rest.str.ends_with("%").fill_null(False), percent, 1)
            rest = rest.str.strip_suffix("%").str.strip_chars_end()
        plain = _ungrouped(rest, "'’" + (group if decimal else ""), rf"([{mark}]\d*)?")
        plain = _without(plain, plain.str.contains(group, literal=True))
        numbers = plain.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
        numbers = pl.Series(numbers.to_numpy() / divisors, nan_to_null=True)
        return numbers.fill_null(_flags(rest).cast(pl.Float64)) if column.takes_flags else numbers

    quick = text
    if decimal == ",":
        quick = _without(text, text.str.contains(".", literal=True))
        quick = quick.str.replace(",", ".", literal=True)
    values = quick.cast(pl.Float64, strict=False)
    is_plain = values.null_count() == text.null_count() or column.unit != "money"
    cells = _mended(_without(values, values.is_nan()), text, lenient)
    return cells if is_plain else replace(cells, currencies=_currencies(text.str.strip_chars()))


def _ungrouped(text: pl.Series, marks: str, fraction: str) -> pl.Series:
    """Takes out the spaces and `marks` that group a number's thousands."""
    groups = f"[{marks} \u00a0\u202f]"
    grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({groups}\d{{3}})+{fraction}$")
    if not grouped.any():
        return text
    return text.str.replace_all(groups, "").zip_with(grouped.fill_null(False), text)


def _currencies(text: pl.Series) -> pl.Series:
    """A code after an amount says more than a sign before it, as in $5 CAD."""
    return text.str.extract(rf"({MARK})[)-]?$").fill_null(text.str.extract(rf"^[(+-]?({MARK})"))


def _mended(values: pl.Series, text: pl.Series, lenient: Callable[[pl.Series], pl.Series]) -> Cells:
    """Reads again, with the slower `lenient`, the cells that the quick way could not read."""
    cells = _cells(values, text)
    if cells.unreadable.is_empty():
        return cells
    rest = _cleaned(text.gather(cells.unreadable))
    mended = lenient(rest)
    return Cells(
        values.scatter(cells.unreadable, mended),
        cells.unreadable.filter(mended.is_null() & rest.is_not_null()),
    )


def _cells(values: pl.Series, source: pl.Series) -> Cells:
    if values.null_count() == source.null_count():
        return Cells(values, pl.Series(dtype=pl.UInt32))
    return Cells(values, (values.is_null() & source.is_not_null()).arg_true())


def _cleaned(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return _without(text, text.is_in(_NULLS) | text.str.contains(_MACRO))


def _without(values: pl.Series, unwanted: pl.Series) -> pl.Series:
    return values.set(unwanted.fill_null(False), None) if unwanted.any() else values
