"""Decides how a file is to be read: its table, and where each column comes from."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from sorl_data.contracts import EVENT_TABLES, Column, Contract, contract
from sorl_data.ingest.cells import (
    WHOLE_WITH_ZEROS,
    Conventions,
    as_text,
    find_decimal_mark,
    is_numeric_id,
    read_cells,
)
from sorl_data.ingest.content import Content
from sorl_data.ingest.mappings import BuiltIn, ColumnRule, Format
from sorl_data.ingest.names import name_key, snake_case
from sorl_data.ingest.readers.base import Batch, Reader
from sorl_data.ingest.readers.json_lines import JsonLinesReader
from sorl_data.ingest.readers.partitioned import PartitionedReader
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.suggestions import MissingColumnsError, ignored_note
from sorl_data.ingest.times import check_not_stamps, find_date_order

_SAMPLE_ROWS = 5000
_STREAMS = ("bids", *EVENT_TABLES)
_AS_NAMED = ColumnRule()


@dataclass(frozen=True)
class Reading:
    """What the lake needs to know of a plan once its file has been read."""

    table: str
    format: str | None
    mapping: str
    """The plan's `as_json`."""
    is_outcome: bool
    """Whether its rows are outcomes, to be joined with the impressions that the lake holds."""
    names: frozenset[str]
    """The file's columns."""
    later_columns: frozenset[str]
    """Those that are read under their own names, and that the first format could not store."""

    def is_as(self, recorded: str) -> bool:
        """Whether it stores the same values as the plan whose `mapping` was recorded.

        Columns that the recording release could not yet store make no difference.
        """

        def in_file(text: str) -> Any:
            # A plan for JSON lists every column of the contract, which grows between releases.
            plan = json.loads(text)
            rules = plan["columns"].items()
            return plan | {"columns": {n: r for n, r in rules if r["from"][0] in self.names}}

        then, now = in_file(recorded), in_file(self.mapping)
        for name in (now["columns"].keys() - then["columns"].keys()) & self.later_columns:
            del now["columns"][name]
        return bool(then == now)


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
    remarks: Sequence[str] = ()
    """What the user should know of how the cells are read."""

    @property
    def table(self) -> str:
        return next(iter(self.built_in.queries)) if self.built_in else self.contract.name

    @cached_property
    def wanted(self) -> dict[str, str]:
        """The file's columns to read, and their types: text, unless nothing is special in them."""
        wanted: dict[str, str] = {}
        for name, rule in self.rules.items():
            type = self.contract.columns[name].type
            special = len(rule.source) > 1 or rule.format or rule.origin or rule.values
            if (
                special
                or self.style.nulls
                or (type in ("number", "integer") and self.style.decimal == ",")
            ):
                type = "text"
            for source in rule.source:
                wanted[source] = type if wanted.get(source, type) == type else "text"
        return wanted

    @property
    def notes(self) -> list[str]:
        notes = [*self.reader.notes, *self.remarks]
        if self.built_in or not (ignored := self.unused):
            return notes
        supplied = {
            name for name, rule in self.rules.items() if rule.source[0] in self.reader.names
        }
        supplied |= self.constants.keys()
        absent = [column for column in self.contract.inputs if column.name not in supplied]
        return [*notes, ignored_note(self.contract, absent, ignored)]

    @property
    def ignored(self) -> list[str]:
        """The file's columns that are not read. An object that is not read counts as one."""
        wanted = self.wanted
        entered = {name[: dot.start()] for name in wanted for dot in re.finditer(r"[.\[]", name)}
        names = set(self.reader.names)
        return [
            name
            for name in self.reader.names
            if name and name not in wanted and name not in entered
            if (parent := name.rpartition(".")[0]) in entered or parent not in names or not parent
        ]

    @property
    def unused(self) -> list[str]:
        """Those of `ignored` that are in the file itself, and not in its path."""
        return [name for name in self.ignored if name not in self._partitions]

    @property
    def _partitions(self) -> Mapping[str, str | None]:
        return self.reader.values if isinstance(self.reader, PartitionedReader) else {}

    def checksum(self, content: Content) -> str:
        """A checksum that is equal for two deliveries of the same rows.

        It is that of the file's bytes, unless the rows also depend on something else: equal bytes
        in two partitions are two deliveries.
        """
        wanted, live = self.wanted, content.source.live_rows
        beyond = [f"{name}={value}" for name, value in self._partitions.items() if name in wanted]
        beyond += filter(None, [self.format.mapping.sheet])
        if live is not None:
            beyond.append(hashlib.sha256(live.to_numpy(zero_copy_only=False)).hexdigest())
        checksum = content.compute_checksum()
        return (
            hashlib.sha256(repr([checksum, *beyond]).encode()).hexdigest() if beyond else checksum
        )

    @property
    def reading(self) -> Reading:
        later = (
            name
            for name, rule in self.rules.items()
            if self.contract.columns[name].since > 1
            and list(map(name_key, rule.source)) == [name_key(name)]
        )
        is_outcome = bool(self.built_in and self.built_in.outcome)
        names = frozenset(self.reader.names)
        return Reading(
            self.table, self.format.name, self.as_json(), is_outcome, names, frozenset(later)
        )

    def raw(self, batch: Batch, name: str) -> pl.Series:
        first, *others = (batch.cells[source] for source in self.rules[name].source)
        for other in others:
            first = as_text(first) + " " + as_text(other)
        return first

    def as_json(self) -> str:
        """The parts of the plan that decide which values are stored, for the `ingests` table."""
        rules = {
            name: rule.model_dump(by_alias=True, exclude_defaults=True)
            for name, rule in self.rules.items()
        }
        constants = {name: value.item() for name, value in self.constants.items()}
        fields: dict[str, Any] = {
            "base": self.format.mapping.base,
            "columns": rules,
            "constants": constants,
        }
        if self.format.mapping.backslash_escapes:
            fields["backslash_escapes"] = True
        return json.dumps(fields | asdict(self.style), default=str)


