"""Excel workbooks. One sheet is written out as CSV, and read like any other CSV file."""

import re
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from sorl_data.ingest.content import Content
from sorl_data.ingest.currencies import MARK, mark_in_format
from sorl_data.ingest.mappings import Format
from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.readers.delimited import DelimitedReader
from sorl_data.ingest.readers.header import LINES_SEARCHED
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.sources import Source
from sorl_data.ingest.totals import STARTS_WITH_LABEL

# Excel keeps 15 digits of a number.
_FIRST_ROUNDED = 10**15
# With escapes, a cell's line break does not end a line, so lines are the sheet's rows.
_AS_WRITTEN = {"encoding": "utf-8", "delimiter": ",", "quoted": False, "backslash_escapes": True}
# openpyxl tells neither of these while it streams a sheet.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]*?ref="(\w+:\w+)"')
_FORMULA = re.compile(
    rb'<c r="(\w+)"([^>]*)>\s*<f\b(?:[^>]*/>|[^<]*</f>)\s*(?:<v ?/>|<v>(0?)</v>)?\s*</c>'
)
# A number's format is written after it as a currency, which only an amount of money keeps.
_BEFORE_SIGN = "\u00a0"
_ADDED_UP = ("budget", "cost", "revenue", "conversions")


class WorkbookReader(DelimitedReader):
    kind = "Excel workbook"

    def __init__(self, content: Content, format: Format, scratch: Path) -> None:
        self._merged: dict[tuple[int, int], tuple[int, str]] = {}
        """The last row and the name of each merged range, by its first row and column."""
        self._uncalculated: dict[tuple[int, int], str] = {}
        self._money = {c.name for t in format.contracts for c in t.inputs if c.unit == "money"}
        path = scratch / f"sheet-{uuid.uuid4().hex}.csv"
        with content.seekable(scratch) as stream, path.open("wb") as file:
            rows = self._rows(stream, format)
            top = list(islice(rows, LINES_SEARCHED))
            width = max(map(_filled_width, top), default=0)
            for row in chain(top, rows):
                cells = [cell or "" for cell in row[:width]] + [""] * (width - len(row))
                file.write(",".join(cells).encode() + b"\n")
        as_csv = replace(format, mapping=format.mapping.model_copy(update=_AS_WRITTEN))
        super().__init__(Content(Source(path)), as_csv)

    def batches(self, wanted: Mapping[str, str]) -> Iterator[Callable[[], Batch]]:
        ours = {self.names.index(name) + 1: column for name, column in wanted.items()}
        for (row, column), cell in self._uncalculated.items():
            if row > self.header_line and column in ours:
                raise RefusedError(
                    f"The formula in {cell}, for {ours[column]}, has no stored result. Open the "
                    "workbook in a spreadsheet program and save it, or write the values themselves."
                )
        for (row, column), (last, cells) in self._merged.items():
            if last > row > self.header_line and ours.get(column) in _ADDED_UP:
                raise RefusedError(
                    f"The cells {cells} are merged, so their {ours[column]} may be each row's or "
                    "be shared between the rows. Give each row its own."
                )
        plain = [name for name, column in wanted.items() if column not in self._money]
        return (partial(_without_signs, parse, plain) for parse in super().batches(wanted))

    def _rows(self, stream: Any, format: Format) -> Iterator[list[str | None]]:
        """The sheet's cells as text. One that is merged downwards stands in each of its rows."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # They are about styles.
                workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            for each in workbook.worksheets:
                each.reset_dimensions()  # Many programs state them wrongly.
            sheet = _chosen(workbook.worksheets, format.mapping.sheet, format.known_names)
            self._survey(sheet)
            spans: dict[int, tuple[int, str | None]] = {}
            for number, cells in enumerate(sheet.rows, 1):
                row = {n: _text(cell, format.mapping.decimal) for n, cell in enumerate(cells, 1)}
                if self._uncalculated and _is_total(row):
                    row = {n: row[n] for n in row if not self._uncalculated.pop((number, n), None)}
                for column in row if self._merged else ():
                    if merged := self._merged.get((number, column)):
                        spans[column] = merged[0], row[column]
                if any(row.values()):
                    row |= {
                        column: text for column, (last, text) in spans.items() if number <= last
                    }
                yield [row.get(column + 1) for column in range(max(row, default=0))]
        except RefusedError:
            raise
        except Exception as error:  # openpyxl lets through whatever zip and XML parsing raise.
            raise RefusedError(f"It is not an xlsx workbook, or it is damaged ({error}).") from None

    def _survey(self, sheet: Any) -> None:
        """Notes the merged ranges, and the formulas that were never calculated."""
        archive, rest = sheet.parent._archive, b""
        # XlsxWriter stores 0 for every formula, and asks the spreadsheet to calculate them.
        is_pending = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        with sheet._get_source() as xml:
            for chunk in chain(iter(lambda: xml.read(1 << 20), b""), [b"</row>"]):
                text, _, rest = (rest + chunk).rpartition(b"</row>")
                for cells in map(bytes.decode, _MERGED.findall(text)):
                    column, first, _, last = range_boundaries(cells)
                    self._merged[first, column] = last, cells
                self._uncalculated |= {
                    coordinate_to_tuple(cell.decode()): cell.decode()
                    for cell, attributes, zero in _FORMULA.findall(text)
                    if (is_pending if zero else b't="str"' not in attributes)
                }


def _is_total(row: Mapping[int, str | None]) -> bool:
    return bool(re.match(STARTS_WITH_LABEL, ",".join(filter(None, row.values()))))


def _without_signs(parse: Callable[[], Batch], names: Sequence[str]) -> Batch:
    batch = parse()
    for name in names:
        batch.cells[name] = batch.cells[name].str.replace(rf"(\d){_BEFORE_SIGN}{MARK}$", "$1")
    return batch


def _chosen(sheets: Sequence[Any], title: str | None, known: Collection[str]) -> Any:
    """The sheet that is named, else the only one with rows, else the only one with our columns."""
    if title is not None:
        fitting = [sheet for sheet in sheets if sheet.title == title]
    else:
        tops = {sheet: list(islice(sheet.values, LINES_SEARCHED)) for sheet in sheets}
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


def _text(cell: Any, decimal: str | None) -> str | None:
    if cell.value is None:
        return None
    sign = mark_in_format(cell.number_format) if type(cell.value) in (int, float) else ""
    return _written(cell.value, decimal) + (sign and _BEFORE_SIGN + sign)


def _written(cell: Any, decimal: str | None) -> str:
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    if isinstance(cell, date | time):
        return cell.isoformat()
    if type(cell) not in (int, float):
        return re.sub(r"[\\,\r\n]", r"\\\g<0>", str(cell))
    mark = "\\," if decimal == "," else "."
    if abs(cell) >= _FIRST_ROUNDED:
        return f"{cell:.14E}".replace(".", mark)
    whole, _, fraction = repr(cell).removesuffix(".0").partition(".")
    # With a fourth decimal, 1.234 cannot be taken for thousands.
    fraction += "0" * (len(fraction) == 3 and fraction.isdigit())
    return f"{whole}{mark}{fraction}" if fraction else whole
