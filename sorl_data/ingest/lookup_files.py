"""Reads a file that a query joins with the lake. It is not stored, and has no contract."""

from pathlib import Path

import polars as pl
import pyarrow as pa

from sorl_data.contracts import DELIVERED_TABLES, Column, contract
from sorl_data.errors import SorlError
from sorl_data.ingest.cells import Conventions, find_decimal_mark, read_cells
from sorl_data.ingest.content import Content
from sorl_data.ingest.finding import signature
from sorl_data.ingest.mappings import ColumnRule, formats_to_try
from sorl_data.ingest.names import name_key
from sorl_data.ingest.readers import open_reader
from sorl_data.ingest.readers.base import Reader
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.sources import Source
from sorl_data.storage.files import temporary_folder
from sorl_data.workspace import Workspace

# 007 and 9007199254740993 are names, which a number would change.
_NOT_A_NUMBER = r"^0\d|^\d{16}"


def read_lookup_file(workspace: Workspace, path: Path) -> pa.Table:
    """The whole file, in any format that ingest reads, under its own column names.

    A column named like a text column of the lake, or `…id`, is text. Other text becomes numbers
    or dates if every cell is one.
    """
    known = {name_key(c.name): c for table in DELIVERED_TABLES for c in contract(table).inputs}
    zone, plain = workspace.settings.timezone, formats_to_try(workspace, None, {})[-1]
    try:
        signature(path)
        with temporary_folder(workspace.scratch) as scratch:
            reader = open_reader(Content(Source(path)), plain, scratch, zone)
            cells = _cells(reader)
    except RefusedError as refusal:
        raise SorlError(f"{path}: {refusal}") from None
    columns = {}
    for raw in cells:
        key = name_key(raw.name)
        is_name = known[key].type == "text" if key in known else key == "id"
        is_name = is_name or raw.name.lower().endswith(("_id", " id"))
        columns[raw.name] = _typed(raw, is_name, reader.delimiter, zone)
    return pl.DataFrame(columns).to_arrow()


def _cells(reader: Reader) -> pl.DataFrame:
    names = [name for name in reader.names if name]
    if len({name.lower() for name in names}) < len(names):
        raise RefusedError("It has two columns of one name.")
    parts = []
    for parse in reader.batches(dict.fromkeys(names, "")):
        batch = parse()
        for line, fault in batch.broken.items():
            raise RefusedError(f"Line {line} cannot be read: {fault}.")
        parts.append(pl.DataFrame({name: batch.cells[name] for name in names}))
    if not parts:
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    return pl.concat(parts, how="vertical_relaxed")


def _typed(raw: pl.Series, is_name: bool, delimiter: str | None, zone: str) -> pl.Series:
    if raw.dtype != pl.String:
        return raw.cast(pl.String) if is_name and raw.dtype.is_integer() else raw
    text = raw.str.strip_chars().replace("", None)
    if is_name or text.null_count() == len(text):
        return text
    days = text.str.to_date("%Y-%m-%d", strict=False)
    if days.null_count() == text.null_count():
        return days
    try:
        style = Conventions(zone, decimal=find_decimal_mark([text], delimiter))
    except RefusedError:
        return text  # 1,234 may be either, so the query must say.
    numbers = read_cells(text, Column(raw.name, "number"), ColumnRule(), style)
    is_number = numbers.unreadable.is_empty() and not text.str.contains(_NOT_A_NUMBER).any()
    return numbers.values if is_number else text
