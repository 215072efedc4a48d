"""What to tell a user whose file lacks columns of ours, or has others."""

import difflib
import json
import re
from collections.abc import Sequence
from functools import lru_cache

from sorl_data import contracts
from sorl_data.contracts import Column, Contract
from sorl_data.ingest.mappings import FileMapping, built_in_formats
from sorl_data.ingest.names import name_key
from sorl_data.ingest.results import RefusedError

_UNIT_WORDS = {"cpmmicros": "cpm_micros", "micros": "micros", "cpm": "cpm", "cents": "cents"}
_FLIGHT_WORDS = re.compile(r"(?i)lifetime|flight|total.?budget|budget.?total|(start|end).?da")
_NAMES_SHOWN = 25
_NAMES_COMPARED = 200
# How alike two names must be, from 0 to 1. Chosen by hand.
_LIKELY, _NEARLY_CERTAIN = 0.75, 0.85


class MissingColumnsError(RefusedError):
    def __init__(
        self,
        contract: Contract,
        missing: Sequence[str],
        in_file: Sequence[str],
        used: Sequence[str],
        mapping: FileMapping,
        fits: str | None,
    ) -> None:
        """`fits` is another table whose columns the file does have."""
        lacking = [
            f"{' + '.join(rule.source)} (for {name})"
            if (rule := mapping.columns.get(name)) and rule.source
            else name
            for name in missing
        ]
        shown = _listed([name[:40] for name in in_file]) or "no columns"
        formats = [] if mapping.base else _built_ins_like(in_file)
        self.mapping = ""
        if fits:
            advice = f"Its columns fit --table {fits}."
        elif formats:
            advice = f"It looks like --format {formats[0]}."
        elif _has_no_header(in_file):
            advice = "It seems to have no header. Name its columns with --header ts,campaign_id,…"
        else:
            unused = [name for name in in_file if name not in used]
            self.mapping = _suggested_mapping(contract, missing, used, unused)
            advice = "A mapping file can rename columns: --dry-run suggests one."
            if missing == ["value"]:
                advice = (
                    "A log with no predicted value needs a stated source for it: a column named "
                    "in a mapping file, or a constant, such as --constant value=0.001."
                )
            if contract.name == "campaigns" and any(map(_FLIGHT_WORDS.search, unused)):
                advice += (
                    " Here budget is what one day may spend. A budget for a campaign's whole run "
                    "goes into --table flights."
                )
        super().__init__(
            f"Missing column{'s' * (len(missing) > 1)} for {contract.name}: {', '.join(lacking)}. "
            f"The file has {shown}. {advice}"
        )


def _built_ins_like(names: Sequence[str]) -> list[str]:
    keys = set(map(name_key, names))
    return [
        name
        for name, format in built_in_formats().items()
        if len(keys & set(map(name_key, format.source.columns))) > len(format.source.columns) / 2
        or any(
            len(header) == len(names) and re.fullmatch(r"\d{17}", names[header.index("timestamp")])
            for header in format.headers
        )
    ]


def _suggested_mapping(
    contract: Contract, missing: Sequence[str], used: Sequence[str], unused: Sequence[str]
) -> str:
    found = set(map(name_key, used))
    open_columns = [column for column in contract.inputs if name_key(column.name) not in found]
    chosen = _look_alikes(contract.name, open_columns, unused, _LIKELY)
    spelt = {name_key(name): name for name in unused}
    lines = ["[columns]"]
    for column in open_columns:
        if column.type == "timestamp" and {"date", "time"} <= spelt.keys():
            parts = json.dumps([spelt["date"], spelt["time"]], ensure_ascii=False)
            lines.append(f"{column.name} = {{ from = {parts} }}")
        elif column.name in chosen:
            theirs = chosen[column.name]
            units = [unit for word, unit in _UNIT_WORDS.items() if word in name_key(theirs)]
            rule = json.dumps(theirs, ensure_ascii=False)
            if units and column.unit == "money":
                rule = f'{{ from = {rule}, unit = "{units[0]}" }}'
            lines.append(f"{column.name} = {rule}")
        elif column.name in missing:
            lines.append(f'# {column.name} = "?"  # {column.meaning}')
    return "\n".join(lines)


def ignored_note(contract: Contract, absent: Sequence[Column], ignored: Sequence[str]) -> str:
    """Names the columns that are not stored, and those that were probably meant for `absent`."""
    alike = _near_misses(tuple(column.name for column in absent), contract.name, tuple(ignored))
    names = [f"{name[:40]} (like {alike[name]})" for name in alike]
    names += [name[:40] for name in ignored if name not in alike]
    advice = ["a mapping file can rename columns"] * bool(alike)
    advice += ["--keep stores columns of your own"] * (contract.context_type == "text")
    return f"Ignored {_listed(names)}{': ' * bool(advice)}{', and '.join(advice)}."


@lru_cache(maxsize=8)  # A table's many files have the same columns.
def _near_misses(absent: tuple[str, ...], table: str, ignored: tuple[str, ...]) -> dict[str, str]:
    columns = [column for column in contracts.contract(table).inputs if column.name in absent]
    alike = _look_alikes(table, columns, ignored[:_NAMES_COMPARED], _NEARLY_CERTAIN)
    return {theirs: ours for ours, theirs in alike.items()}


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:_NAMES_SHOWN], *["…"] * (len(names) > _NAMES_SHOWN)])


def _has_no_header(names: Sequence[str]) -> bool:
    return sum(name_key(name).isdecimal() for name in names) >= 2


def _may_mean(table: str, column: str, name: str) -> bool:
    """Rules out a look-alike that would turn a flight's budget into a day's, or the reverse."""
    bare = _without_unit(name)
    is_daily = bool(re.search("daily|perday|^day", bare))
    if column == "budget":
        return not is_daily if table == "flights" else is_daily or bare == "budget"
    return column != "day" or not re.search("start|end|begin|from|until|first|last", bare)


def _without_unit(name: str) -> str:
    return re.sub("|".join([*_UNIT_WORDS, "usd", "eur", "utc"]), "", name_key(name))


def _look_alikes(
    table: str, columns: Sequence[Column], names: Sequence[str], min_likeness: float
) -> dict[str, str]:
    pairs = [
        (_likeness(c, name), c.name, name)
        for c in columns
        for name in names
        if name and _may_mean(table, c.name, name)
    ]
    chosen: dict[str, str] = {}
    for likeness, ours, theirs in sorted(pairs, key=lambda pair: -pair[0]):
        if likeness >= min_likeness and ours not in chosen and theirs not in chosen.values():
            chosen[ours] = theirs
    return chosen


def _likeness(column: Column, name: str) -> float:
    bare = _without_unit(name)
    return max(
        max(
            difflib.SequenceMatcher(None, ours, bare).ratio(),
            0.75 * (ours in bare and len(ours) > 2),
        )
        for ours in map(name_key, [column.name, *column.also_called])
    )
