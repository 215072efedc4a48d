"""Whatever the manual names exists, also in the examples that are too long to run."""

import ast
import inspect
import re
import subprocess
import sys
import tomllib
from contextlib import suppress
from pkgutil import resolve_name

import pytest

from sorl_data.ingest.mappings import formats_to_try
from sorl_data.server import standalone
from sorl_data.settings import Settings
from tests.docs.commands import SORL, command_in, options_of
from tests.docs.pages import MANUAL, ROOT, each_page_with, statements, words_of

OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")


@pytest.fixture
def server_options(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sorl-serve", "--help"])
    with suppress(SystemExit):
        standalone.main()
    return set(OPTION.findall(capsys.readouterr().out))


def keys_in(settings):
    tables = {name: table for name, table in settings.items() if isinstance(table, dict)}
    return {*settings, *(f"{name}.{key}" for name in tables for key in tables[name])}


def test_every_name_of_the_public_api_can_be_imported():
    page = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(sorl_data[\w.]*)` \|(.*)\|$", page, re.MULTILINE)
    assert rows
    for module, names in rows:
        for name in re.findall(r"`([\w.]+)`", names) or resolve_name(module).__all__:
            resolve_name(f"{module}:{name}")


@pytest.mark.parametrize("page", MANUAL, ids=str)
def test_commands_and_options_exist(page, server_options):
    shown = [line for script in page.blocks("sh") for line in statements(script)] + page.spans()
    for line in shown:
        program, *words = line.split() or [""]
        if program == "sorl":
            known = options_of(command_in(words)[0])
        elif program == "sorl-serve":
            known = server_options
        elif OPTION.match(program):
            known = options_of(SORL) | server_options
        else:
            continue
        assert set(OPTION.findall(line)) <= known, line


@each_page_with("sh")
def test_shell_examples_parse(page):
    for script in page.blocks("sh"):
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
        for words in map(words_of, statements(script)):
            if words[:1] == ["sorl"]:
                command, arguments = command_in([word for word in words[1:] if word != "&"])
                command.make_context(command.name, arguments)


@each_page_with("python")
def test_python_examples_import_what_exists_and_call_it_as_it_is_declared(page):
    nodes = list(ast.walk(ast.parse("\n".join(page.blocks("python")), str(page))))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), imported)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        path = ast.unparse(call.func)
        if re.fullmatch(r"[\w.]+", path) and path.partition(".")[0] in imported:
            function = eval(path, imported)
            if (function.__module__ or "").startswith("sorl_data"):
                keywords = {keyword.arg: None for keyword in call.keywords}
                inspect.signature(function).bind(*call.args, **keywords)


@each_page_with("toml")
def test_toml_examples_are_settings_or_mappings(page, workspace, tmp_path):
    for text in page.blocks("toml"):
        tables = tomllib.loads(text)
        if tables.keys() <= Settings.model_fields.keys():
            # A key that has been renamed or dropped is still read, but must not be shown.
            assert keys_in(tables) <= keys_in(Settings.model_validate(tables).model_dump())
        else:
            (tmp_path / "mapping.toml").write_text(text)
            assert formats_to_try(workspace, tmp_path / "mapping.toml", {})
