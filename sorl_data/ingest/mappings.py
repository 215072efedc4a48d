"""Mapping files and built-in formats: how somebody else's columns become ours."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from sorl_data.contracts import DELIVERED_TABLES, Contract, contract
from sorl_data.contracts.tables import columns_of
from sorl_data.errors import SorlError
from sorl_data.ingest.expressions import expression
from sorl_data.ingest.names import name_key, snake_case
from sorl_data.settings.ingest import ReadingOptions
from sorl_data.settings.section import Section, problems
from sorl_data.support.resources import resource
from sorl_data.workspace import Workspace

_DIVISORS = {None: 1, "cents": 100, "percent": 100, "cpm": 1e3, "micros": 1e6, "cpm_micros": 1e9}
Sql = Annotated[str, AfterValidator(lambda written: expression(written).written)]


class ColumnRule(Section):
    """Where one of our columns comes from. docs/guides/logs.md explains each key."""

    source: tuple[str, ...] = Field((), alias="from")
    sql: Sql | None = None
    unit: Literal["cents", "percent", "cpm", "micros", "cpm_micros"] | None = None
    scale: float = Field(1, gt=0)
    format: str | None = None
    origin: datetime | None = None
    optional: bool = False
    verbatim: bool = False
    values: dict[str, bool | int | float | str] = Field(default_factory=dict)

    @field_validator("source", mode="before")
    @classmethod
    def _one_or_several(cls, source: Any) -> Any:
        return [source] if isinstance(source, str) else source

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.source and self.sql:
            raise ValueError("give either from or sql")
        return self

    @property
    def reads(self) -> tuple[str, ...]:
        """The file's columns that it names."""
        return self.source or (expression(self.sql).names if self.sql else ())

    @property
    def divisor(self) -> float:
        return _DIVISORS[self.unit]


