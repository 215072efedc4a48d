"""Drafts a mapping file from a file's names, and tries each guess on its first rows."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from sorl_data import lake
from sorl_data.contracts import EVENT_TABLES, TERMS_TABLES, Column
from sorl_data.ingest.cells import as_text, read_cells
from sorl_data.ingest.deliveries import FileDelivery
from sorl_data.ingest.mappings import ColumnRule
from sorl_data.ingest.names import name_key
from sorl_data.ingest.plans import MissingColumnsError, ReadingPlan
from sorl_data.ingest.results import RefusedError
from sorl_data.ingest.suggestions import UNIT_WORDS, look_alikes
from sorl_data.lake.connection import identifier, literal
from sorl_data.workspace import Workspace

_SAMPLE_ROWS = 5000
_DAYS_SEARCHED = 7
_MAX_KINDS = 12
_KIND = re.compile(r"(event|record|row|notice|log)?(type|kind)|event(name)?")
_WINNING = re.compile(r"(?i)win(ner)?|won")
_GOALS = {"cpa_target": "cpa", "roas_target": "roas"}


def draft_mapping(workspace: Workspace, file: FileDelivery, scratch: Path) -> str:
    """The text of a mapping for the file's unread columns. Empty if there is nothing to suggest."""
    with suppress(RefusedError):
        try:
            plan, _ = file.plan(workspace.settings.timezone, scratch)
        except MissingColumnsError as error:
            plan = error.plan
        if plan.ignored and not plan.built_in:
            names = [name for name in plan.reader.names if name]
            parse = next(plan.reader.batches(dict.fromkeys(names, "")), None)
            cells = parse().cells if parse else dict.fromkeys(names, pl.Series(dtype=pl.String))
            texts = {name: cell.head(_SAMPLE_ROWS) for name, cell in cells.items()}
            return _Draft(workspace, plan, texts).text()
    return ""


class _Draft:
    def __init__(
        self, workspace: Workspace, plan: ReadingPlan, cells: dict[str, pl.Series]
    ) -> None:
        self._workspace, self._plan, self._cells = workspace, plan, cells
        self._unread = {name_key(name): name for name in plan.ignored}
        self._chosen = {name: rule.source[0] for name, rule in plan.rules.items() if rule.source}

    def text(self) -> str:
        plan = self._plan
        doubts: dict[str, str] = {}
        columns = [column for column in plan.contract.inputs if column.name not in plan.supplied]
        rules = dict(self._composed({column.name for column in columns}))
        pairs = look_alikes(plan.table, columns, plan.ignored)
        # A market price is judged against the cost, so that is chosen first.
        for column, theirs in sorted(pairs, key=lambda pair: pair[0].name == "market_price"):
            if column.name in rules or theirs in self._chosen.values():
                continue
            if doubt := self._doubt(column, theirs):
                doubts.setdefault(column.name, f"Not {theirs}: {doubt}.")
            else:
                rules[column.name], self._chosen[column.name] = _rule(column, theirs), theirs
        lines = [*self._kinds(), "[columns]"]
        for column in columns:
            if column.name in rules:
                lines.append(f"{column.name} = {rules[column.name]}")
            elif column.name in plan.missing or column.name in doubts:
                lines.append(f'# {column.name} = "?"  # {doubts.get(column.name, column.meaning)}')
        return "\n".join(lines) if len(lines) > 1 else ""

    def _composed(self, absent: set[str]) -> Iterator[tuple[str, str]]:
        """The rules that take more than a column's name."""
        unread = self._unread
        if "ts" in absent and {"date", "time"} <= unread.keys():
            yield "ts", f"{{ from = {_toml([unread['date'], unread['time']])} }}"
        if self._plan.table in TERMS_TABLES and {"goaltype", "goalvalue"} <= unread.keys():
            kind, value = unread["goaltype"], unread["goalvalue"]
            for target, word in _GOALS.items():
                if kinds := [literal(each) for each in self._values(kind) if word in each.lower()]:
                    is_kind = f"{_sql_name(kind)} IN ({', '.join(kinds)})"
                    sql = f"CASE WHEN {is_kind} THEN {_sql_name(value)} END"
                    yield target, f"{{ sql = {_toml(sql)} }}"
        for name in unread.values() if "won" in absent else ():
            values = self._values(name)
            if any(map(_WINNING.fullmatch, values)):
                pairs = (
                    f"{_toml(each)} = {_toml(bool(_WINNING.fullmatch(each)))}" for each in values
                )
                yield "won", f"{{ from = {_toml(name)}, values = {{ {', '.join(pairs)} }} }}"
                break

    def _kinds(self) -> Iterator[str]:
        for key, name in self._unread.items():
            if _KIND.fullmatch(key) and len(values := self._values(name)) > 1:
                where = f"{_sql_name(name)} = {literal(values[0])}"
                yield f"# {name} is {' or '.join(map(_toml, values))}. To take one kind of row:"
                yield f"# where = {_toml(where)}"

    def _values(self, name: str) -> list[str]:
        """The column's distinct texts, if it has only a few."""
        values = as_text(self._cells[name]).drop_nulls().unique(maintain_order=True)
        return values.to_list() if len(values) <= _MAX_KINDS else []

    def _doubt(self, column: Column, theirs: str) -> str | None:
        """What in the data speaks against reading their column as ours."""
        raw = self._cells[theirs]
        text = as_text(raw)
        if column.type in ("number", "integer", "boolean"):
            read = read_cells(text.str.replace_all(",", ""), column, ColumnRule(), self._plan.style)
            if len(read.unreadable) > raw.count() / 2:
                return f"it holds {text[read.unreadable[0]][:40]!r}"
        if column.name == "market_price" and (cost := self._chosen.get("cost")) in self._cells:
            paid = as_text(self._cells[cost]).cast(pl.Float64, strict=False).fill_null(0)
            if paid.sum() and (text.cast(pl.Float64, strict=False).fill_null(0) == paid).all():
                return "it is what was paid"
        if column.name == "impression_id" and text.count():
            if text.n_unique() <= text.count() / 10 or text.str.len_bytes().le(1).all():
                return "it repeats too often to name an auction"
            if self._plan.table in EVENT_TABLES and not self._may_join(text):
                return "none of its ids is that of a bid of the last logged days"
        return None

    def _may_join(self, ids: pl.Series) -> bool:
        """Whether a stored bid has one of these ids, or else none is stored."""
        auctions = lake.snapshot(self._workspace, "impressions").without_events()
        if not (days := sorted(day for day in auctions.files_by_day if day)[-_DAYS_SEARCHED:]):
            return True
        with lake.connect(self._workspace) as connection:
            lake.create_view(connection, auctions, days)
            connection.register("drafted", ids.to_frame("impression_id").to_arrow())
            query = "FROM impressions SEMI JOIN drafted USING (impression_id) LIMIT 1"
            return bool(connection.sql(query).fetchall())


def _rule(column: Column, theirs: str) -> str:
    units = [unit for word, unit in UNIT_WORDS.items() if word in name_key(theirs)]
    if units and column.unit == "money":
        return f'{{ from = {_toml(theirs)}, unit = "{units[0]}" }}'
    return _toml(theirs)


def _sql_name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z]\w*_\w+", name) else identifier(name)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
