"""Decides how a file is to be read: its table, and where each column comes from."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from sorl_data.contracts import EVENT_TABLES, Column, Contract, contract
from sorl_data.ingest.cells import Conventions, read_cells
from sorl_data.ingest.expressions import expression
from sorl_data.ingest.mappings import BuiltIn, ColumnRule, Format
from sorl_data.ingest.names import name_key, snake_case
from sorl_data.ingest.readers.base import Reader
from sorl_data.ingest.results import RefusedError
from sorl_data.lake.writing.matching import Scope

_STREAMS = ("bids", *EVENT_TABLES)
_AS_NAMED = ColumnRule()


@dataclass(frozen=True)
class Reading:
    """What the lake needs to know of a plan once its file has been read."""

    table: str
    format: str | None
    mapping: str
    """The plan's `as_json`."""
    names: frozenset[str]
    """The file's columns."""
    later_columns: frozenset[str]
    """Those that are read under their own names, and that the first format could not store."""
    scope: Scope

    def is_as(self, recorded: str) -> bool:
        """Whether it stores the same values as the plan whose `mapping` was recorded.

        Columns that the recording release could not yet store make no difference.
        """

        def in_file(text: str) -> Any:
            # A plan for JSON lists every column of the contract, which grows between releases.
            plan = json.loads(text)
            rules = plan["columns"].items()
            read = {n: r for n, r in rules if "sql" in r or r["from"][0] in self.names}
            return plan | {"columns": read}

        then, now = in_file(recorded), in_file(self.mapping)
        if now["decimal"] is None and then["decimal"] == ".":
            now["decimal"] = "."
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
    partitions: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that the file's path gives, such as `day` in `day=2026-03-02/part-0.parquet`."""
    workspace_zone: str = "UTC"

    @property
    def table(self) -> str:
        return next(iter(self.built_in.queries)) if self.built_in else self.contract.name

    @cached_property
    def names(self) -> list[str]:
        return [*self.reader.names, *self.partitions]

    @cached_property
    def wanted(self) -> dict[str, str]:
        """The file's columns to read, each with what it is read for."""
        spelt, where = {name_key(name): name for name in self.names}, self.format.mapping.where
        uses = [("where", name) for name in (expression(where).names if where else ())]
        uses += [(ours, name) for ours, rule in self.rules.items() for name in rule.reads]
        return {
            spelt.get(name_key(name), name): ours
            for ours, name in uses
            if name_key(name) in spelt or self.reader.has_late_names
        }

    @cached_property
    def supplied(self) -> list[str]:
        """Our columns that the file's first rows, or the mapping, give."""
        names = set(self.names)
        read = (name for name, rule in self.rules.items() if rule.sql or rule.source[0] in names)
        return [*read, *self.constants]

    @cached_property
    def ignored(self) -> list[str]:
        """The file's own columns that are not read. An object that is not read counts as one."""
        wanted = self.wanted
        entered = {name[: dot.start()] for name in wanted for dot in re.finditer(r"[.\[]", name)}
        names = set(self.reader.names)
        return [
            name
            for name in self.reader.names
            if name and name not in wanted and name not in entered
            if (parent := name.rpartition(".")[0]) in entered or parent not in names or not parent
        ]

    @cached_property
    def reading(self) -> Reading:
        columns, rules = self.contract.columns, self.rules
        later = (
            name
            for name, rule in rules.items()
            if columns[name].since > 1
            and name_key("".join(rule.source)) in _own_names(columns[name])
        )
        stated = {name for name, rule in rules.items() if all(map(self.reader.states, rule.reads))}
        stated |= self.constants.keys()
        unstated = {c.name for c in self.contract.inputs if not c.required} - stated
        last_row_wins = self.format.mapping.last_row_wins or self.contract.last_row_wins
        if self.built_in:  # Its queries give whole rows, one for each key.
            unstated, last_row_wins = set(), True
        return Reading(
            self.table,
            self.format.name,
            self._as_json(),
            frozenset(self.names),
            frozenset(later),
            Scope(frozenset(unstated), frozenset(self.contract.context), last_row_wins),
        )

    def _as_json(self) -> str:
        """The parts of the plan that decide which values are stored, for the `ingests` table."""
        mapping = self.format.mapping
        rules = {
            name: rule.model_dump(by_alias=True, exclude_defaults=True)
            for name, rule in self.rules.items()
        }
        constants = {name: value.item() for name, value in self.constants.items()}
        fields = {"base": mapping.base, "columns": rules, "constants": constants}
        options = mapping.model_dump(include={"backslash_escapes", "where"}, exclude_defaults=True)
        return json.dumps(fields | options | asdict(self.style), default=str)


class MissingColumnsError(RefusedError):
    def __init__(self, plan: ReadingPlan, fits: str | None) -> None:
        """`fits` is another table whose columns the file does have."""
        super().__init__()
        self.plan, self.fits = plan, fits


