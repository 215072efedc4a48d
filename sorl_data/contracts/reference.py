"""Prints the docs page that lists every table and column."""

from sorl_data.contracts.tables import DELIVERED_TABLES, TABLES, Column, Contract, contract

_INTRODUCTION = """\
# Tables

The lake's tables, column by column. [Bringing your own logs](../guides/logs.md) says how files
fill them.
A row that breaks a check goes to `quarantine`. Numbers must be finite.

`python -m sorl_data.contracts.reference` prints this page from `schemas/`.
"""


def column_reference() -> str:
    return "\n".join([_INTRODUCTION, *(_section(contract(table)) for table in TABLES)])


def _section(table: Contract) -> str:
    facts = [table.meaning, f"Key: {', '.join(f'`{name}`' for name in table.key)}."]
    if table.by_day:
        facts.append("Partitioned by `day`.")
    facts += [f"A row is bad if {fault}." for fault in table.rules]
    if table.max_delay_days:
        facts.append(f"It may come up to {table.max_delay_days} days after its bid.")
    borrowed = contract(table.like).columns if table.like else {}
    if borrowed:
        facts.append(f"It has the columns of `{table.like}`, and these.")
    delivered = table.name in DELIVERED_TABLES
    rows = [["Column", "Type", "Unit", "In a file", "Check", "Meaning"], ["---"] * 6]
    for column in (c for name, c in table.columns.items() if name not in borrowed):
        need = "required" if column.required else "added" if column.added else "optional"
        rows.append(
            [f"`{column.name}`", column.sql_type, column.unit, need, _check(column), column.meaning]
        )
    if table.context_prefix and delivered:
        context = "Any number of context columns. A later file may add more."
        kind = "DOUBLE"
        if table.context_type == "text":
            kind += " or VARCHAR"
            context += " One is DOUBLE as long as every value delivered is a number."
        rows.append([f"`{table.context_prefix}…`", kind, "", "context", "", context])
    if not delivered:
        rows = [[*row[:3], row[-1]] for row in rows]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"## {table.name}\n\n{' '.join(facts)}\n\n{lines}"


def _check(column: Column) -> str:
    if column.choices:
        return " or ".join(f"`{choice}`" for choice in column.choices)
    bounds = (("≥", column.min), ("≤", column.max))
    return ", ".join(f"{sign} {bound}" for sign, bound in bounds if bound is not None)


if __name__ == "__main__":
    print(column_reference(), end="")
