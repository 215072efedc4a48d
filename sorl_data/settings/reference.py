"""Every setting with its default and meaning, as a commented sorl.toml and as a docs page."""

import json
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from sorl_data.settings import Settings
from sorl_data.settings.section import Section


class _Key(NamedTuple):
    name: str
    default: str | None
    meaning: str


def commented_toml() -> str:
    """Has dotted keys and no table headers, since TOML would refuse a table that is added again."""
    lines = [
        "# Every key is optional, and is shown with its default. An unknown key is an error.",
        "# To set one, remove the # before it, or add its [table] and the key at the end.",
    ]
    for table, purpose, keys in _tables("", Settings()):
        lines += ["", "", f"# --- {table}: {purpose}"] if table else []
        for key in keys:
            lines += ["", *(f"# {line}" for line in textwrap.wrap(key.meaning, 96))]
            name = f"{table}.{key.name}".lstrip(".")
            lines.append(f"# {name} = {key.default or ''}".rstrip())
    return "\n".join(lines) + "\n"


def markdown() -> str:
    lines = [
        "# Settings",
        "",
        "A workspace reads `sorl.toml`, which `sorl init` writes. Every key is optional, and an",
        "unknown key is an error. `python -m sorl_data.settings.reference` prints this page.",
    ]
    for table, purpose, keys in _tables("", Settings()):
        lines += ["", f"## `[{table}]`" if table else "## Top level", "", purpose, ""]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        for name, default, meaning in keys:
            cells = f"`{name}`", f"`{default}`" if default else "unset", meaning
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def _tables(name: str, section: Section) -> Iterator[tuple[str, str, list[_Key]]]:
    values = section.model_dump(mode="json")
    inner = {key: value for key, value in section if isinstance(value, Section)}
    keys = [
        _Key(
            key,
            None if values[key] is None else json.dumps(values[key]),
            " ".join((field.description or "").split()),
        )
        for key, field in type(section).model_fields.items()
        if key not in inner
    ]
    yield name, (section.__doc__ or "").splitlines()[0], keys
    for key, value in inner.items():
        yield from _tables(f"{name}.{key}".lstrip("."), value)


if __name__ == "__main__":
    print(markdown(), end="")