def choose_plan(
    open_as: Callable[[Format], Reader],
    path: Path,
    formats: Sequence[Format],
    table: str | None,
    zone: str,
    is_folder_name: bool = False,
) -> ReadingPlan:
    """How to read a delivery. With no `table`, it goes to the one that its columns fit best.

    If `table` is only a folder's name, whole impressions go to `impressions` even from a folder
    that is named like an event stream.
    """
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
            key = tuple(reader.names), source.name, built_in and built_in.outcome, style
            if key not in format.matches:
                format.matches[key] = _match(reader, format, built_in, source, style)
            plans.append(replace(format.matches[key], reader=reader))
    # Were a file meant for the mapping read without it, its units would be silently wrong.
    claimed = {plan.table for plan in plans if _is_claimed(plan)}
    plans = [plan for plan in plans if plan.format.name or plan.table not in claimed]
    if not plans:
        raise refusals[0]
    if is_folder_name and table in _STREAMS and _holds_whole_rows(plans, table):
        table = "impressions"
    allowed = [plan for plan in plans if table in (None, plan.table)]
    if not allowed:
        raise RefusedError(
            f"The format {formats[0].name} holds {plans[0].table}, not {table}. "
            f"Use --table {plans[0].table}."
        )
    if table is None:
        allowed = [plan for plan in allowed if _is_evident(plan)]
    # Of equal fits, the first: a stated format comes before the lake's own columns.
    plan = max(allowed, key=_fit)
    if plan.missing:
        best = max([plan, *filter(_is_evident, plans)], key=_fit)
        mapping, names = plan.format.mapping, plan.reader.names
        fits = None if best.missing else best.table
        raise MissingColumnsError(
            plan.contract, plan.missing, names, list(plan.wanted), mapping, fits
        )
    spellings = Counter(map(name_key, plan.reader.names))
    for name in plan.wanted:
        if spellings[name_key(name)] > 1:
            raise RefusedError(f"It has more than one column called {name}.")
    if plan.reader.kind == JsonLinesReader.kind:
        plan = _with_late_keys(plan)
    return _with_conventions(plan)


def _holds_whole_rows(plans: Sequence[ReadingPlan], stream: str) -> bool:
    """Whether the file has all that an impression needs, and no mapping reads it as `stream`.

    Taken for bids, such rows would lose their costs. Taken for conversions, each would be one.
    """
    fitting = [plan for plan in plans if not plan.missing]
    is_mapped = any(plan.format.mapping.table == stream for plan in fitting)
    return not is_mapped and any(plan.table == "impressions" for plan in fitting)


def _is_claimed(plan: ReadingPlan) -> bool:
    """Whether the file has a column that its mapping renames, or all that its table requires."""
    if plan.format.name is None or plan.built_in:
        return False
    renames = any(name_key(rule.source[0]) != name_key(name) for name, rule in plan.rules.items())
    return renames or not any(c.required and c.name in plan.missing for c in plan.contract.inputs)


def _is_evident(plan: ReadingPlan) -> bool:
    """Whether the file may go to the plan's table without being told to.

    Events look like one another, and like impressions whose other columns lack a mapping. So an
    event's table must be named by the mapping, or be the only one to use every column of the file.
    """
    if plan.table not in _STREAMS or plan.format.mapping.table:
        return True
    others = (contract(table).columns.keys() for table in _STREAMS if table != plan.table)
    return not plan.unused and not any(plan.rules.keys() <= columns for columns in others)


