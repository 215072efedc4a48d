"""Loads the declarative contracts."""

import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.support.resources import resource

AUCTION_TABLES = ("impressions", "bids")
EVENT_TABLES = ("wins", "losses", "conversions")
TERMS_TABLES = ("campaigns", "flights")
DELIVERED_TABLES = (
    *AUCTION_TABLES,
    *EVENT_TABLES,
    *TERMS_TABLES,
    "decisions",
    "journeys",
    "customers",
)
TABLES = (*DELIVERED_TABLES, "revisions", "ingests", "quarantine")
NA = "NA"
"""In a user's own column it is kept, since it may be North America. Among numbers it is empty."""

_SQL_TYPES = {
    "text": "VARCHAR",
    "number": "DOUBLE",
    "integer": "BIGINT",
    "boolean": "BOOLEAN",
    "timestamp": "TIMESTAMPTZ",
    "date": "DATE",
    "dates": "DATE[]",
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    meaning: str = ""
    unit: str = ""
    required: bool = False
    added: bool = False
    """Ingest computes it; a file's column of this name is ignored."""
    min: float | None = None
    max: float | None = None
    choices: Sequence[str] = ()
    form: str = ""
    """For a text, `hours`, `timezone` or `time`. A date that is a `moment` may have a time."""
    default: str | None = None
    """A SQL expression for an empty cell."""
    takes_flags: bool = False
    """Yes and no, or true and false, are read as 1 and 0."""
    also_called: Sequence[str] = ()
    """Names in other people's logs. They are suggested, never assumed."""
    since: int = 1
    """The first workspace format that has it."""

    @property
    def sql_type(self) -> str:
        return _SQL_TYPES[self.type]


@dataclass(frozen=True, eq=False)
class Contract:
    name: str
    columns: Mapping[str, Column]
    meaning: str = ""
    key: Sequence[str] = ()
    id: str | None = None
    late: Sequence[str] = ()
    told_apart_by: Sequence[str] = ()
    """Rows of one delivery that share a key are all kept if they differ in one of these."""
    last_row_wins: bool = False
    """Whether such rows may differ in anything, the last being the one that counts."""
    by_day: bool = False
    context_prefix: str | None = None
    """Columns whose names start with this are the user's own, and are stored."""
    context_type: str = "number"
    """How they are stored. One stored as text reads as a number while it holds only numbers."""
    rules: Mapping[str, str] = field(default_factory=dict)
    """What is wrong with a row, and the SQL condition that a right one meets."""
    max_delay_days: int | None = None
    """How long after its bid an event may come."""
    like: str | None = None
    """The table whose columns it has, before its own."""
    since: int = 1
    """The first workspace format that has it."""

    @property
    def inputs(self) -> list[Column]:
        """The columns that a file supplies."""
        return [column for column in self.columns.values() if not column.added]

    @property
    def context(self) -> list[str]:
        """The names of the user's own columns."""
        prefix = self.context_prefix
        return [name for name in self.columns if prefix and name.startswith(prefix)]

    def with_context(self, names: Iterable[str], numbers: Collection[str] = ()) -> "Contract":
        """This contract, with those of `names` that are context columns.

        Those in `numbers` are numbers, whatever the table's `context_type`.
        """
        prefix = self.context_prefix
        context = tuple(dict.fromkeys(name for name in names if prefix and name.startswith(prefix)))
        return _with_context(self, context, frozenset(numbers)) if context else self


# Files of one layout then share a contract, and so the checks that are compiled for it.
@lru_cache(maxsize=64)
def _with_context(table: Contract, names: tuple[str, ...], numbers: frozenset[str]) -> Contract:
    since = 2 if table.context_type == "text" else 1
    context = {
        name: Column(
            name, "number" if name in numbers else table.context_type, takes_flags=True, since=since
        )
        for name in names
    }
    added = {name: column for name, column in table.columns.items() if column.added}
    inputs = {column.name: column for column in table.inputs}
    return replace(table, columns=inputs | context | added)


@cache
def contract(table: str) -> Contract:
    if table not in TABLES:
        raise SorlError(f"There is no table {table!r}. The tables are {', '.join(TABLES)}.")
    fields = _read(f"tables/{table}")
    columns = fields.pop("columns")
    if fields.pop("delivered", True):
        columns |= _read("provenance")["columns"]
    borrowed = contract(fields["like"]).columns if "like" in fields else {}
    return Contract(table, {**borrowed, **columns_of(columns)}, **fields)


def columns_of(declared: Mapping[str, Mapping[str, Any]]) -> dict[str, Column]:
    """A column that is `like` another table's differs from it only in the fields that it gives."""
    columns = {}
    for name, fields in declared.items():
        own = {key: value for key, value in fields.items() if key != "like"}
        if "like" in fields:
            columns[name] = replace(contract(fields["like"]).columns[name], **own)
        else:
            columns[name] = Column(name, **own)
    return columns


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(resource(f"schemas/{name}.toml").read_text(encoding="utf-8"))
