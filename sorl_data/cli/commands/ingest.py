from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sorl_data.cli.app import Output, OutputOption, WorkspaceOption, app, open_workspace
from sorl_data.cli.printing import print_note, print_object, print_rows, readable
from sorl_data.contracts import DELIVERED_TABLES

if TYPE_CHECKING:
    from sorl_data.ingest import IngestResult, Preview
    from sorl_data.workspace import Workspace


# Characters that are hard to type in a shell.
_DELIMITERS = dict.fromkeys(["tab", "\\t"], "\t") | dict.fromkeys(
    ["ctrl-a", "^A", "\\001", "\\x01", "\\u0001"], "\x01"
)
# More files than this are summed up by table and status, except in CSV and JSON.
_MAX_FILES_LISTED = 10
_COUNTS = ("rows_read", "rows_stored", "duplicates", "replaced", "quarantined")


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


@app.command()
def ingest(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files, folders, globs or URLs.")
    ],
    table: Annotated[
        str, typer.Option(help=f"{', '.join(DELIVERED_TABLES)}, or auto to go by the columns.")
    ] = "impressions",
    format: Annotated[
        str | None,
        _option("auctionnet, ipinyou, openrtb or a mapping file.", metavar="NAME-or-FILE"),
    ] = None,
    dry_run: Annotated[
        bool, _option("Show how the files would be read, and store nothing.", "--dry-run")
    ] = False,
    force: Annotated[
        bool, _option("Deliver a file's rows again although it was ingested before.", "--force")
    ] = False,
    constant: Annotated[
        list[str] | None, _option("Fill a column that the files lack.", metavar="COLUMN=VALUE")
    ] = None,
    encoding: Annotated[str | None, _option("Such as cp1252 or utf-16. Default: utf-8.")] = None,
    delimiter: Annotated[str | None, _option("The character between cells, tab or ctrl-a.")] = None,
    quoted: Annotated[bool | None, _option("Whether double quotes enclose cells.")] = None,
    backslash_escapes: Annotated[
        bool | None, _option("Whether a backslash escapes delimiters and quotes.")
    ] = None,
    header: Annotated[
        str | None, _option("The columns of a file with no header.", metavar="NAME,NAME,...")
    ] = None,
    sheet: Annotated[str | None, _option("The workbook's sheet to read.")] = None,
    keep: Annotated[
        list[str] | None, _option("Store a column of your own, as x_NAME.", metavar="NAME,...")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, _option("The decimal mark.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, _option("How to read 03/04/2026.")
    ] = None,
    log_timezone: Annotated[
        str | None, _option("The zone of times without an offset. Default: the workspace's.")
    ] = None,
    null: Annotated[list[str] | None, _option("Another spelling of an empty cell.")] = None,
    last_row_wins: Annotated[
        bool | None, _option("Of rows that share a key and differ, take the last.")
    ] = None,
    max_bad_share: Annotated[
        float | None, typer.Option(min=0, max=1, help="Refuse a file with more bad rows than this.")
    ] = None,
    output: OutputOption = Output.table,
    workspace: WorkspaceOption = None,
) -> None:
    """Take logs into the lake: CSV, JSON Lines, Parquet, ORC, Avro, xlsx, Hive and Delta."""
    if table not in (*DELIVERED_TABLES, "auto"):
        raise typer.BadParameter(f"use {', '.join(DELIVERED_TABLES)} or auto", param_hint="--table")
    if any("=" not in pair for pair in constant or []):
        raise typer.BadParameter("write it as COLUMN=VALUE", param_hint="--constant")

    from sorl_data import ingest as library

    given = {
        "constants": dict(pair.split("=", 1) for pair in constant) if constant else None,
        "encoding": encoding,
        "delimiter": _DELIMITERS.get(delimiter or "", delimiter),
        "quoted": quoted,
        "backslash_escapes": backslash_escapes,
        "header": header and _listed([header]),
        "sheet": sheet,
        "keep": keep and _listed(keep),
        "decimal": decimal,
        "date_order": date_order,
        "log_timezone": log_timezone,
        "nulls": null,
        "last_row_wins": last_row_wins,
        "max_bad_share": max_bad_share,
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    arguments = (paths, None if table == "auto" else table, format)
    results: Sequence[IngestResult | Preview]
    if dry_run:
        with _for_dry_run(workspace) as opened:
            results = previews = library.preview(opened, *arguments, **options)
        _print_previews(previews, output)
    else:
        results = taken = library.ingest(
            open_workspace(workspace, create=True), *arguments, force=force, **options
        )
        _print_results(taken, output)
    _say_messages(results)
    if any(result.status == "refused" for result in results):
        raise typer.Exit(1)


@contextmanager
def _for_dry_run(location: str | None) -> Iterator["Workspace"]:
    """The workspace or, if there is none yet, a temporary one with the default settings."""
    from sorl_data.workspace import NoWorkspaceError, Workspace

    with TemporaryDirectory() as folder:
        try:
            opened = Workspace.open(location, create=False)
        except NoWorkspaceError as absent:
            print_note(f"{absent} This dry run uses the default settings.")
            opened = Workspace.open(folder)
        yield opened


def _listed(given: Sequence[str]) -> list[str]:
    return [name.strip() for names in given for name in names.split(",")]


def _say_messages(results: Sequence["IngestResult | Preview"]) -> None:
    """Says each message once, however many files it is about."""
    files: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for result in results:
        if result.message:
            files[result.status == "refused", result.message].append(_short(result.file))
    for (is_refused, message), (first, *others) in files.items():
        more = f" and {len(others):,} more" if others else ""
        print_note(readable(f"{'Refused ' * is_refused}{first}{more}: {message}"))


def _print_results(results: Sequence["IngestResult"], output: Output) -> None:
    if output is not Output.table:
        print_rows(map(asdict, results), output)
        return
    groups: dict[tuple[str, str | None, str], list[IngestResult]] = defaultdict(list)
    for result in results:
        # A refused file needs its owner, so it always has a row of its own.
        alone = len(results) <= _MAX_FILES_LISTED or result.status == "refused"
        groups[result.file if alone else "", result.table, result.status].append(result)
    counts = _COUNTS + ("filtered",) * any(result.filtered for result in results)
    rows = [
        {
            "file": f"{len(group):,} files" if len(group) > 1 else _short(group[0].file),
            "table": table,
            "status": status,
            **{count: sum(getattr(result, count) for result in group) for count in counts},
        }
        for (_, table, status), group in groups.items()
    ]
    print_rows(rows, output)


def _print_previews(previews: Sequence["Preview"], output: Output) -> None:
    if output is not Output.table:
        print_rows(map(asdict, previews), output)
        return
    for preview in previews:
        facts: dict[str, Any] = {"file": _short(preview.file), "status": preview.status}
        if preview.columns:
            facts |= {"table": preview.table, **preview.read_as, "rows_read": preview.rows_read}
            facts |= {"filtered": preview.filtered} if preview.filtered else {}
            facts |= {"quarantined": preview.quarantined, "ignored columns": preview.ignored}
        print_object(facts, output)
        if preview.columns:
            print()
            print_rows([{"column": c, "from": f} for c, f in preview.columns.items()], output)
        if preview.first_rows:
            print()
            print_rows(preview.first_rows, output)
        if preview.suggested_mapping:
            print("\n# A suggested mapping. Check it, save it as mapping.toml, and add")
            print("# --format mapping.toml")
            print(*map(readable, preview.suggested_mapping.splitlines()), sep="\n")
        print()


def _short(file: str) -> str:
    path = Path(file)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file