def _fit(plan: ReadingPlan) -> tuple[int, int]:
    return len(plan.rules), -len(plan.missing)


def _match(
    reader: Reader, format: Format, built_in: BuiltIn | None, source: Contract, style: Conventions
) -> ReadingPlan:
    """The plan for reading the file into one contract, with the columns that it lacks."""
    mapping = format.mapping
    stated = _kept(format, source) | mapping.columns
    in_file = {name_key(name): name for name in reader.names}
    renamed = {name_key(name) for rule in mapping.columns.values() for name in rule.source}
    own = [snake_case(name) for key, name in in_file.items() if key not in renamed]
    amounts = [name for name, rule in mapping.columns.items() if rule.unit or rule.scale != 1]
    source = source.with_context([*own, *stated, *mapping.constants], amounts)
    rules, missing, constants = {}, [], {}
    for column in source.inputs:
        rule = stated.get(column.name, _AS_NAMED)
        keys = list(map(name_key, rule.source or [column.name]))
        if rule.optional and not in_file.keys() >= set(keys) and name_key(column.name) in in_file:
            keys = [name_key(column.name)]
        if all(key in in_file for key in keys):
            sources = tuple(in_file[key] for key in keys)
            rules[column.name] = rule.model_copy(update={"source": sources})
        elif column.name in mapping.constants:
            constants[column.name] = _constant(column, mapping.constants[column.name], style)
        elif column.required or (rule.source and not rule.optional):
            missing.append(column.name)
    if source.context_prefix and len(source.inputs) == len(source.key):
        missing.append(f"{source.context_prefix}…")  # The table is nothing but its context.
    return ReadingPlan(reader, format, built_in, source, rules, missing, constants, style)


def _kept(format: Format, source: Contract) -> dict[str, ColumnRule]:
    """A rule for each of the user's own columns that `keep` names, if the table can store them."""
    prefix = source.context_prefix
    if prefix is None or source.context_type != "text":
        return {}
    return {
        prefix + snake_case(name).removeprefix(prefix).strip("_"): ColumnRule.model_validate(
            {"from": name, "optional": True}
        )
        for name in format.mapping.keep
    }


def _constant(column: Column, value: object, style: Conventions) -> pl.Series:
    cell = read_cells(pl.Series([str(value)]), column, ColumnRule(), Conventions(style.zone)).values
    if cell.has_nulls():
        raise RefusedError(f"The constant {value!r} cannot be read as {column.name}.")
    return cell


def _with_late_keys(plan: ReadingPlan) -> ReadingPlan:
    """A JSON object may leave out what is empty, so a key can first appear on any line."""
    taken = plan.constants.keys() | plan.rules.keys()
    rules, absent = _kept(plan.format, plan.contract) | plan.format.mapping.columns, {}
    for name in (column.name for column in plan.contract.inputs if column.name not in taken):
        rule = rules.get(name, ColumnRule())
        absent[name] = rule.model_copy(update={"source": rule.source or (name,)})
    return replace(plan, rules=plan.rules | absent)


def _with_conventions(plan: ReadingPlan) -> ReadingPlan:
    """Settles the decimal mark and the order of dates: as stated, else as the first rows show."""
    parse = next(plan.reader.batches(dict.fromkeys(plan.wanted, "text")), None)
    if parse is None:
        return plan
    batch, options = parse(), plan.format.mapping
    numbers, remarks = [], []
    date_order: str | None = options.date_order
    for name, rule in plan.rules.items():
        raw, column = plan.raw(batch, name), plan.contract.columns[name]
        if column.type == "timestamp" and raw.dtype.is_numeric():
            raw = as_text(raw)
        if raw.dtype != pl.String or rule.format or rule.origin or raw.null_count() == len(raw):
            continue
        sample = raw.gather_every(raw.len() // _SAMPLE_ROWS + 1) if len(raw) > _SAMPLE_ROWS else raw
        if column.type == "number":
            numbers.append(sample)
        elif column.type in ("timestamp", "date"):
            check_not_stamps(raw.name, sample)
            date_order = date_order or find_date_order(raw.name, sample)
        elif is_numeric_id(column, rule) and (id := re.match(WHOLE_WITH_ZEROS, raw[0] or "")):
            remarks.append(
                f"{name} is written like a float, and {id[0]} is read as {id[1]}. To keep it as "
                "written, give the column verbatim = true in a mapping file."
            )
    decimal = options.decimal or find_decimal_mark(numbers, plan.reader.delimiter)
    style = replace(plan.style, decimal=decimal, date_order=date_order)
    return replace(plan, style=style, remarks=remarks)
