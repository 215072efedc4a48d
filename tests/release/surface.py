"""Lists what programs may rely on: Python names, commands, routes and settings.

At a release, write the pinned list with `python tests/release/surface.py > released.json`.
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import typing
from enum import EnumType
from functools import cached_property
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import NoneType, SimpleNamespace
from unittest.mock import patch

import typer.main

from sorl_data.cli import commands
from sorl_data.cli.app import app
from sorl_data.settings import Settings
from sorl_data.workspace import Workspace

# These two modules are public as a whole.
_WHOLE_MODULES = ("sorl_data.serving", "sorl_data.market")
# Reachable from a public name, but documented nowhere.
_INTERNAL = re.compile(
    r"""(Policy|ImpactModel)\.(model|parameters)$
      | (Policy|ImpactModel|LiveDay|DayResult|Bidder)\.__init__$
      | Workspace\.open\(\)\.(open|lock|scratch|write_settings_template)$
      | \(\)\.(save|read|format_version)$
      | Registry\.standing\(\)""",
    re.VERBOSE,
)


def resolve(path):
    """The object at a dotted path. `f()` stands for the class of what `f` returns."""
    package, module, *names = path.split(".")
    found = import_module(f"{package}.{module}")
    for name in names:
        found = getattr(found, name.removesuffix("()"))
        if name.endswith("()"):
            found = _result_class(found)
    return found


def signature_of(function):
    """Such as ["workspace", "day=None", "*", "force=False"]."""
    listed = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in listed):
            listed.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f"={_shown(parameter.default)}"
        listed += [stars + name + default] if name != "self" else []
    return listed


def members_of(cls):
    """Each public method with its signature, and each field or property with None."""
    members = {}
    for own in reversed([base for base in cls.__mro__ if _is_ours(base)]):
        assigned = re.findall(r"self\.(\w+)(?=[^=(\n]* = )", inspect.getsource(own))
        members |= dict.fromkeys([*inspect.get_annotations(own), *assigned])
        for name, member in vars(own).items():
            if isinstance(member, property | cached_property):
                members[name] = None
            elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
                members[name] = signature_of(getattr(cls, name))
    protocols = ("__len__", "__getitem__", "__iter__")
    return {
        name: signature
        for name, signature in members.items()
        if name in protocols or not name.startswith(("_", "model_config"))
    }


def python_names(paths):
    """Each path and its members, with the members of what a function returns."""
    names = {}

    def add(path, found, depth):
        if not inspect.isclass(found):
            names[path] = signature_of(found) if callable(found) else None
            if callable(found) and depth and (result := _result_class(found)):
                add_members(f"{path}()", result, depth - 1)
        elif issubclass(found, Exception):
            names[path] = None
        else:
            names[path], names[f"{path}.__init__"] = None, signature_of(found)
            add_members(path, found, depth)

    def add_members(path, cls, depth):
        if path.endswith("()") and cls in public_classes:
            return
        for name, signature in members_of(cls).items():
            if signature is None:
                names[f"{path}.{name}"] = None
            else:
                add(f"{path}.{name}", getattr(cls, name), depth)

    public_classes = [found for found in map(resolve, paths) if inspect.isclass(found)]
    for path in paths:
        add(path, resolve(path), depth=1)
    return {path: value for path, value in names.items() if not _INTERNAL.search(path)}


def command_line():
    """Each command with its flags and arguments, and their defaults and choices."""
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    found = {}

    def add(name, command):
        flags, position = {}, 0
        for parameter in command.params:
            facts = {"required": True} if parameter.required else {"default": parameter.default}
            if isinstance(kind := parameter.type_descriptor.annotation, EnumType):
                facts["choices"] = [choice.value for choice in kind]
            if parameter.envvar:
                facts["envvar"] = parameter.envvar
            spellings = [*parameter.opts, *parameter.secondary_opts]
            if parameter.param_type_name == "argument":
                spellings, position = [f"argument {position + 1}"], position + 1
            flags |= dict.fromkeys(spellings, facts)
        found[name] = json.loads(json.dumps(flags, default=str))
        for inner_name, inner in getattr(command, "commands", {}).items():
            add(f"{name} {inner_name}", inner)

    add("sorl", typer.main.get_command(app))
    return found


def routes():
    """Each route with the fields of its query, its request and its answer."""
    from sorl_data.server import create_app

    # Only the routes are read, so the app needs no policy behind it.
    with TemporaryDirectory() as folder, patch("sorl_data.server.app.Service"):
        schema = create_app(Workspace.open(folder)).openapi()

    def fields(prefix, node):
        if "$ref" in node:
            node = schema["components"]["schemas"][node["$ref"].rpartition("/")[2]]
        for inner in [*node.get("anyOf", []), *([node["items"]] if "items" in node else [])]:
            yield from fields(prefix, inner)
        for name, field in node.get("properties", {}).items():
            required = name in node.get("required", [])
            yield (
                prefix + name,
                {"required": True} if required else {"default": field.get("default")},
            )
            yield from fields(f"{prefix}{name}.", field)

    def body(message):
        return message.get("content", {}).get("application/json", {}).get("schema", {})

    return {
        f"{method.upper()} {path}": {
            **{
                f"?{q['name']}": {"default": q["schema"].get("default")}
                for q in route.get("parameters", [])
            },
            **dict(fields("request.", body(route.get("requestBody", {})))),
            **{name: {} for name, _ in fields("answer.", body(route["responses"]["200"]))},
        }
        for path, methods in schema["paths"].items()
        for method, route in methods.items()
    }


def settings():
    """Each key of sorl.toml with its default."""

    def keys(prefix, section):
        values = section.model_dump(mode="json")
        for key, value in section:
            if hasattr(value, "model_dump"):
                yield from keys(f"{prefix}{key}.", value)
            else:
                yield prefix + key, values[key]

    return dict(keys("", Settings()))


def _documented_paths(page):
    for module, names in re.findall(r"^\| `(sorl_data\.\w+)` \| (.*) \|$", page, re.MULTILINE):
        whole = module in _WHOLE_MODULES
        for name in import_module(module).__all__ if whole else re.findall(r"`([\w.]+)`", names):
            yield f"{module}.{name}"


def _result_class(function):
    """The first of our own classes in the annotation of the result."""
    function = inspect.unwrap(function)
    result = SimpleNamespace(__annotations__={"return": function.__annotations__.get("return")})
    pending = list(typing.get_type_hints(result, function.__globals__).values())
    for annotation in pending:
        if inspect.isclass(annotation) and _is_ours(annotation):
            return annotation
        pending += typing.get_args(annotation)
    return None


def _is_ours(cls):
    return cls.__module__.startswith("sorl_data")


def _shown(default):
    plain = isinstance(default, NoneType | bool | int | float | str | tuple)
    return repr(default) if plain and not dataclasses.is_dataclass(default) else "..."


def _as_lines(sections):
    """JSON with one line for each fact, so that a diff of it can be read."""

    def block(entries, indent, inner):
        lines = [f"{indent}  {json.dumps(key)}: {inner(key, entries[key])}" for key in entries]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}" if lines else "{}"

    def fact(_, value):
        return json.dumps(value)

    def group(_, value):
        return block(value, "    ", fact)

    def section(name, value):
        return block(value, "  ", group if name in ("commands", "routes") else fact)

    return block(sections, "", section)


if __name__ == "__main__":
    import sorl_data

    page = next(Path(sorl_data.__file__).parents[1].glob("docs/**/python.md")).read_text()
    surface = {
        "python": python_names(list(_documented_paths(page))),
        "commands": command_line(),
        "routes": routes(),
        "settings": settings(),
    }
    print(_as_lines(surface))
