"""A program written against the last release keeps working. Additions are allowed."""

import json
from functools import reduce
from inspect import isclass
from pathlib import Path

import pytest

from sorl_data.settings import Settings
from tests.release import surface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def breaks_of_signature(released, current):
    """What stops a call that `released` accepted from meaning the same under `current`."""

    def parse(signature):
        """Name: (position, or None if it can only be named; default, or None if it is required)."""
        stars = [index for index, text in enumerate(signature) if text.startswith("*")]
        positional = min(stars, default=len(signature))
        return {
            text.partition("=")[0]: (index if index < positional else None, text.partition("=")[2])
            for index, text in enumerate(signature)
            if text != "*"
        }

    old, new = parse(released), parse(current)
    for name, (position, default) in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif position is not None and new[name][0] != position:
            yield f"{name} moved"
        elif default and new[name][1] != default:
            yield f"the default of {name} changed"
    for name, (_, default) in new.items():
        if name not in old and not default and not name.startswith("*"):
            yield f"{name} is new and required"


def breaks_of_name(path, signature):
    owner_path, _, name = path.rpartition(".")
    try:
        owner = surface.resolve(owner_path)
        if signature is None:
            known = isclass(owner) and name in surface.members_of(owner)
            return [] if known or hasattr(owner, name) else ["is gone"]
        function = owner if name == "__init__" else getattr(owner, name)
    except (ImportError, AttributeError):
        return ["is gone"]
    return list(breaks_of_signature(signature, surface.signature_of(function)))


def breaks_of_fields(released, current):
    """Of one command's flags, or one route's fields."""
    for name, old in released.items():
        new = current.get(name)
        if new is None:
            yield f"{name} is gone"
        elif "default" in old and (new.get("required") or new["default"] != old["default"]):
            yield f"the default of {name} changed"
        elif "choices" in new and not set(old.get("choices", ["any"])) <= set(new["choices"]):
            yield f"{name} lost a choice"
        elif "envvar" in old and new.get("envvar") != old["envvar"]:
            yield f"{name} lost its environment variable"
    for name, new in current.items():
        parent = name.rpartition(".")[0]
        inside_an_addition = "." in parent and parent not in released
        if name not in released and new.get("required") and not inside_an_addition:
            yield f"{name} is new and required"


def test_python_names_and_signatures():
    breaks = {path: breaks_of_name(path, old) for path, old in RELEASED["python"].items()}
    assert {path: found for path, found in breaks.items() if found} == {}


def test_market_presets():
    assert {"default", "cpa", "paper", "paper-iboo"} <= set(
        surface.resolve("sorl_data.market.PRESETS")
    )


@pytest.mark.parametrize(
    ("section", "read"), [("commands", surface.command_line), ("routes", surface.routes)]
)
def test_commands_and_routes(section, read):
    current = read()
    breaks = {
        name: list(breaks_of_fields(fields, current[name])) if name in current else ["is gone"]
        for name, fields in RELEASED[section].items()
    }
    assert {name: found for name, found in breaks.items() if found} == {}


def test_settings_keys_and_defaults():
    written = {}
    for key, default in RELEASED["settings"].items():
        *tables, name = key.split(".")
        reduce(lambda table, inner: table.setdefault(inner, {}), tables, written)[name] = default
    assert Settings.model_validate(written).model_dump() == Settings().model_dump()


@pytest.mark.parametrize(
    ("current", "breaks"),
    [
        (["a", "b=1", "d=3", "*", "c=2", "e=4"], []),
        (["a=0", "b=1", "c=2"], []),
        (["a", "b=1"], ["c is gone"]),
        (["a", "*", "b=1", "c=2"], ["b moved"]),
        (["a", "d=3", "b=1", "*", "c=2"], ["b moved"]),
        (["a", "b=2", "*", "c"], ["the default of b changed", "the default of c changed"]),
        (["a", "b=1", "*", "c=2", "d"], ["d is new and required"]),
    ],
)
def test_only_compatible_signatures_pass(current, breaks):
    assert list(breaks_of_signature(["a", "b=1", "*", "c=2"], current)) == breaks
