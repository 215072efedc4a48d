"""What to tell a user whose file lacks columns of ours, or has others."""

import difflib
import re
from collections.abc import Sequence
from functools import lru_cache

from sorl_data.contracts import Column, contract
from sorl_data.ingest.expressions import expression
from sorl_data.ingest.mappings import built_in_formats
from sorl_data.ingest.names import name_key
from sorl_data.ingest.plans import ReadingPlan

UNIT_WORDS = {"cpmmicros": "cpm_micros", "micros": "micros", "cpm": "cpm", "cents": "cents"}
_FLIGHT_WORDS = re.compile(r"(?i)lifetime|flight|total.?budget|budget.?total|(start|end).?da")
_NAMES_SHOWN = 25
_NAMES_COMPARED = 200
# How alike two names must be, from 0 to 1. Chosen by hand.
_LIKELY, _NEARLY_CERTAIN = 0.75, 0.85


def describe_missing(plan: ReadingPlan, fits: str | None) -> str:
    """`fits` is another table whose columns the file does have."""
    mapping, keys = plan.format.mapping, set(map(name_key, plan.names))
    reads = {name: rule.reads for name, rule in mapping.columns.items()}
    reads["where"] = expression(mapping.where).names if mapping.where else ()
    lacking = []
    for name in plan.missing:
        theirs = dict.fromkeys(each for each in reads.get(name, ()) if name_key(each) not in keys)
        lacking.append(f"{' + '.join(theirs)} (for {name})" if theirs else name)
    formats = [] if mapping.base else _built_ins_like(plan.names)
    if fits:
        advice = f"Its columns fit --table {fits}."
    elif formats:
        advice = f"It looks like --format {formats[0]}."
    elif sum(key.isdecimal() for key in map(name_key, plan.names)) >= 2:
        advice = "It seems to have no header. Name its columns with --header ts,campaign_id,…"
    elif plan.missing == ["value"]:
        advice = (
            "A log with no predicted value needs a stated source for it: a column named in a "
            "mapping file, which --dry-run suggests, or a constant, such as --constant value=0.001."
        )
    else:
        advice = "A mapping file can rename columns: --dry-run suggests one."
        if plan.table == "campaigns" and any(map(_FLIGHT_WORDS.search, plan.ignored)):
            advice += (
                " Here budget is what one day may spend. A budget for a campaign's whole run "
                "goes into --table flights."
            )
    return (
        f"Missing column{'s' * (len(lacking) > 1)} for {plan.contract.name}: {', '.join(lacking)}. "
        f"The file has {_listed([name[:40] for name in plan.names]) or 'no columns'}. {advice}"
    )


def ignored_note(plan: ReadingPlan) -> list[str]:
    """Names the columns that are not stored, and those that were probably meant for ours."""
    if plan.built_in or not plan.ignored:
        return []
    absent = tuple(c.name for c in contract(plan.table).inputs if c.name not in plan.supplied)
    alike = _near_misses(absent, plan.table, tuple(plan.ignored))
    names = [f"{name[:40]} (like {alike[name]})" for name in alike]
    names += [name[:40] for name in plan.ignored if name not in alike]
    advice = ["a mapping file can rename columns"] * bool(alike)
    advice += ["--keep stores columns of your own"] * (plan.contract.context_type == "text")
    return [f"Ignored {_listed(names)}{': ' * bool(advice)}{', and '.join(advice)}."]


def look_alikes(
    table: str, columns: Sequence[Column], names: Sequence[str], min_likeness: float = _LIKELY
) -> list[tuple[Column, str]]:
    """Pairs of a column of ours and a name of theirs, the most alike first."""
    pairs = [
        (_likeness(column, name), column, name)
        for column in columns
        for name in names[:_NAMES_COMPARED]
        if name and _may_mean(table, column.name, name)
    ]
    ranked = sorted(pairs, key=lambda pair: -pair[0])
    return [(column, name) for likeness, column, name in ranked if likeness >= min_likeness]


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


@lru_cache(maxsize=8)  # A table's many files have the same columns.
def _near_misses(absent: tuple[str, ...], table: str, ignored: tuple[str, ...]) -> dict[str, str]:
    columns = [contract(table).columns[name] for name in absent]
    pairs = look_alikes(table, columns, ignored, _NEARLY_CERTAIN)
    return {theirs: ours.name for ours, theirs in reversed(pairs)}


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:_NAMES_SHOWN], *["…"] * (len(names) > _NAMES_SHOWN)])


def _may_mean(table: str, column: str, name: str) -> bool:
    """Rules out a look-alike that would turn a flight's budget into a day's, or the reverse."""
    bare = _without_unit(name)
    is_daily = bool(re.search("daily|perday|^day", bare))
    if column == "budget":
        return not is_daily if table == "flights" else is_daily or bare == "budget"
    return column != "day" or not re.search("start|end|begin|from|until|first|last", bare)


def _without_unit(name: str) -> str:
    return re.sub("|".join([*UNIT_WORDS, "usd", "eur", "utc"]), "", name_key(name))


def _likeness(column: Column, name: str) -> float:
    bare = _without_unit(name)
    return max(
        max(
            difflib.SequenceMatcher(None, ours, bare).ratio(),
            0.75 * (ours in bare and len(ours) > 2),
        )
        for ours in map(name_key, [column.name, *column.also_called])
    )
