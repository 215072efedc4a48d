"""Settles how a file writes its cells: as stated, or else as its title and first rows show."""

import re
from dataclasses import replace

import polars as pl

from sorl_data.ingest.cells import WHOLE_WITH_ZEROS, as_text, find_decimal_mark, is_numeric_id
from sorl_data.ingest.plans import ReadingPlan
from sorl_data.ingest.readers.base import Batch
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.rows import source_cells
from sorl_data.ingest.times import check_not_stamps, clock_times, find_date_order
from sorl_data.support.zones import zone_names

_SAMPLE_ROWS = 5000
_DECLARED_ZONE = re.compile(
    r'(?i)\b(?:time[ _]?zone|tz|times (?:are )?in)\b[ :=,;|\t"]+([^,;|\t"\n]+)'
)


def with_conventions(plan: ReadingPlan, first: Batch) -> tuple[ReadingPlan, list[str]]:
    """The plan with its decimal mark, order of dates and zone, and what the user should know."""
    options, style = plan.format.mapping, plan.style
    numbers, notes = [], []
    date_order: str | None = options.date_order
    for name, raw in source_cells(plan, first.cells, len(first.lines)).columns.items():
        column, rule = plan.contract.columns[name], plan.rules[name]
        if raw.null_count() == len(raw) or rule.origin:
            continue
        sample = raw.gather_every(raw.len() // _SAMPLE_ROWS + 1) if len(raw) > _SAMPLE_ROWS else raw
        if column.type in ("timestamp", "date"):
            if not rule.format and not raw.dtype.is_temporal():
                check_not_stamps(raw.name, as_text(sample))
                date_order = date_order or find_date_order(raw.name, as_text(sample))
            if column.type == "timestamp" and (zone := _DECLARED_ZONE.search(plan.reader.title)):
                offsets = clock_times(as_text(sample), rule.format, date_order).drop_nulls("clock")
                if offsets["offset"].has_nulls() and not options.log_timezone:
                    style = replace(style, zone=_zone_called(zone[1].strip()))
                    notes.append(f"{name} is read in {style.zone}, as the title says.")
        elif raw.dtype != pl.String:
            continue
        elif column.type == "number":
            numbers.append(sample)
        elif is_numeric_id(column, rule) and (id := re.match(WHOLE_WITH_ZEROS, raw[0] or "")):
            notes.append(
                f"{name} is written like a float, and {id[0]} is read as {id[1]}. To keep it as "
                "written, give the column verbatim = true in a mapping file."
            )
    if re.search(r"\w", plan.reader.title):
        line = plan.reader.title.count("\n") + 2
        notes.insert(0, f"The header is on line {line}; the text above it was left out.")
    decimal = options.decimal or find_decimal_mark(numbers, plan.reader.delimiter)
    return replace(plan, style=replace(style, decimal=decimal, date_order=date_order)), notes


def _zone_called(written: str) -> str:
    """An offset will do only alone: (GMT-08:00) Pacific Time is an hour off in summer."""
    if named := [word for word in re.findall(r"\w+/[\w/+-]+", written) if word in zone_names()]:
        return str(named[0])
    if re.fullmatch(r"(?i)(\(UTC\) )?coordinated universal time( \(UTC\))?", written):
        return "UTC"
    if offset := re.fullmatch(r"\(?(?:UTC|GMT)? ?(?:([+-])([01]?\d)(?::?00)?)?\)?", written):
        zone = f"Etc/GMT{-int(offset[1] + offset[2]):+}" if offset[1] else "UTC"
        if zone in zone_names():
            return zone
    raise RefusedError(
        f"Its title gives the time zone {written[:60]!r}. Give that zone's IANA name, such as "
        "--log-timezone America/Los_Angeles."
    )
