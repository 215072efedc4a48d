"""Decides how a file is to be read: its table, and where each column comes from."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice
from pathlib import Path

import polars as pl
import pyarrow as pa

from sorl_data.contracts import Column, Contract
from sorl_data.ingest.cells import Conventions, as_text, find_decimal_mark, read_cells
from sorl_data.ingest.content import Content
from sorl_data.ingest.mappings import BuiltIn, ColumnRule, Format
from sorl_data.ingest.readers import open_reader
from sorl_data.ingest.readers.arrow import ArrowReader
from sorl_data.ingest.readers.base import Batch, Reader, name_key
from sorl_data.ingest.readers.json_lines import JsonLinesReader
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.suggestions import MissingColumnsError, near_misses
from sorl_data.ingest.times import find_date_order

_SAMPLE_ROWS = 5000


@dataclass(frozen=True)
class ReadingPlan:
    reader: Reader
    format: Format
    built_in: BuiltIn | None
    contract: Contract
    """What the file's rows are checked against: the table's contract, or a built-in format's."""
    rules: dict[str, ColumnRule]
    """For each column that the file supplies. Their sources are spelt as in the file."""
    missing: list[str]
    constants: dict[str, pl.Series]
    style: Conventions

    @property
    def table(self) -> str:
        return next(iter(self.built_in.queries)) if self.built_in else self.contract.name

    @property
    def wanted(self) -> dict[str, str]:
        """The file's columns to read, and their types: text, unless nothing is special in them."""
        wanted: dict[str, str] = {}
        for name, rule in self.rules.items():
            type = self.contract.columns[name].type
            special = len(rule.source) > 1 or rule.format or rule.values or self.style.nulls
            if special or (type in ("number", "integer") and self.style.decimal == ","):
                type = "text"
            for source in rule.source:
                wanted[source] = type if wanted.get(source, type) == type else "text"
        return wanted

    @property
    def notes(self) -> list[str]:
        supplied = self.rules.keys() | self.constants.keys()
        absent = [column for column in self.contract.inputs if column.name not in supplied]
        return self.reader.notes + ([] if self.built_in else near_misses(absent, self.ignored))

    @property
    def ignored(self) -> list[str]:
        wanted = self.wanted
        return [name for name in self.reader.names if name and name not in wanted]

    def checksum(self, content: Content) -> str:
        """Equal for two deliveries that hold the same rows."""
        return content.compute_checksum()

    def raw(self, batch: Batch, name: str) -> pl.Series:
        first, *others = (batch.cells[source] for source in self.rules[name].source)
        for other in others:
            first = as_text(first) + " " + as_text(other)
        return first

    def as_json(self) -> str:
        """All that decides the values stored, and nothing else."""
        rules = {
            name: rule.model_dump(by_alias=True, exclude_defaults=True)
            for name, rule in self.rules.items()
        }
        constants = {name: value.item() for name, value in self.constants.items()}
        fields = {"base": self.format.mapping.base, "columns": rules, "constants": constants}
        return json.dumps(fields | asdict(self.style), default=str)


def plan_for(
    content: Content, formats: Sequence[Format], table: str | None, zone: str, scratch: Path
) -> ReadingPlan:
    """How to read a file. With no `table`, it goes to the one that its columns fit best."""

    def open_as(format: Format) -> Reader:
        return open_reader(content, format, _known_names(format), scratch)

    return _with_conventions(_choose(open_as, content.path, formats, table, zone))


def plan_with(
    kind: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    formats: Sequence[Format],
    table: str | None,
    zone: str,
) -> ReadingPlan:
    """How to read Arrow batches that come from no file. They are passed over once."""
    rest = (batch for batch in batches if batch.num_rows)
    first = list(islice(rest, 1))  # Choosing the conventions looks at this one alone.
    reader = ArrowReader(kind, schema, lambda columns: chain(first, rest))
    return _with_conventions(_choose(lambda format: reader, Path(), formats, table, zone))


def _choose(
    open_as: Callable[[Format], Reader],
    path: Path,
    formats: Sequence[Format],
    table: str | None,
    zone: str,
) -> ReadingPlan:
    plans: list[ReadingPlan] = []
    refusals = []
    for format in formats:
        try:
            reader = open_as(format)
        except RefusedError as refusal:
            refusals.append(refusal)
            continue
        style = Conventions(format.mapping.log_timezone or zone, format.mapping.nulls)
        built_in = format.built_in.for_file(path) if format.built_in else None
        for source in [built_in.source] if built_in else format.contracts:
            plans.append(_match(reader, format, built_in, source, style))
    # Were a file meant for the mapping read without it, its units would be silently wrong.
    claimed = {plan.table for plan in plans if _is_claimed(plan)}
    plans = [plan for plan in plans if plan.format.name or plan.table not in claimed]
    if not plans:
        raise refusals[0]
    allowed = [plan for plan in plans if table in (None, plan.table)]
    if not allowed:
        raise RefusedError(f"The format {formats[0].name} holds {plans[0].table}, not {table}.")
    # Of equal fits, the first: a stated format comes before the lake's own columns.
    plan = max(allowed, key=_fit)
    if plan.missing:
        best = max(plans, key=_fit)
        mapping, names = plan.format.mapping, plan.reader.names
        fits = None if best.missing else best.table
        raise MissingColumnsError(
            plan.contract, plan.missing, names, list(plan.wanted), mapping, fits
        )
    for name in plan.wanted:
        if sum(name_key(other) == name_key(name) for other in plan.reader.names) > 1:
            raise RefusedError(f"It has more than one column called {name}.")
    return _with_late_keys(plan)


