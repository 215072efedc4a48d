"""Prints the docs page that lists every table and column."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from sorl_data.contracts.tables import DELIVERED_TABLES, TABLES, Column, Contract, contract

_INTRODUCTION = """\
# Tables

The lake's tables, column by column. [Bringing your own logs](../guides/logs.md) says how files
fill them. A *required* column must be in a file, and an *added* one is computed by ingest.
A row that breaks a check goes to `quarantine`. Numbers must be finite.

`python -m sorl_data.contracts.reference` prints this page from `schemas/`.
"""


def column_reference() -> str:
    sections = []
    first_table_of: dict[str, str] = {}
    for table in map(contract, TABLES):
        rows = {name: _row(table, column) for name, column in table.columns.items()}
        own, shared = [], defaultdict(list)
        for name, row in rows.items():
            if first_table_of.setdefault(row, table.name) == table.name:
                own.append(row)
            else:
                shared[first_table_of[row]].append(name)
        sections.append(_section(table, own, shared))
    return "\n".join([_INTRODUCTION, *sections])


def _section(table: Contract, rows: list[str], shared: Mapping[str, list[str]]) -> str:
    """`shared` names the columns that an earlier table has described, by that table."""
    facts = [table.meaning, f"Key: {_listed(table.key)}."]
    if table.told_apart_by:
        facts.append(f"Rows of one key are told apart by {_listed(table.told_apart_by)}.")
    if table.by_day:
        facts.append("Partitioned by `day`.")
    facts += [f"A row is bad if {fault}." for fault in table.rules]
    if table.max_delay_days:
        facts.append(f"It may come up to {table.max_delay_days} days after its bid.")
    if table.context_prefix and table.name in DELIVERED_TABLES:
        kinds = "numbers or text" if table.context_type == "text" else "numbers"
        facts.append(f"It takes any `{table.context_prefix}…` columns of {kinds}.")
    for other, names in shared.items():
        which = "all the columns" if other == table.like else _listed(names)
        facts.append(f"As in `{other}`, it has {which}.")
    lines = "".join(["| Column | Type | Meaning |\n", "|---|---|---|\n", *rows])
    return f"## {table.name}\n\n{' '.join(facts)}\n\n{lines}"


def _row(table: Contract, column: Column) -> str:
    facts = [column.sql_type, column.unit]
    if table.name in DELIVERED_TABLES or column.name in _borrowed(table):
        facts += [
            _check(column),
            "required" if column.required else "added" if column.added else "",
        ]
    return f"| `{column.name}` | {', '.join(filter(None, facts))} | {column.meaning} |\n"


def _borrowed(table: Contract) -> Collection[str]:
    return contract(table.like).columns if table.like else ()


def _check(column: Column) -> str:
    if column.choices:
        return " or ".join(f"`{choice}`" for choice in column.choices)
    bounds = (("≥", column.min), ("≤", column.max))
    return ", ".join(f"{sign}{bound}" for sign, bound in bounds if bound is not None)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    print(column_reference(), end="")
