"""Excel workbooks. One sheet is written out as CSV, and read like any other CSV file."""

import re
import uuid
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl

from sorl_data.ingest.content import Content
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers.delimited import LINES_SEARCHED_FOR_HEADER, DelimitedReader
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.sources import Source

# Excel keeps 15 digits of a number.
_FIRST_ROUNDED = 10**15
# With escapes, a cell's line break does not end a line, so lines are the sheet's rows.
_AS_WRITTEN = {"encoding": "utf-8", "delimiter": ",", "quoted": False, "backslash_escapes": True}


class WorkbookReader(DelimitedReader):
    kind = "Excel workbook"

    def __init__(
        self, content: Content, format: Format, known: Collection[str], scratch: Path
    ) -> None:
        options = format.mapping
        path = scratch / f"sheet-{uuid.uuid4().hex}.csv"
        with content.seekable(scratch) as stream, path.open("wb") as file:
            rows = _rows(stream, options.sheet, known)
            top = list(islice(rows, LINES_SEARCHED_FOR_HEADER))
            width = max(map(_filled_width, top), default=0)
            for row in chain(top, rows):
                cells = [_text(cell, options.decimal) for cell in row[:width]]
                file.write(",".join(cells + [""] * (width - len(cells))).encode() + b"\n")
        as_csv = replace(format, mapping=options.model_copy(update=_AS_WRITTEN))
        super().__init__(Content(Source(path)), as_csv, known)


def _rows(stream: Any, sheet: str | None, known: Collection[str]) -> Iterator[Sequence[Any]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles.
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        for each in workbook.worksheets:
            each.reset_dimensions()  # Many programs state them wrongly.
        yield from _chosen(workbook.worksheets, sheet, known).values
    except RefusedError:
        raise
    except Exception as error:  # openpyxl lets through whatever zip and XML parsing raise.
        raise RefusedError(f"It is not an xlsx workbook, or it is damaged ({error}).") from None


def _chosen(sheets: Sequence[Any], title: str | None, known: Collection[str]) -> Any:
    """The sheet that is named, else the only one with rows, else the only one with our columns."""
    if title is not None:
        fitting = [sheet for sheet in sheets if sheet.title == title]
    else:
        tops = {sheet: list(islice(sheet.values, LINES_SEARCHED_FOR_HEADER)) for sheet in sheets}
        fitting = [
            sheet
            for sheet, top in tops.items()
            if any(sum(name_key(str(cell)) in known for cell in row) >= 2 for row in top)
        ] or [sheet for sheet, top in tops.items() if any(map(_filled_width, top))]
        if not fitting:
            raise RefusedError("It is empty.")
    if len(fitting) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise RefusedError(f"It has the sheets {titles}. Say which to read with --sheet.")
    return fitting[0]


def _filled_width(row: Sequence[Any]) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell is not None), default=0)


def _text(cell: Any, decimal: str | None) -> str:
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    if isinstance(cell, date | time):
        return cell.isoformat()
    if type(cell) not in (int, float):
        return "" if cell is None else re.sub(r"[\\,\r\n]", r"\\\g<0>", str(cell))
    mark = "\\," if decimal == "," else "."
    if abs(cell) >= _FIRST_ROUNDED:
        return f"{cell:.14E}".replace(".", mark)
    whole, _, fraction = repr(cell).removesuffix(".0").partition(".")
    # With a fourth decimal, 1.234 cannot be taken for thousands.
    fraction += "0" * (len(fraction) == 3 and fraction.isdigit())
    return f"{whole}{mark}{fraction}" if fraction else whole