def _is_claimed(plan: ReadingPlan) -> bool:
    """Whether the file has a column that its mapping renames, or all that its table requires."""
    if plan.format.name is None or plan.built_in:
        return False
    renames = any(name_key(rule.source[0]) != name_key(name) for name, rule in plan.rules.items())
    return renames or not any(c.required and c.name in plan.missing for c in plan.contract.inputs)


def _fit(plan: ReadingPlan) -> tuple[int, int]:
    return len(plan.rules), -len(plan.missing)


def _known_names(format: Format) -> set[str]:
    names = [column.name for source in format.contracts for column in source.inputs]
    names += [name for rule in format.mapping.columns.values() for name in rule.source]
    return set(map(name_key, [*names, *format.mapping.header]))


def _match(
    reader: Reader, format: Format, built_in: BuiltIn | None, source: Contract, style: Conventions
) -> ReadingPlan:
    mapping = format.mapping
    in_file = {name_key(name): name for name in reader.names}
    renamed = {name_key(name) for rule in mapping.columns.values() for name in rule.source}
    own = [_snake_case(name) for key, name in in_file.items() if key not in renamed]
    amounts = [name for name, rule in mapping.columns.items() if rule.unit or rule.scale != 1]
    source = source.with_context([*own, *mapping.columns, *mapping.constants], amounts)
    rules, missing, constants = {}, [], {}
    for column in source.inputs:
        rule = mapping.columns.get(column.name, ColumnRule())
        keys = list(map(name_key, rule.source or [column.name]))
        if all(key in in_file for key in keys):
            sources = tuple(in_file[key] for key in keys)
            rules[column.name] = rule.model_copy(update={"source": sources})
        elif column.name in mapping.constants:
            constants[column.name] = _constant(column, mapping.constants[column.name], style)
        elif column.required or rule.source:
            missing.append(column.name)
    if source.context_prefix and len(source.inputs) == len(source.key):
        missing.append(f"{source.context_prefix}…")  # The table is nothing but its context.
    return ReadingPlan(reader, format, built_in, source, rules, missing, constants, style)


def _snake_case(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().casefold())


def _constant(column: Column, value: object, style: Conventions) -> pl.Series:
    cell = read_cells(pl.Series([str(value)]), column, ColumnRule(), Conventions(style.zone)).values
    if cell.has_nulls():
        raise RefusedError(f"The constant {value!r} cannot be read as {column.name}.")
    return cell


def _with_late_keys(plan: ReadingPlan) -> ReadingPlan:
    """A JSON object may leave out what is empty, so a key can first appear on any line."""
    if not isinstance(plan.reader, JsonLinesReader):
        return plan
    taken = plan.constants.keys() | plan.rules.keys()
    absent = {
        column.name: plan.format.mapping.columns.get(column.name, ColumnRule()).model_copy(
            update={"source": (column.name,)}
        )
        for column in plan.contract.inputs
        if column.name not in taken
    }
    return replace(plan, rules=plan.rules | absent)


def _with_conventions(plan: ReadingPlan) -> ReadingPlan:
    """Settles the decimal mark and the order of dates: as stated, else as the first rows show."""
    parse = next(plan.reader.batches(dict.fromkeys(plan.wanted, "text")), None)
    if parse is None:
        return plan
    batch = parse()
    texts: dict[str, list[pl.Series]] = {"number": [], "timestamp": [], "date": []}
    for name, rule in plan.rules.items():
        raw, kind = plan.raw(batch, name), plan.contract.columns[name].type
        if raw.dtype == pl.String and kind in texts and not rule.format:
            texts[kind].append(raw.gather_every(raw.len() // _SAMPLE_ROWS + 1))
    options = plan.format.mapping
    decimal = options.decimal or find_decimal_mark(texts["number"], plan.reader.delimiter)
    date_order: str | None = options.date_order
    for raw in texts["timestamp"] + texts["date"]:
        date_order = date_order or find_date_order(raw.name, raw)
    return replace(plan, style=replace(plan.style, decimal=decimal, date_order=date_order))
