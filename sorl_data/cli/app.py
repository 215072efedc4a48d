"""The root command, and the options that the others share."""

import os
from datetime import date, datetime
from enum import StrEnum
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from sorl_data.workspace import Workspace


class Output(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def day_option(help: str, *names: str) -> Any:
    def day(text: str) -> date:
        try:
            return datetime.strptime(text, "%Y-%m-%d").date()
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not a day such as 2026-03-02.") from None

    return typer.Option(*names, parser=day, metavar="YYYY-MM-DD", help=help)


WorkspaceOption = Annotated[
    str | None,
    typer.Option(
        "--workspace",
        "-w",
        metavar="PATH",
        help="The workspace's folder or URL. Default: $SORL_WORKSPACE, else ./sorl-workspace.",
    ),
]
OutputOption = Annotated[Output, typer.Option("--output", "-o", help="How to print the data.")]
FromOption = Annotated[date | None, day_option("The first day.", "--from")]
ToOption = Annotated[date | None, day_option("The last day, included.", "--to")]
PolicyArgument = Annotated[
    str,
    typer.Argument(metavar="[REF]", help="A policy's id or its start, champion, canary or latest."),
]

app = typer.Typer(
    name="sorl",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def open_workspace(location: str | None, create: bool = False) -> "Workspace":
    """Only a command that brings something new to a workspace should `create` one."""
    from sorl_data.workspace import Workspace

    return Workspace.open(location, create=create)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("sorl-data"))
        raise typer.Exit


@app.callback()
def root(
    workspace: WorkspaceOption = None,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Retrain auto-bidding policies from impression logs, every night."""
    if workspace is not None:
        os.environ["SORL_WORKSPACE"] = workspace
