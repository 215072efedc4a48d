"""The root command, and the options that the others share."""

import os
from datetime import date, datetime
from enum import StrEnum
from importlib.metadata import version
from typing import Annotated

import typer


class Output(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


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
DAY_FORMATS = ["%Y-%m-%d"]
FromOption = Annotated[
    datetime | None, typer.Option("--from", formats=DAY_FORMATS, help="The first day.")
]
ToOption = Annotated[
    datetime | None, typer.Option("--to", formats=DAY_FORMATS, help="The last day, included.")
]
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
experiment_app = typer.Typer(help="Redo a study of the methods.", no_args_is_help=True)
app.add_typer(experiment_app, name="experiment")


def day_of(option: datetime | None) -> date | None:
    return option.date() if option else None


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