class FileMapping(ReadingOptions):
    base: str | None = None
    table: str | None = None
    sheet: str | None = None
    header: tuple[str, ...] = ()
    where: Sql | None = None
    columns: dict[str, ColumnRule] = Field(default_factory=dict)

    def as_asked(self) -> dict[str, Any]:
        """Its keys, less later additions that are not set. So an upgrade changes no stamp."""
        keys = self.model_dump()
        for fields in (keys, *keys["columns"].values()):
            for name in ("sql", "where", "last_row_wins"):
                if not fields.get(name):
                    fields.pop(name, None)
        return keys

    @field_validator("columns", mode="before")
    @classmethod
    def _bare_names(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        return {
            _as_stored(name): rule if isinstance(rule, dict) else {"from": rule}
            for name, rule in columns.items()
        }

    @field_validator("constants")
    @classmethod
    def _stored_names(cls, constants: dict[str, Any]) -> dict[str, Any]:
        return {_as_stored(name): value for name, value in constants.items()}


def _as_stored(name: str) -> str:
    """The user's own columns are stored in lower case, since Delta takes x_Age for x_age."""
    return snake_case(name) if name.lower().startswith("x_") else name


@dataclass(frozen=True)
class BuiltIn:
    """A format whose rows are checked against their own contract, then reshaped by SQL."""

    source: Contract
    queries: Mapping[str, str]
    """The query in sql/ that fills each table."""
    options: Mapping[str, Any] = field(default_factory=dict)
    headers: list[list[str]] = field(default_factory=list)
    outcome_files: Mapping[str, Any] = field(default_factory=dict)
    outcome: str | None = None
    """Set for a file that only reports this outcome of impressions already stored."""

    def for_file(self, path: Path) -> "BuiltIn":
        for outcome, pattern in self.outcome_files.get("names", {}).items():
            if re.search(pattern, path.name, re.IGNORECASE):
                columns = {
                    name: self.source.columns[name] for name in self.outcome_files["columns"]
                }
                source = Contract(self.source.name, columns)
                return BuiltIn(source, self.outcome_files["queries"], outcome=outcome)
        return self


@dataclass(frozen=True)
class Format:
    name: str | None
    mapping: FileMapping
    built_in: BuiltIn | None = None
    tables: Sequence[str] = DELIVERED_TABLES
    """The tables that it is for, unless it is built in."""
    matches: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """Saves matching the same column names again for each of a folder's files."""

    @cached_property
    def known_names(self) -> frozenset[str]:
        """The names, by `name_key`, that mark a line as the header."""
        ours = (column.name for source in self.contracts for column in source.inputs)
        return frozenset(map(name_key, [*ours, *self.sources, *self.mapping.header]))

    @property
    def sources(self) -> list[str]:
        """The columns, and the paths into nested data, that the mapping reads."""
        mapping = self.mapping
        named = [name for rule in mapping.columns.values() for name in rule.reads]
        return [*named, *mapping.keep, *(expression(mapping.where).names if mapping.where else ())]

    @property
    def headers(self) -> list[list[str]]:
        """The column names to assume for a file that has none."""
        if self.mapping.header:
            return [list(self.mapping.header)]
        return self.built_in.headers if self.built_in else []

    @property
    def contracts(self) -> list[Contract]:
        """The contracts that a file in this format may be checked against."""
        return [self.built_in.source] if self.built_in else list(map(contract, self.tables))


def formats_to_try(
    workspace: Workspace, chosen: str | Path | None, options: Mapping[str, Any]
) -> list[Format]:
    """The chosen format, or else the one in sorl.toml followed by the lake's own columns.

    A mapping file with sections for several tables gives a format for each.
    """
    settings = workspace.settings.ingest
    defaults = settings.model_dump(include=set(ReadingOptions.model_fields), exclude_unset=True)
    if chosen is not None:
        return _load(str(chosen), Path(), defaults, options)
    plain = _format(None, [defaults, options])
    if settings.format is None:
        return [plain]
    if workspace.bucket and settings.format not in (*built_in_formats(), *_built_in_mappings()):
        workspace.bucket.copy_down(settings.format)
    return [*_load(settings.format, workspace.root, defaults, options), plain]


@cache
def built_in_formats() -> dict[str, BuiltIn]:
    formats = {}
    for path in sorted(resource("schemas/formats").glob("*.toml")):
        fields = tomllib.loads(path.read_text(encoding="utf-8"))
        columns, rules = columns_of(fields.pop("columns")), fields.pop("rules", {})
        formats[path.stem] = BuiltIn(Contract(path.stem, columns, rules=rules), **fields)
    return formats


def _load(
    name: str, folder: Path, defaults: Mapping[str, Any], options: Mapping[str, Any]
) -> list[Format]:
    known = [*built_in_formats(), *_built_in_mappings()]
    if name in known:
        fields: dict[str, Any] = {"base": name}
    else:
        path = (folder / Path(name).expanduser()).resolve()
        if not path.is_file():
            raise SorlError(
                f"The format {name!r} is neither built in ({', '.join(known)}) nor a mapping file."
            )
        name = str(path)
        try:
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise SorlError(f"The mapping {path} is not valid UTF-8 TOML: {error}") from None
        except RecursionError:
            raise SorlError(f"The mapping {path} is nested too deeply.") from None
    if str(fields.get("base")) in _built_in_mappings():
        fields = _layered(_built_in_mappings()[fields.pop("base")], fields)
    return _formats_in(name, fields, defaults, options)


@cache
def _built_in_mappings() -> dict[str, dict[str, Any]]:
    paths = sorted(resource("schemas/mappings").glob("*.toml"))
    return {path.stem: tomllib.loads(path.read_text(encoding="utf-8")) for path in paths}


def _layered(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A mapping on top of a built-in one. A column's rule replaces the built-in rule whole."""
    fields = {**base, **own}
    for table in DELIVERED_TABLES:
        if table in base and isinstance(section := own.get(table), dict):
            columns = section.get("columns", {})
            if isinstance(columns, dict):
                fields[table] = section | {"columns": base[table]["columns"] | columns}
    return fields


def _formats_in(
    name: str, fields: Mapping[str, Any], defaults: Mapping[str, Any], options: Mapping[str, Any]
) -> list[Format]:
    """A format for each table's section of a mapping, and one for the other tables."""
    sections = {key: fields[key] for key in DELIVERED_TABLES if isinstance(fields.get(key), dict)}
    shared = {key: value for key, value in fields.items() if key not in sections}
    base = _format(name, [shared]).built_in
    general = _format(name, [defaults, base.options if base else {}, shared, options])
    formats = []
    for table, section in sections.items():
        columns = contract(table).with_context(map(_as_stored, shared.get("columns", {}))).columns
        kept = {
            n: rule for n, rule in shared.get("columns", {}).items() if _as_stored(n) in columns
        }
        layers = [defaults, shared | {"columns": kept}, section, options, {"table": table}]
        formats.append(_format(name, layers))
    others = [table for table in general.tables if table not in sections]
    return [*formats, replace(general, tables=others)] if others else formats


def _format(name: str | None, layers: list[Mapping[str, Any]]) -> Format:
    """Later layers of options override earlier ones."""
    where = name or "The reading options"
    fields: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(fields.get(key), dict)
            fields[key] = fields[key] | value if both else value
    try:
        mapping = FileMapping.model_validate(fields)
    except ValidationError as error:
        raise SorlError(f"{where}: {problems(error, 'unknown key')}") from None
    known = built_in_formats()
    if mapping.base is not None and mapping.base not in known:
        raise SorlError(
            f"{where}: base must be one of {', '.join([*known, *_built_in_mappings()])}."
        )
    if mapping.table not in (None, *DELIVERED_TABLES):
        raise SorlError(f"{where}: table must be one of {', '.join(DELIVERED_TABLES)}.")
    tables = [mapping.table] if mapping.table else DELIVERED_TABLES
    format = Format(name, mapping, known.get(mapping.base or ""), tables)
    _check_names(where, format)
    return format


def _check_names(where: str, format: Format) -> None:
    mapping = format.mapping
    # Constants in sorl.toml serve every format, so any table's column will do for them.
    anywhere = format.contracts + list(map(contract, DELIVERED_TABLES))
    for names, contracts in ((mapping.columns, format.contracts), (mapping.constants, anywhere)):
        types = {
            column.name: column.type
            for table in contracts
            for column in table.with_context(names).inputs
        }
        if unknown := [name for name in names if name not in types]:
            raise SorlError(
                f"{where}: there is no column {unknown[0]!r} to fill. "
                f"The columns are {', '.join(types)}."
            )
        for name in set(names) & set(mapping.columns):
            rule = mapping.columns[name]
            if rule.origin and (types[name] != "timestamp" or rule.unit):
                raise SorlError(f"{where}: only a time has an origin, and then it has no unit.")
            is_amount = types[name] == "number" or name.startswith("x_")
            if (rule.unit or rule.scale != 1) and not (is_amount or rule.origin):
                raise SorlError(f"{where}: {name} is not an amount, so it has no unit or scale.")
            if rule.format and types[name] not in ("timestamp", "date"):
                raise SorlError(f"{where}: {name} is not a time or a date, so it has no format.")
