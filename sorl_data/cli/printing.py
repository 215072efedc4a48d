"""Prints data on standard output as a table, CSV or JSON."""

import csv
import json
import math
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

from sorl_data.cli.app import Output
from sorl_data.errors import shown

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_note(message: str) -> None:
    """Prints a remark on standard error, which leaves standard output to data."""
    print(shown(message), file=sys.stderr, flush=True)


def print_rows(
    rows: Iterable[Mapping[str, Any]], output: Output, columns: Sequence[str] | None = None
) -> None:
    """CSV and JSON stream when `columns` is given, which also names those of an empty result."""
    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(column for row in rows for column in row))
    if output is Output.json:
        separator = ""
        sys.stdout.write("[")
        for row in rows:
            sys.stdout.write(f"{separator}\n  {json.dumps(_plain(row))}")
            separator = ","
        sys.stdout.write("\n]\n")
    elif output is Output.csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(map(_csv_cell, columns))
        writer.writerows([_csv_cell(row.get(column)) for column in columns] for row in rows)
    else:
        _print_table([[row.get(column) for column in columns] for row in rows], columns)


def print_object(fields: Mapping[str, Any], output: Output) -> None:
    if output is Output.json:
        print(json.dumps(_plain(fields), indent=2))
        return
    flat = flatten(_plain(fields))
    if output is Output.csv:
        print_rows([flat], output)
        return
    width = max(map(len, flat), default=0)
    for name, value in flat.items():
        print(f"{readable(name):<{width}}  {readable(value)}")


def print_figures(lines: Sequence[Mapping[str, str]], text: Collection[str] = ()) -> None:
    """Prints a table of numbers that are already written out. The `text` columns go left."""
    columns = list(lines[0])
    aligns = ["<" if column in text else ">" for column in columns]
    _print_table([list(line.values()) for line in lines], columns, aligns)


def flatten(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def readable(value: Any) -> str:
    """A value for a terminal. Text from a log must not be able to send it escape codes."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.2f}" if 1e4 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, list):
        return ", ".join(map(readable, value))
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], shown(value))


def _print_table(rows: list[list[Any]], columns: Sequence[str], aligns: Sequence[str] = ()) -> None:
    lines = [[readable(cell) for cell in row] for row in [list(columns), *rows]]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    aligns = aligns or [
        ">" if any(isinstance(row[index], int | float | Decimal) for row in rows) else "<"
        for index in range(len(columns))
    ]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = zip(line, aligns, widths, strict=True)
        print("  ".join(f"{cell:{align}{width}}" for cell, align, width in cells).rstrip())


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return json.dumps(_plain(value)) if isinstance(value, Mapping | list) else value


def _plain(value: Any) -> Any:
    """The value in JSON's own types; JSON has no NaN or infinity, so those become null."""
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal) and value == value.to_integral_value():
        return int(value)
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    return value if value is None or isinstance(value, int | str) else shown(value)