def choose_plan(
    open_as: Callable[[Format], Reader],
    path: Path,
    partitions: Mapping[str, str | None],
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
        own, nearest = set(map(name_key, reader.names)), {name_key(n): n for n in partitions}
        in_path = {name: partitions[name] for key, name in nearest.items() if key not in own}
        names = (*reader.names, *in_path)
        style = Conventions(format.mapping.log_timezone or zone, format.mapping.nulls)
        built_in = format.built_in.for_file(path) if format.built_in else None
        for source in [built_in.source] if built_in else format.contracts:
            key = names, source.name, built_in and built_in.outcome, style
            if key not in format.matches:
                format.matches[key] = _match(names, format, source, style)
            widened, rules, missing, constants = format.matches[key]
            plans.append(
                ReadingPlan(
                    reader,
                    format,
                    built_in,
                    widened,
                    rules,
                    missing,
                    constants,
                    style,
                    in_path,
                    zone,
                )
            )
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
        raise MissingColumnsError(plan, None if best.missing else best.table)
    spellings = Counter(map(name_key, plan.names))
    for name in plan.wanted:
        if spellings[name_key(name)] > 1:
            raise RefusedError(f"It has more than one column called {name}.")
    return _with_late_keys(plan) if plan.reader.has_late_names else plan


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
    read = ((name, theirs) for name, rule in plan.rules.items() for theirs in rule.reads)
    renames = any(name_key(theirs) != name_key(name) for name, theirs in read)
    return renames or not any(c.required and c.name in plan.missing for c in plan.contract.inputs)


def _is_evident(plan: ReadingPlan) -> bool:
    """Whether the file may go to the plan's table without being told to.

    Events look like one another, and like impressions whose other columns lack a mapping. So an
    event's table must be named by the mapping, or be the only one to use every column of the file.
    """
    if plan.table not in _STREAMS or plan.format.mapping.table:
        return True
    others = (contract(table).columns.keys() for table in _STREAMS if table != plan.table)
    return not any(plan.rules.keys() <= columns for columns in others) and not plan.ignored


def _fit(plan: ReadingPlan) -> tuple[int, int]:
    return len(plan.rules), -len(plan.missing)


def _match(
    names: Sequence[str], format: Format, source: Contract, style: Conventions
) -> tuple[Contract, dict[str, ColumnRule], list[str], dict[str, pl.Series]]:
    """The contract with the file's own columns, their rules, those it lacks, and the constants."""
    mapping = format.mapping
    stated = _kept(format, source) | mapping.columns
    in_file = {name_key(name): name for name in names}
    renamed = {name_key(name) for rule in mapping.columns.values() for name in rule.source}
    own = [snake_case(name) for key, name in in_file.items() if key not in renamed]
    amounts = [name for name, rule in mapping.columns.items() if rule.unit or rule.scale != 1]
    source = source.with_context([*own, *stated, *mapping.constants], amounts)
    rules, missing, constants = {}, [], {}
    for column in source.inputs:
        rule = stated.get(column.name, _AS_NAMED)
        theirs = [in_file.get(name_key(name)) for name in rule.reads]
        is_found = all(theirs) or (rule.optional and rule.sql and any(theirs))
        own_name = next(filter(None, map(in_file.get, _own_names(column))), None)
        if is_found and (rule.sql or rule.source):
            rules[column.name] = (
                rule if rule.sql else rule.model_copy(update={"source": (*theirs,)})
            )
        elif own_name and not rule.sql and (rule.optional or not theirs):
            rules[column.name] = rule.model_copy(update={"source": (own_name,)})
        elif column.name in mapping.constants:
            constants[column.name] = _constant(column, mapping.constants[column.name], style)
        elif column.required or (theirs and not rule.optional):
            missing.append(column.name)
    if mapping.where and not in_file.keys() >= set(map(name_key, expression(mapping.where).names)):
        missing.append("where")
    if source.context_prefix and len(source.inputs) == len(source.key):
        missing.append(f"{source.context_prefix}…")  # The table is nothing but its context.
    return source, rules, missing, constants


def _own_names(column: Column) -> list[str]:
    """Other names are only suggested. But a currency that is not read is not checked."""
    others = column.also_called if column.name == "currency" else ()
    return [name_key(name) for name in (column.name, *others)]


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
    cell = read_cells(pl.Series([str(value)]), column, _AS_NAMED, Conventions(style.zone)).values
    if cell.has_nulls():
        raise RefusedError(f"The constant {value!r} cannot be read as {column.name}.")
    return cell


def _with_late_keys(plan: ReadingPlan) -> ReadingPlan:
    """A JSON object may leave out what is empty, so a key can first appear on any line."""
    taken = plan.constants.keys() | plan.rules.keys()
    rules, absent = _kept(plan.format, plan.contract) | plan.format.mapping.columns, {}
    for name in (column.name for column in plan.contract.inputs if column.name not in taken):
        rule = rules.get(name, _AS_NAMED)
        absent[name] = rule if rule.reads else rule.model_copy(update={"source": (name,)})
    return replace(plan, rules=plan.rules | absent)
