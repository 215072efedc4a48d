"""The `sorl` command with all its subcommands, in this process."""

import pkgutil
from importlib import import_module

import typer.main

from sorl_data.cli import commands
from sorl_data.cli.app import app

for module in pkgutil.iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{module.name}")
SORL = typer.main.get_command(app)


def subcommands_of(command):
    return getattr(command, "commands", {})


def command_in(words):
    """The command that the words after `sorl` name, and the words that are left for it."""
    command, left = SORL, list(words)
    while subcommands_of(command) and left and not left[0].startswith("-"):
        assert left[0] in subcommands_of(command), f"there is no `sorl {' '.join(words)}`"
        command = subcommands_of(command)[left.pop(0)]
    return command, left


def options_of(command):
    """Its own, and those of its subcommands."""
    own = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
    return own.union({"--help"}, *map(options_of, subcommands_of(command).values()))
